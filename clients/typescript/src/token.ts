// The token in use, and when it needs renewing.

import { Notifier, within } from "./waiting.js";

export type TokenSource = string | (() => string | Promise<string>);

const SHORTEST_RENEWAL_MS = 100;
/** For a token that has expired by our clock, which may be ahead of the server's. */
const BLIND_RENEWAL_MS = 5000;

export class Token {
  text = "";
  readonly canRenew: boolean;
  #source: TokenSource;
  #expiry = Infinity;
  #refusals = new Notifier();

  constructor(source: TokenSource) {
    this.#source = source;
    this.canRenew = typeof source !== "string";
  }

  /** Gives the newest token, without putting it to use. */
  async fetch(timeoutMs: number, stop: AbortSignal): Promise<string> {
    const source = this.#source;
    const given = typeof source === "string" ? source : source();
    return (await within(timeoutMs, Promise.resolve(given), "the token function", { stop })).trim();
  }

  use(text: string): void {
    this.text = text;
    this.#expiry = this.canRenew ? expiryOf(text) : Infinity;
  }

  renewNow(): void {
    this.#refusals.notify();
  }

  renewalIsDue(stop: AbortSignal): Promise<void> {
    return this.#refusals.wait([stop], this.msToRenewal);
  }

  get headers(): Record<string, string> {
    return this.text ? { authorization: `Bearer ${this.text}` } : {};
  }

  /** A browser can set no other header of a WebSocket, and a URL would end up in logs. */
  get subprotocols(): string[] {
    const base64 = btoa(String.fromCharCode(...new TextEncoder().encode(this.text)));
    const base64url = base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
    return this.text ? ["tidings", `tidings.bearer.${base64url}`] : [];
  }

  get msToRenewal(): number {
    const left = this.#expiry - Date.now();
    return left > 0 ? Math.max(left / 2, SHORTEST_RENEWAL_MS) : BLIND_RENEWAL_MS;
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
