// One WebSocket session.

import { ConnectionLost, Refused } from "./errors.js";
import type { Answer, Endpoint, HttpOptions } from "./http.js";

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
  error?: { code: number; message: string; data?: unknown };
}

/** Node.js has a WebSocket of its own only from version 22. */
async function socketClass(): Promise<typeof WebSocket> {
  return globalThis.WebSocket ?? ((await import("ws")).WebSocket as unknown as typeof WebSocket);
}

export class Connection {
  #socket: WebSocket;
  #endpoint: Endpoint;
  #aborter = new AbortController();
  #replies = new Map<number, (reply: Incoming | undefined) => void>();
  #listeners = new Map<string, Listener<never>>();
  #lastId = 0;
  #silentBeats = 0;
  #heartbeat: ReturnType<typeof setInterval>;

  private constructor(socket: WebSocket, endpoint: Endpoint, heartbeatMs: number) {
    this.#socket = socket;
    this.#endpoint = endpoint;
    socket.addEventListener("message", ({ data }: MessageEvent<string>) => this.#dispatch(data));
    socket.addEventListener("close", () => this.close());
    socket.addEventListener("error", () => this.close());
    // A page cannot send a WebSocket's own pings, so this uses the protocol's.
    this.#heartbeat = setInterval(() => {
      if (++this.#silentBeats > 1) this.close();
      else this.send({ id: 0, method: "ping" });
    }, heartbeatMs);
  }

  static async open(endpoint: Endpoint, heartbeatMs: number, stop: AbortSignal): Promise<Connection> {
    const Socket = await socketClass();
    const query = endpoint.token && `?tkn=${encodeURIComponent(endpoint.token)}`;
    const socket = new Socket(`${endpoint.base.replace(/^http/, "ws")}/${query}`);
    const connection = new Connection(socket, endpoint, heartbeatMs);
    const close = (): void => connection.close();
    stop.addEventListener("abort", close, { signal: connection.ended });
    if (stop.aborted) close();
    const isOpen = await new Promise<boolean>((resolve) => {
      socket.addEventListener("open", () => resolve(true));
      connection.ended.addEventListener("abort", () => resolve(false));
      if (connection.ended.aborted) resolve(false);
    });
    if (isOpen) return connection;
    // A WebSocket does not say why it was refused. The same request without the upgrade does, or gives 426.
    await endpoint.request("/", AbortSignal.timeout(stop.aborted ? 0 : heartbeatMs)).catch((error: unknown) => {
      if (!(error instanceof Refused && error.code === 426)) throw error;
    });
    throw new ConnectionLost(`cannot open a WebSocket to ${endpoint.base}`);
  }

  /** It aborts when the connection ends. */
  get ended(): AbortSignal {
    return this.#aborter.signal;
  }

  close(): void {
    if (this.ended.aborted) return;
    clearInterval(this.#heartbeat);
    this.#aborter.abort();
    this.#socket.close();
    // `ws` would wait half a minute for an answer that a dead link never gives.
    if (this.#silentBeats > 1) (this.#socket as { terminate?: () => void }).terminate?.();
    for (const settle of this.#replies.values()) settle(undefined);
  }

  #dispatch(frame: string): void {
    if (this.ended.aborted) return;
    this.#silentBeats = 0;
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
    if (reply.error) throw new Refused(reply.error.code, reply.error.message, reply.error.data);
    return reply.result as Result;
  }

  /** An HTTP request, which fails if this connection ends first. */
  request(route: string, options?: HttpOptions): Promise<Answer> {
    return this.#endpoint.request(route, this.ended, options);
  }
}
