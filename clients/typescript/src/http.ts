// The server's address, and requests to it.

import { ConnectionLost, httpRefusal } from "./errors.js";
import { Token, type TokenSource } from "./token.js";
import { onAbort, startTimer } from "./waiting.js";

export interface Answer {
  headers: Headers;
  bytes: Uint8Array;
}

export interface HttpOptions {
  method?: string;
  body?: string | Uint8Array | Blob;
  headers?: Record<string, string>;
  /** How long the server is asked to hold the call. */
  waitMs?: number;
}

/** Nothing is received during an upload, so a request gets time for its body at this many bytes a millisecond. */
export const SLOWEST_UPLOAD = 10;

export class Endpoint {
  readonly base: string;
  readonly token: Token;

  constructor(
    url: string | URL,
    token: TokenSource | undefined,
    readonly timeoutMs: number,
  ) {
    const { protocol, host, pathname, search } = new URL(url);
    const inUrl = new URLSearchParams(search.replaceAll("+", "%2B")).get("tkn");
    this.base = `${protocol.replace(/^ws/, "http")}//${host}${pathname.replace(/\/$/, "")}`;
    this.token = new Token(token ?? inUrl ?? "");
  }

  /** It fails as soon as `stop` aborts. */
  async request(route: string, stop: AbortSignal, options: HttpOptions = {}): Promise<Answer> {
    const { method, body = "", waitMs = 0 } = options;
    const headers = { ...options.headers, ...this.token.headers };
    const aborter = new AbortController();
    const abort = (): void => aborter.abort();
    const uploadMs = (body instanceof Blob ? body.size : (body.length ?? 0)) / SLOWEST_UPLOAD;
    let timer = startTimer(this.timeoutMs + waitMs + uploadMs, abort);
    const stopListening = onAbort(stop, abort);
    let response: Response;
    const chunks: Uint8Array<ArrayBuffer>[] = [];
    try {
      stop.throwIfAborted();
      const signal = aborter.signal;
      response = await fetch(this.base + route, { method, headers, body: options.body as BodyInit, signal });
      // Only each silence is timed, so that a large answer may take as long as it needs.
      for (const reader = response.body?.getReader(); reader;) {
        clearTimeout(timer);
        timer = startTimer(this.timeoutMs, abort);
        const { value } = await reader.read();
        if (!value) break;
        chunks.push(value);
      }
    } catch (cause) {
      throw new ConnectionLost(`no answer from ${this.base}${route}`, { cause });
    } finally {
      clearTimeout(timer);
      stopListening();
    }
    const answer = { headers: response.headers, bytes: new Uint8Array(await new Blob(chunks).arrayBuffer()) };
    if (!response.ok) throw httpRefusal(response.status, textOf(answer));
    return answer;
  }
}

export function textOf({ bytes }: Answer): string {
  return new TextDecoder().decode(bytes);
}

export function jsonOf<T>(answer: Answer): T {
  return JSON.parse(textOf(answer)) as T;
}
