// Writing a published value.

import type { Connection } from "./connection.js";
import { dataOf, refusal, Refused } from "./errors.js";

export interface ValueOptions {
  /** The resource is removed unless it is published again within so many seconds. */
  ttl?: number;
  description?: string;
}

export interface Condition {
  /** Throws `Conflict` unless the name has this revision. 0 means that the name does not exist. */
  ifRevision?: number;
}

/** A larger value goes over HTTP, so that it holds up nothing else on a slow link. */
const MAX_SOCKET_BYTES = 64 * 1024;
/**
 * A conditional write takes the WebSocket whenever it fits. A browser or a proxy may repeat an HTTP request whose
 * answer was lost, and a write that worked would then look like a conflict.
 */
const MAX_CONDITIONAL_SOCKET_BYTES = 4_000_000;

/** For the refusals that name no status of their own. */
const STATUS_OF_CODE: Record<string, number> = { "-32003": 404, "-32011": 412, "-32600": 400, "-32602": 400 };

export function routeOf(name: string): string {
  return `/resources/${encodeURIComponent(name)}`;
}

/** A value as it was when the caller gave it, however long the connection then takes. */
export class Publication {
  #text: string;
  #ttlMs?: number;
  #description?: string;

  constructor(
    readonly name: string,
    value: unknown,
    { ttl, description }: ValueOptions,
  ) {
    this.#text = JSON.stringify(value);
    if (this.#text === undefined) throw new TypeError(`the value for ${name} is not JSON: ${typeof value}`);
    this.#ttlMs = ttl === undefined ? undefined : Math.ceil(ttl * 1000);
    this.#description = description;
  }

  /** Gives the new revision. */
  async send(connection: Connection, ifRevision?: number): Promise<number> {
    const description = this.#description;
    const size = new TextEncoder().encode(this.#text).length;
    if (size <= (ifRevision === undefined ? MAX_SOCKET_BYTES : MAX_CONDITIONAL_SOCKET_BYTES)) {
      const value: unknown = JSON.parse(this.#text);
      const params = { name: this.name, value, description, ttlMs: this.#ttlMs, ifRevision };
      return (await write<{ revision: number }>(connection, "resources/publish", params, size)).revision;
    }
    const query = new URLSearchParams();
    if (this.#ttlMs !== undefined) query.set("ttl", `${this.#ttlMs}ms`);
    if (description !== undefined) query.set("description", description);
    if (ifRevision !== undefined) query.set("ifRevision", String(ifRevision));
    const answer = await connection.request(`${routeOf(this.name)}?${query}`, { method: "PUT", body: this.#text });
    return Number(answer.headers.get("tidings-revision"));
  }
}

/** A refusal has its HTTP status as its code, so that the code does not depend on the value's size. */
export async function write<Result>(
  connection: Connection,
  method: string,
  params: { name: string; ttlMs?: number } & Condition,
  size = 0,
): Promise<Result> {
  // JSON would send null for these, which means no condition and no expiry.
  for (const number of [params.ifRevision, params.ttlMs]) {
    if (number !== undefined && !Number.isFinite(number)) throw new TypeError(`ifRevision or ttl is ${number}`);
  }
  try {
    return await connection.write<Result>(method, params, size);
  } catch (error) {
    if (!(error instanceof Refused)) throw error;
    const data = dataOf(error);
    throw refusal(data.status ?? STATUS_OF_CODE[error.code] ?? error.code, error.cause, data);
  }
}
