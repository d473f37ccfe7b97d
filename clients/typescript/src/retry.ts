// When to try again, and when to give up.

import { Refused } from "./errors.js";

/** A new signing key may reach the server later than the first token that it signed. */
const UNAUTHORIZED_PATIENCE_MS = 120_000;
/** After so many heartbeats in a row were answered in time, the link counts as fast again. */
const PROMPT_BEATS = 10;

/** Gives delays that double. Each is spread at random, so that a fleet does not try again all at once. */
export function backoff(firstMs: number, longestMs: number): () => number {
  let ms = firstMs / 2;
  return () => {
    ms = Math.min(ms * 2, longestMs);
    return ms * (0.5 + Math.random() / 2);
  };
}

/** Judges the failed attempts of one reconnection. */
export class Reconnecting {
  #unauthorizedSince?: number;

  constructor(readonly canRenewToken: boolean) {}

  isHopeless(failure: unknown, nowMs: number): boolean {
    const code = failure instanceof Refused ? failure.code : 0;
    if (code === 401 && this.canRenewToken) {
      this.#unauthorizedSince ??= nowMs;
      return nowMs - this.#unauthorizedSince >= UNAUTHORIZED_PATIENCE_MS;
    }
    this.#unauthorizedSince = undefined;
    if (!(failure instanceof Refused) || failure.isPassing || code === 404) return false;
    return code < 0 || (code >= 400 && code < 500);
  }
}

/** Judges a client's connections by what arrives between their heartbeats. */
export class Heartbeat {
  #allowedSilence = 1;
  #silentBeats = 0;
  #promptBeats = 0;

  constructor(readonly ms: number) {}

  /** A browser shows only whole messages, so its silence may be a large message. The next one gets twice the time. */
  isDead(wasHeard: boolean, seesEveryByte: boolean, uploadMs = 0): boolean {
    this.#silentBeats = wasHeard ? 0 : this.#silentBeats + 1;
    this.#promptBeats = wasHeard ? this.#promptBeats + 1 : 0;
    if (this.#promptBeats >= PROMPT_BEATS) this.#allowedSilence = 1;
    // A ping waits behind an upload.
    if (this.#silentBeats < this.#allowedSilence + Math.round(uploadMs / this.ms)) return false;
    if (!seesEveryByte) this.#allowedSilence *= 2;
    return true;
  }
}
