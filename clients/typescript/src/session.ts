// Keeps a connection open, and its token fresh.

import { Connection } from "./connection.js";
import { ConnectionLost, Refused, TidingsError } from "./errors.js";
import type { Endpoint } from "./http.js";
import { Notifier, sleep } from "./waiting.js";

const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 5000;

export class Session {
  #connection?: Connection;
  #refusal?: Refused;
  #changes = new Notifier();
  #closer = new AbortController();
  #clientId = `js-${Math.random().toString(36).slice(2)}${Date.now().toString(36)}`;

  constructor(
    readonly endpoint: Endpoint,
    readonly heartbeatMs: number,
  ) {}

  get closed(): AbortSignal {
    return this.#closer.signal;
  }

  /** A first connection that fails is an error, since the address is more likely wrong than early. */
  async start(): Promise<void> {
    this.#connection = await this.#open();
    void this.#stayConnected();
  }

  close(): void {
    this.#closer.abort();
  }

  /** Waits while the server is away. It gives nothing once the session is closed, `stop` aborts or `ms` is over. */
  async connection(stop: AbortSignal = this.closed, ms = Infinity): Promise<Connection | undefined> {
    const deadline = Date.now() + ms;
    while (!this.closed.aborted && !stop.aborted) {
      if (this.#refusal) throw this.#refusal;
      if (this.#connection && !this.#connection.ended.aborted) return this.#connection;
      if (Date.now() >= deadline) break;
      await this.#changes.wait([this.closed, stop], deadline - Date.now());
    }
    return undefined;
  }

  async connectionSoon(): Promise<Connection> {
    const connection = await this.connection(this.closed, this.endpoint.timeoutMs);
    if (connection) return connection;
    if (this.closed.aborted) throw new TidingsError("the client is closed");
    throw new ConnectionLost(`${this.endpoint.base} is away, so nothing was sent`);
  }

  async #open(): Promise<Connection> {
    await this.endpoint.refreshToken();
    const connection = await Connection.open(this.endpoint, this.heartbeatMs, this.closed);
    const hello = { protocolVersions: ["1.0.0"], clientId: this.#clientId, capabilities: { elicitation: true } };
    await connection.call("initialize", hello).catch((error: unknown) => {
      connection.close();
      throw error;
    });
    return connection;
  }

  async #stayConnected(): Promise<void> {
    let delayMs = FIRST_DELAY_MS;
    while (!this.closed.aborted && !this.#refusal) {
      if (this.#connection && !this.#connection.ended.aborted) {
        await this.#renewUntilEnded(this.#connection);
        delayMs = FIRST_DELAY_MS;
      }
      // The spread keeps a fleet from returning all at once.
      await sleep(delayMs * (0.5 + Math.random() / 2), this.closed);
      delayMs = Math.min(delayMs * 2, LONGEST_DELAY_MS);
      try {
        if (!this.closed.aborted) this.#connection = await this.#open();
      } catch (error) {
        if (error instanceof Refused && !error.isPassing) this.#refusal = error;
      }
      this.#changes.notify();
    }
  }

  async #renewUntilEnded(connection: Connection): Promise<void> {
    for (;;) {
      await sleep(this.endpoint.msToRenewal, connection.ended);
      if (connection.ended.aborted) return;
      try {
        await this.endpoint.refreshToken();
        await connection.call("tidings/renew", { token: this.endpoint.token });
      } catch (error) {
        // Narrower grants take a new session. After any other failure the token is simply asked for again.
        if (error instanceof Refused) connection.close();
      }
    }
  }
}
