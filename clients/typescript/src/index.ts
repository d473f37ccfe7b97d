export { connect } from "./client.js";
export type { Client, ConnectOptions, InvokeOptions, News, NewsOptions, Resource } from "./client.js";
export { ConnectionLost, Refused, TidingsError } from "./errors.js";
export type { Update } from "./follow.js";
export type { Json } from "./patch.js";
export type { Change, Watch, WatchOptions } from "./watch.js";
