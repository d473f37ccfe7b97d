// Presence: a value that expires unless its owner keeps publishing it.

import { Refused } from "./errors.js";
import { Publication, write } from "./resources.js";
import type { Session } from "./session.js";
import { sleep, within } from "./waiting.js";

/** Two renewals in a row may fail, and the value still does not expire. */
const RENEWALS_PER_TTL = 4;

export class Presence {
  #session: Session;
  #publication: Publication;
  #intervalMs: number;
  #closer = new AbortController();
  #refusal?: Refused;

  private constructor(session: Session, name: string, value: unknown, ttl: number) {
    this.#session = session;
    this.#publication = new Publication(name, value, { ttl });
    this.#intervalMs = (ttl * 1000) / RENEWALS_PER_TTL;
  }

  /** @internal */
  static async start(session: Session, name: string, value: unknown, ttl: number): Promise<Presence> {
    const presence = new Presence(session, name, value, ttl);
    await session.retry((connection) => presence.#publication.send(connection));
    void presence.#keepRenewing();
    return presence;
  }

  /** Stops renewing, and removes the value. It throws if the server refused the last renewal. */
  async close(): Promise<void> {
    if (this.#closer.signal.aborted) return;
    this.#closer.abort();
    // If the removal fails, the value expires by itself.
    await this.#remove().catch(() => {});
    if (this.#refusal) throw this.#refusal;
  }

  async #keepRenewing(): Promise<void> {
    const closed = this.#closer.signal;
    while (!closed.aborted && this.#session.state !== "closed") {
      await sleep(this.#intervalMs, closed, this.#session.closed);
      try {
        const connection = await this.#session.connection(closed);
        if (!connection || closed.aborted) return;
        await within(this.#intervalMs, this.#publication.send(connection), "the renewal");
        this.#refusal = undefined;
      } catch (error) {
        if (error instanceof Refused && !error.isPassing) this.#refusal = error;
      }
    }
  }

  async #remove(): Promise<void> {
    const connection = await this.#session.connectionSoon(this.#intervalMs);
    const removal = write(connection, "resources/remove", { name: this.#publication.name });
    await within(this.#intervalMs, removal, "the removal");
  }
}
