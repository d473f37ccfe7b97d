// The client, and how to get one.

import { Conflict, ConnectionLost, Refused, TidingsError, Unavailable } from "./errors.js";
import { encodePath, type FileEntry, listFolder, uriOf } from "./files.js";
import { follow, type Target, type Update } from "./follow.js";
import { type Answer, Endpoint, type HttpOptions, jsonOf } from "./http.js";
import type { Json } from "./patch.js";
import { Presence } from "./presence.js";
import { type Condition, Publication, routeOf, type ValueOptions, write } from "./resources.js";
import { backoff, Heartbeat } from "./retry.js";
import { Session, type State } from "./session.js";
import type { TokenSource } from "./token.js";
import { sleep } from "./waiting.js";
import { Watch, type WatchOptions } from "./watch.js";

export interface ConnectOptions {
  /** A function is called for each connection, and again when half of its token's time is up. */
  token?: TokenSource;
  /** For how many seconds a call waits for a server that is unreachable or silent. The default is 30. */
  timeout?: number;
  /** A connection on which nothing arrives is given up within twice so many seconds. The default is 10. */
  heartbeat?: number;
  /** It is called with each new `state` of the client. */
  onState?: (state: State) => void;
}

export interface Reading<Value = Json> {
  value: Value;
  /** Only a published value has one. A value from a file, an app or the library has none. */
  revision: number | null;
}

export interface Resource {
  name: string;
  description: string;
  subscribable: boolean;
}

export interface InvokeOptions {
  /** Cancels the action. */
  signal?: AbortSignal;
  onProgress?: (percent: number, message: string | undefined) => void;
  /** Without it, an action that asks for confirmation is declined. */
  confirm?: (question: string) => boolean | Promise<boolean>;
}

export interface NewsOptions {
  /** Files whose present content the reader knows. Their changes then come as diffs. */
  seen?: string[];
  include?: string[];
  exclude?: string[];
  /** For how many seconds to wait for anything. */
  wait?: number;
}

export interface News {
  reader: string;
  /** This call made the reader, so what changed before it is not known. */
  fresh: boolean;
  /** All of it, written for a model. It is empty if there is no news. */
  text: string;
  files: { path: string; type: string; from?: string; size?: number; by?: string; diff?: string }[];
  resources: { name: string; type: string; value?: Json }[];
}

interface Remark {
  percent?: number;
  message?: string;
  question?: string;
}

/** The server holds a call for news no longer. */
const LONGEST_WAIT_MS = 50_000;
const FIRST_CONFLICT_DELAY_MS = 10;
const LONGEST_CONFLICT_DELAY_MS = 250;

/** Connects, and stays connected until `close` is called. */
export async function connect(
  url: string | URL,
  { token, timeout = 30, heartbeat = 10, onState }: ConnectOptions = {},
): Promise<Client> {
  const session = new Session(new Endpoint(url, token, timeout * 1000), new Heartbeat(heartbeat * 1000), onState);
  await session.start();
  return new Client(session);
}

export class Client {
  #session: Session;

  /** @internal */
  constructor(session: Session) {
    this.#session = session;
  }

  /** Ends every loop over its updates and watches. */
  close(): void {
    this.#session.close();
  }

  get state(): State {
    return this.#session.state;
  }

