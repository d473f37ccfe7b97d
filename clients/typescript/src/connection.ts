// One WebSocket session.

import { ConnectionLost, refusal, type RefusalData, Refused, RPC_UNAVAILABLE, Unavailable } from "./errors.js";
import { type Answer, type Endpoint, type HttpOptions, SLOWEST_UPLOAD } from "./http.js";
import type { Heartbeat } from "./retry.js";
import { dial, type Dialled, nodeSocketClass } from "./socket.js";
import { Notifier, onAbort, sleep, within } from "./waiting.js";

export interface Message<Params> {
  id?: number | string;
  params: Params;
}

/** It gets a message, and the text that it came as. */
type Listener<Params> = (message: Message<Params>, frame: string) => void;

interface Incoming {
  id?: number;
  method?: string;
  params?: { subscriptionId?: string; channel?: string; invocationId?: string };
  result?: unknown;
  error?: { code: number; message: string; data?: RefusalData };
}

export class Connection {
  #socket: WebSocket;
  #dialled: Dialled;
  #endpoint: Endpoint;
  #aborter = new AbortController();
  #replies = new Map<number, (reply: Incoming | undefined) => void>();
  #listeners = new Map<string, Listener<never>>();
  #lastId = 0;
  #messages = 0;
  /** For each write in flight, how long its upload may take. */
  #uploads = new Set<{ ms: number }>();

  private constructor(dialled: Dialled, endpoint: Endpoint) {
    const { socket } = dialled;
    this.#socket = socket;
    this.#dialled = dialled;
    this.#endpoint = endpoint;
    socket.addEventListener("message", ({ data }: MessageEvent<string>) => this.#dispatch(data));
    socket.addEventListener("close", () => this.close());
    socket.addEventListener("error", () => this.close());
  }

  static async open(endpoint: Endpoint, heartbeat: Heartbeat, stop: AbortSignal): Promise<Connection> {
    const dialled = dial(endpoint, await nodeSocketClass());
    const connection = new Connection(dialled, endpoint);
    const stopListening = onAbort(stop, () => connection.close());
    onAbort(connection.ended, stopListening);
    const opening = new Notifier();
    dialled.socket.addEventListener("open", () => opening.notify());
    await opening.wait([connection.ended, stop], 2 * heartbeat.ms);
    if (dialled.socket.readyState === dialled.socket.OPEN && !stop.aborted) {
      void connection.#sendHeartbeats(heartbeat);
      return connection;
    }
    connection.close();
    // A WebSocket does not say why it was refused. The same request without the upgrade does, or gives 426.
    await within(2 * heartbeat.ms, endpoint.request("/", stop), "connecting").catch((error: unknown) => {
      if (!(error instanceof Refused && error.code === 426)) throw error;
    });
    throw new ConnectionLost(`cannot open a WebSocket to ${endpoint.base}`);
  }

  /** It grows with each sign of life. */
  get #arrivals(): number {
    return this.#dialled.bytesRead() ?? this.#messages;
  }

  async #sendHeartbeats(heartbeat: Heartbeat): Promise<void> {
    const { bytesRead, terminate } = this.#dialled;
    let lastCount = -1;
    for (;;) {
      await sleep(heartbeat.ms, this.ended);
      if (this.ended.aborted) return;
      const count = this.#arrivals;
      const uploadMs = [...this.#uploads].reduce((longest, { ms }) => Math.max(longest, ms), 0);
      if (heartbeat.isDead(count !== lastCount, bytesRead() !== undefined, uploadMs)) break;
      lastCount = count;
      // A page cannot send a WebSocket's own pings, so this uses the protocol's.
      this.send({ id: 0, method: "ping" });
    }
    this.close();
    terminate();
  }

  /** It aborts when the connection ends. */
  get ended(): AbortSignal {
    return this.#aborter.signal;
  }

  close(): void {
    if (this.ended.aborted) return;
    this.#aborter.abort();
    this.#socket.close();
    for (const settle of this.#replies.values()) settle(undefined);
  }

  #dispatch(frame: string): void {
    if (this.ended.aborted) return;
    this.#messages++;
    const message = JSON.parse(frame) as Incoming;
    if (message.method === undefined) return this.#replies.get(message.id ?? 0)?.(message);
    const key = message.params?.subscriptionId ?? message.params?.channel ?? message.params?.invocationId;
    this.#listeners.get(key ?? "")?.(message as Message<never>, frame);
  }

  /** Takes the messages for a subscription, channel or invocation, until the function that it returns is called. */
  listen<Params>(key: string, listener: Listener<Params>): () => void {
    this.#listeners.set(key, listener);
    return () => void this.#listeners.delete(key);
  }

  newKey(): string {
    return `k${++this.#lastId}`;
  }

  send(message: object): void {
    if (this.#socket.readyState === this.#socket.OPEN)
      this.#socket.send(JSON.stringify({ jsonrpc: "2.0", ...message }));
  }

  async call<Result>(method: string, params: object): Promise<Result> {
    const id = ++this.#lastId;
    const reply = await new Promise<Incoming | undefined>((settle) => {
      if (this.ended.aborted) return settle(undefined);
      this.send({ id, method, params });
      this.#replies.set(id, settle);
    });
    this.#replies.delete(id);
    if (!reply) throw new ConnectionLost(`the connection ended during ${method}`);
    if (reply.error) throw refusal(reply.error.code, reply.error.message, reply.error.data);
    return reply.result as Result;
  }

  /** Calls a method that changes something. `size` is that of a value among the params. */
  async write<Result>(method: string, params: object, size = 0): Promise<Result> {
    const upload = { ms: size / SLOWEST_UPLOAD };
    this.#uploads.add(upload);
    try {
      const call = this.call<Result>(method, params);
      const progress = (): number => this.#arrivals;
      return await within(this.#endpoint.timeoutMs + upload.ms, call, `the answer to ${method}`, { progress });
    } catch (error) {
      // Another replica may still reach its store. Moving there must not break a call in flight.
      if (error instanceof Refused && error.code === RPC_UNAVAILABLE && this.#replies.size === 0) this.close();
      throw error;
    } finally {
      this.#uploads.delete(upload);
    }
  }

  /** An HTTP request, which fails if this connection ends first. */
  async request(route: string, options?: HttpOptions): Promise<Answer> {
    const { token } = this.#endpoint;
    try {
      return await this.#endpoint.request(route, this.ended, options);
    } catch (error) {
      if (!(error instanceof Refused && error.code === 401 && token.canRenew)) throw error;
      token.renewNow();
      throw new Unavailable(error.code, error.cause);
    }
  }
}
