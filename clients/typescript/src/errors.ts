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

  /** Whether it says only that the server, or a proxy, is busy or away. */
  get isPassing(): boolean {
    return [429, 502, 503, 504].includes(this.code);
  }
}

/** The server was not reached, or its answer did not arrive. The call may have taken effect. */
export class ConnectionLost extends TidingsError {
  override name = "ConnectionLost";
}

/** Whether the same step may well succeed in a moment. */
export function isWorthRepeating(error: unknown): boolean {
  return error instanceof ConnectionLost || (error instanceof Refused && error.isPassing);
}
