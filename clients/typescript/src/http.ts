// The server's address and token, and requests to it.

import { ConnectionLost, Refused } from "./errors.js";

export type TokenSource = string | (() => string | Promise<string>);

export interface Answer {
  headers: Headers;
  bytes: Uint8Array;
}

export interface HttpOptions {
  method?: string;
  body?: BodyInit;
  headers?: Record<string, string>;
  /** How long the server is asked to hold the call. */
  waitMs?: number;
}

const SHORTEST_RENEWAL_MS = 100;
/** For a token that has expired by our clock, which may be ahead of the server's. */
const BLIND_RENEWAL_MS = 5000;

export class Endpoint {
  readonly base: string;
  token = "";
  #source: TokenSource;
  /** It is infinite unless a newer token can be had. */
  #expiry = Infinity;

  constructor(
    url: string | URL,
    token: TokenSource | undefined,
    readonly timeoutMs: number,
  ) {
    const { protocol, host, pathname, search } = new URL(url);
    const inUrl = new URLSearchParams(search.replaceAll("+", "%2B")).get("tkn");
    this.base = `${protocol.replace(/^ws/, "http")}//${host}${pathname.replace(/\/$/, "")}`;
    this.#source = token ?? inUrl ?? "";
  }

  async refreshToken(): Promise<void> {
    const source = this.#source;
    this.token = (typeof source === "string" ? source : await source()).trim();
    this.#expiry = typeof source === "string" ? Infinity : expiryOf(this.token);
  }

  get msToRenewal(): number {
    const left = this.#expiry - Date.now();
    return left > 0 ? Math.max(left / 2, SHORTEST_RENEWAL_MS) : BLIND_RENEWAL_MS;
  }

  /** It fails as soon as `cut` aborts. */
  async request(route: string, cut: AbortSignal, { waitMs = 0, ...options }: HttpOptions = {}): Promise<Answer> {
    const expiry = this.#expiry;
    const headers = { ...options.headers, ...(this.token && { authorization: `Bearer ${this.token}` }) };
    const aborter = new AbortController();
    const abort = (): void => aborter.abort();
    // Only the wait for the answer is timed, so that a large file may take as long as it needs.
    const timer = setTimeout(abort, this.timeoutMs + waitMs);
    cut.addEventListener("abort", abort);
    let response: Response;
    let bytes: Uint8Array;
    try {
      cut.throwIfAborted();
      response = await fetch(this.base + route, { ...options, headers, signal: aborter.signal });
      clearTimeout(timer);
      bytes = new Uint8Array(await response.arrayBuffer());
    } catch (cause) {
      throw new ConnectionLost(`no answer from ${this.base}${route}`, { cause });
    } finally {
      clearTimeout(timer);
      cut.removeEventListener("abort", abort);
    }
    if (response.ok) return { headers: response.headers, bytes };
    const refusal = new Refused(response.status, causeOf(bytes));
    // A token that ran out on its way is a slow network, and the next one may well be taken.
    const wasLate = refusal.code === 401 && expiry <= Date.now() && refusal.cause.includes("expired");
    throw wasLate ? new ConnectionLost(refusal.message) : refusal;
  }
}

export function textOf({ bytes }: Pick<Answer, "bytes">): string {
  return new TextDecoder().decode(bytes);
}

export function jsonOf<T>(answer: Pick<Answer, "bytes">): T {
  return JSON.parse(textOf(answer)) as T;
}

function causeOf(bytes: Uint8Array): string {
  try {
    return jsonOf<{ error: string }>({ bytes }).error.toString();
  } catch {
    // A proxy answers in its own words.
    return textOf({ bytes }).slice(0, 200);
  }
}

/** The `exp` of a JSON Web Token, in milliseconds. Any other token lasts for ever. */
function expiryOf(token: string): number {
  try {
    const claims = atob((token.split(".")[1] ?? "").replaceAll("-", "+").replaceAll("_", "/"));
    return (JSON.parse(claims) as { exp: number }).exp * 1000 || Infinity;
  } catch {
    return Infinity;
  }
}

/** As the server spells a path in URIs and routes. */
export function encodePath(path: string): string {
  const names = path.split("/").filter((name) => name !== "" && name !== ".");
  if (!path.startsWith("/") || names.includes("..")) {
    throw new TypeError(`the path must be absolute, as the server has it, and without "..": ${path}`);
  }
  const escapeMark = (mark: string): string => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`;
  return `/${names.map((name) => encodeURIComponent(name).replace(/[!'()*]/g, escapeMark)).join("/")}`;
}