  #get(route: string): Promise<Answer> {
    return this.#session.retry((connection) => connection.request(route));
  }

  async #requestOnce(route: string, options: HttpOptions): Promise<Answer> {
    return (await this.#session.connectionSoon()).request(route, options);
  }

  async #callOnce(method: string, params: object): Promise<void> {
    await (await this.#session.connectionSoon()).write(method, params);
  }

  async list(): Promise<Resource[]> {
    return jsonOf<{ resources: Resource[] }>(await this.#get("/resources")).resources;
  }

  async read<Value = Json>(name: string): Promise<Value> {
    return (await this.get<Value>(name)).value;
  }

  /** Gives the value with its revision. An unknown name is refused with 404. */
  async get<Value = Json>(name: string): Promise<Reading<Value>> {
    const answer = await this.#get(routeOf(name));
    const revision = answer.headers.get("tidings-revision");
    return { value: jsonOf(answer), revision: revision === null ? null : Number(revision) };
  }

  /** Gives the new revision. */
  async publish(name: string, value: unknown, options: ValueOptions & Condition = {}): Promise<number> {
    const publication = new Publication(name, value, options);
    return publication.send(await this.#session.connectionSoon(), options.ifRevision);
  }

  async remove(name: string, { ifRevision }: Condition = {}): Promise<void> {
    await write(await this.#session.connectionSoon(), "resources/remove", { name, ifRevision });
  }

  /**
   * Publishes `change(value)` if nobody wrote in between, and gives that new value. `change` gets `undefined` if there
   * is no value, and is called again after each conflict. After `ConnectionLost` the change may or may not have been
   * made, so read the value to find out.
   */
  async update<Value = Json>(
    name: string,
    change: (value: Value | undefined) => Value | Promise<Value>,
    options: ValueOptions = {},
  ): Promise<Value> {
    const nextDelay = backoff(FIRST_CONFLICT_DELAY_MS, LONGEST_CONFLICT_DELAY_MS);
    let missedRevision = 0;
    for (;;) {
      const before = await this.get<Value>(name).catch((error: unknown) => {
        if (error instanceof Refused && error.code === 404 && !error.isPassing) return undefined;
        throw error;
      });
      const value = await change(before?.value);
      try {
        await this.publish(name, value, { ...options, ifRevision: before?.revision ?? 0 });
        return value;
      } catch (cause) {
        // A caller that catches `Refused` must not take this for a change that was not made.
        if (cause instanceof Unavailable) {
          throw new ConnectionLost(`${name} may or may not have been updated: ${cause.message}`, { cause });
        }
        if (!(cause instanceof Conflict)) throw cause;
        // The read should have seen the revision of the last conflict, so trying again cannot help.
        if (cause.revision === missedRevision && missedRevision !== 0) {
          throw new Refused(403, `${name} exists, but this token may not read it`);
        }
        missedRevision = cause.revision;
      }
      await sleep(nextDelay(), this.#session.closed);
    }
  }

  /** Publishes the value, and renews it in the background until the handle or the client is closed. */
  keepAlive(name: string, value: unknown, { ttl = 10 }: { ttl?: number } = {}): Promise<Presence> {
    return Presence.start(this.#session, name, value, ttl);
  }

  /** Gives the present values, and then each update. In a pattern, `*` stands for any text. */
  follow<Value = Json>(
    what: string | { pattern: string },
    { signal }: { signal?: AbortSignal } = {},
  ): AsyncGenerator<Update<Value>, void> {
    const target: Target =
      typeof what === "string" ? { name: what, follow: true, removals: true } : { pattern: what.pattern };
    return follow(this.#session, target, signal) as AsyncGenerator<Update<Value>, void>;
  }

  /** Resolves once the watch is armed. `path` is absolute, as the server has it. */
  watch(path: string, options: WatchOptions = {}): Promise<Watch> {
    return Watch.open(this.#session, path, options);
  }

  async invoke<Output = Json>(
    name: string,
    input: unknown = {},
    { signal, onProgress, confirm }: InvokeOptions = {},
  ): Promise<Output> {
    const connection = await this.#session.connectionSoon();
    signal?.throwIfAborted();
    const invocationId = connection.newKey();
    const cancel = (): void => connection.send({ method: "actions/cancel", params: { invocationId } });
    const answer = async (id: number | string, question: string): Promise<void> => {
      let isAccepted = false;
      try {
        isAccepted = (await confirm?.(question)) ?? false;
      } finally {
        connection.send({ id, result: { action: isAccepted ? "accept" : "decline" } });
      }
    };
    const stopListening = connection.listen<Remark>(invocationId, ({ id, params }) => {
      if (id === undefined) onProgress?.(params.percent ?? 0, params.message);
      else void answer(id, params.question ?? "");
    });
    signal?.addEventListener("abort", cancel);
    try {
      return (await connection.call<{ output: Output }>("actions/invoke", { name, input, invocationId })).output;
    } finally {
      stopListening();
      signal?.removeEventListener("abort", cancel);
    }
  }

  /** What has really changed since the reader was last told. */
  async news(reader: string, { wait = 0, seen, ...patterns }: NewsOptions = {}): Promise<News> {
    const deadline = performance.now() + wait * 1000;
    for (let fresh = false; ; seen = undefined) {
      // A call must be over before its token is.
      const longest = Math.floor(Math.min(LONGEST_WAIT_MS, this.#session.endpoint.token.msToRenewal));
      const waitMs = Math.floor(Math.max(0, Math.min(deadline - performance.now(), longest)));
      const body = JSON.stringify({ reader, seen, waitMs, ...patterns });
      const news = jsonOf<News>(await this.#requestOnce("/news", { method: "POST", body, waitMs }));
      fresh ||= news.fresh;
      if (news.text || waitMs < longest) return { ...news, fresh };
    }
  }

  async readFile(path: string): Promise<{ content: Uint8Array; etag: string }> {
    const { headers, bytes } = await this.#get(`/files${encodePath(path)}`);
    if (headers.has("tidings-cursor")) throw new TidingsError(`${path} is a folder`);
    return { content: bytes, etag: headers.get("etag") ?? "" };
  }

  /** Gives the new etag. With `ifMatch` or `createOnly`, a file that is otherwise is refused with 412. */
  async writeFile(
    path: string,
    content: string | Uint8Array | Blob,
    { ifMatch, createOnly }: { ifMatch?: string; createOnly?: boolean } = {},
  ): Promise<string> {
    const headers: Record<string, string> = {};
    if (ifMatch !== undefined) headers["if-match"] = ifMatch;
    if (createOnly) headers["if-none-match"] = "*";
    const answer = await this.#requestOnce(`/files${encodePath(path)}`, { method: "PUT", body: content, headers });
    return answer.headers.get("etag") ?? "";
  }

  /** Gives what is in the folder, sorted by path. Links in it are not followed. */
  async listFiles(path: string, { recursive }: { recursive?: boolean } = {}): Promise<FileEntry[]> {
    const entries = await this.#session.retry((connection) => listFolder(connection, path, { recursive }));
    if (!entries) throw new TidingsError(`${path} is not a folder`);
    return entries.sort((one, other) => (one.path < other.path ? -1 : 1));
  }

  /** Makes the folder and its missing parents. A folder that exists already is no error. */
  async makeDir(path: string): Promise<void> {
    await this.#callOnce("resourceMkdir", { uri: uriOf(path) });
  }

  /** Moves a file, a link or a folder, and replaces what is at `destination`. */
  async moveFile(source: string, destination: string): Promise<void> {
    await this.#callOnce("resourceMove", { source: uriOf(source), destination: uriOf(destination) });
  }

  /** Removes a file, a link or a folder. A folder that is not empty needs `recursive`. */
  async removeFile(path: string, { recursive }: { recursive?: boolean } = {}): Promise<void> {
    await this.#callOnce("resourceDelete", { uri: uriOf(path), recursive });
  }
}
