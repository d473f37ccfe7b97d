// The client, and how to get one.

import { TidingsError } from "./errors.js";
import { follow, type Target, type Update } from "./follow.js";
import { type Answer, encodePath, Endpoint, type HttpOptions, jsonOf, type TokenSource } from "./http.js";
import type { Json } from "./patch.js";
import { Session } from "./session.js";
import { Watch, type WatchOptions } from "./watch.js";

export interface ConnectOptions {
  /** A function is called for each connection, and again when half of its token's time is up. */
  token?: TokenSource;
  /** For how many seconds a call waits for a server that is away or silent. The default is 30. */
  timeout?: number;
  /** A connection that answers no ping is given up within twice so many seconds. The default is 10. */
  heartbeat?: number;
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

/** Connects, and stays connected until `close` is called. */
export async function connect(
  url: string | URL,
  { token, timeout = 30, heartbeat = 10 }: ConnectOptions = {},
): Promise<Client> {
  const session = new Session(new Endpoint(url, token, timeout * 1000), heartbeat * 1000);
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

  async #request(route: string, options?: HttpOptions): Promise<Answer> {
    return (await this.#session.connectionSoon()).request(route, options);
  }

  async list(): Promise<Resource[]> {
    return jsonOf<{ resources: Resource[] }>(await this.#request("/resources")).resources;
  }

  async read<Value = Json>(name: string): Promise<Value> {
    return jsonOf(await this.#request(routeOf(name)));
  }

  /** With `ttl`, the resource is removed unless it is published again within so many seconds. */
  async publish(
    name: string,
    value: unknown,
    { ttl, description }: { ttl?: number; description?: string } = {},
  ): Promise<void> {
    const query = new URLSearchParams();
    if (ttl !== undefined) query.set("ttl", `${Math.ceil(ttl * 1000)}ms`);
    if (description !== undefined) query.set("description", description);
    await this.#request(`${routeOf(name)}?${query}`, { method: "PUT", body: JSON.stringify(value) });
  }

  async remove(name: string): Promise<void> {
    await this.#request(routeOf(name), { method: "DELETE" });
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
      const longest = Math.floor(Math.min(LONGEST_WAIT_MS, this.#session.endpoint.msToRenewal));
      const waitMs = Math.floor(Math.max(0, Math.min(deadline - performance.now(), longest)));
      const body = JSON.stringify({ reader, seen, waitMs, ...patterns });
      const news = jsonOf<News>(await this.#request("/news", { method: "POST", body, waitMs }));
      fresh ||= news.fresh;
      if (news.text || waitMs < longest) return { ...news, fresh };
    }
  }

  async readFile(path: string): Promise<{ content: Uint8Array; etag: string }> {
    const { headers, bytes } = await this.#request(`/files${encodePath(path)}`);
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
    const answer = await this.#request(`/files${encodePath(path)}`, {
      method: "PUT",
      body: content as BodyInit,
      headers,
    });
    return answer.headers.get("etag") ?? "";
  }
}

function routeOf(name: string): string {
  return `/resources/${encodeURIComponent(name)}`;
}
