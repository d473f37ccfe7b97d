// What a call can throw.

export const RPC_UNAVAILABLE = -32013;

/** The base of this package's errors. */
export class TidingsError extends Error {
  override name = "TidingsError";
}

/** The server said no. `code` is an HTTP status, or a negative code of JSON-RPC. */
export class Refused extends TidingsError {
  override name = "Refused";

  constructor(
    readonly code: number,
    override readonly cause: string,
    readonly data?: unknown,
  ) {
    super(`${cause} (${code})`);
  }

  /** Whether it is an `Unavailable`. */
  get isPassing(): boolean {
    return this instanceof Unavailable;
  }
}

/** `ifRevision` does not hold, so nothing was changed. */
export class Conflict extends Refused {
  override name = "Conflict";

  /** The name's current revision, or 0 if the name does not exist. */
  get revision(): number {
    return (this.data as { revision: number }).revision;
  }
}

/**
 * The server or a proxy answered "not now". There is a `code`, but a write may have taken effect all the same.
 * So it is also an instance of `ConnectionLost`.
 */
export class Unavailable extends Refused {
  override name = "Unavailable";
}

/** The server was not reached, or its answer did not arrive. A write may have taken effect. */
export class ConnectionLost extends TidingsError {
  override name = "ConnectionLost";

  static override [Symbol.hasInstance](error: unknown): boolean {
    return super[Symbol.hasInstance](error) || (this === ConnectionLost && error instanceof Unavailable);
  }
}

/** What the server may say beside a refusal's code. */
export interface RefusalData {
  revision?: number;
  status?: number;
  reconnect?: boolean;
}

export function dataOf(error: unknown): RefusalData {
  return (error instanceof Refused && error.data) || {};
}

/** Gives the error for an answer of Tidings itself. */
export function refusal(code: number, cause: string, data?: RefusalData): Refused {
  if (code === 412 && data?.revision !== undefined) return new Conflict(code, cause, data);
  // 500 means that a reader or the store failed, and 507 that the store is full.
  const isPassing = [408, 429, RPC_UNAVAILABLE].includes(code) || (code > 500 && code !== 507);
  return new (isPassing ? Unavailable : Refused)(code, cause, data);
}

export function httpRefusal(status: number, body: string): Refused {
  try {
    const { error, revision } = JSON.parse(body) as { error: string; revision?: number };
    return refusal(status, error.toString(), revision === undefined ? undefined : { revision });
  } catch {
    // This is a proxy's own page. Its 404 means that it has no route, and not that a name is unknown.
    const isPassing = [404, 408, 429].includes(status) || status >= 500;
    return new (isPassing ? Unavailable : Refused)(status, `a proxy answered ${JSON.stringify(body.slice(0, 200))}`);
  }
}
