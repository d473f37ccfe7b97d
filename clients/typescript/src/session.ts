// Keeps a connection open, and its token fresh.

import { Connection } from "./connection.js";
import { ConnectionLost, dataOf, TidingsError } from "./errors.js";
import type { Endpoint } from "./http.js";
import { backoff, type Heartbeat, Reconnecting } from "./retry.js";
import { Notifier, sleep, within } from "./waiting.js";

export type State = "connected" | "reconnecting" | "closed";

const FIRST_DELAY_MS = 50;
const LONGEST_DELAY_MS = 5000;
const LONGEST_READ_DELAY_MS = 1000;
/** A server that closes each session at once must not be dialled in a tight loop. */
const SHORTEST_GOOD_CONNECTION_MS = 1000;

export class Session {
  state: State = "closed";
  #connection?: Connection;
  #refusal?: unknown;
  #changes = new Notifier();
  #closer = new AbortController();
  #clientId = `js-${Math.random().toString(36).slice(2)}${Date.now().toString(36)}`;

  constructor(
    readonly endpoint: Endpoint,
    readonly heartbeat: Heartbeat,
    readonly onState?: (state: State) => void,
  ) {}

  get closed(): AbortSignal {
    return this.#closer.signal;
  }

  /** A first connection that fails is an error, since the address is more likely wrong than early. */
  async start(): Promise<void> {
    void this.#stayConnected(await this.#open());
  }

  close(): void {
    this.#closer.abort();
    this.#enter("closed");
  }

  /** Waits while the server is away. It gives nothing once the session is closed, `stop` aborts or `ms` is over. */
  async connection(stop: AbortSignal = this.closed, ms = Infinity): Promise<Connection | undefined> {
    const deadline = performance.now() + ms;
    while (!this.closed.aborted && !stop.aborted) {
      if (this.#refusal) throw this.#refusal;
      if (this.#connection && !this.#connection.ended.aborted) return this.#connection;
      if (performance.now() >= deadline) break;
      await this.#changes.wait([this.closed, stop], deadline - performance.now());
    }
    return undefined;
  }

  async connectionSoon(ms = this.endpoint.timeoutMs): Promise<Connection> {
    const connection = await this.connection(this.closed, ms);
    if (connection) return connection;
    if (this.closed.aborted) throw new TidingsError("the client is closed");
    throw new ConnectionLost(`nothing was sent, because ${this.endpoint.base} is unreachable`);
  }

  /** Repeats what is safe to repeat. No attempt begins after the timeout. */
  async retry<Result>(attempt: (connection: Connection) => Promise<Result>): Promise<Result> {
    const deadline = performance.now() + this.endpoint.timeoutMs;
    const nextDelay = backoff(FIRST_DELAY_MS, LONGEST_READ_DELAY_MS);
    for (;;) {
      try {
        return await attempt(await this.connectionSoon(deadline - performance.now()));
      } catch (error) {
        const delayMs = nextDelay();
        if (!(error instanceof ConnectionLost) || performance.now() + delayMs >= deadline) throw error;
        await sleep(delayMs, this.closed);
      }
    }
  }

  #enter(state: State): void {
    if (state === this.state) return;
    this.state = state;
    this.#changes.notify();
    // What the callback throws is reported like an event listener's error, and the session is spared.
    queueMicrotask(() => this.onState?.(state));
  }

  async #open(): Promise<Connection> {
    const { token, timeoutMs } = this.endpoint;
    token.use(await token.fetch(timeoutMs, this.closed));
    const connection = await Connection.open(this.endpoint, this.heartbeat, this.closed);
    const hello = { protocolVersions: ["1.0.0"], clientId: this.#clientId, capabilities: { elicitation: true } };
    await connection.call("initialize", hello).catch((error: unknown) => {
      connection.close();
      throw error;
    });
    return connection;
  }

  async #stayConnected(connection: Connection | undefined): Promise<void> {
    let nextDelay = backoff(FIRST_DELAY_MS, LONGEST_DELAY_MS);
    while (connection && !this.closed.aborted) {
      const openedAt = performance.now();
      this.#connection = connection;
      this.#enter("connected");
      void this.#keepRenewing(connection);
      await sleep(Infinity, connection.ended);
      if (this.closed.aborted) break;
      this.#enter("reconnecting");
      if (performance.now() - openedAt >= SHORTEST_GOOD_CONNECTION_MS) {
        nextDelay = backoff(FIRST_DELAY_MS, LONGEST_DELAY_MS);
      }
      connection = await this.#openAgain(nextDelay);
    }
    this.#enter("closed");
  }

  /** Gives nothing if the session is closed, or gives up. */
  async #openAgain(nextDelay: () => number): Promise<Connection | undefined> {
    const reconnecting = new Reconnecting(this.endpoint.token.canRenew);
    while (!this.closed.aborted && !this.#refusal) {
      await sleep(nextDelay(), this.closed);
      try {
        if (!this.closed.aborted) return await this.#open();
      } catch (error) {
        if (reconnecting.isHopeless(error, performance.now())) this.#refusal = error;
      }
    }
    return undefined;
  }

  async #keepRenewing(connection: Connection): Promise<void> {
    const { token } = this.endpoint;
    while (!connection.ended.aborted) {
      await token.renewalIsDue(connection.ended);
      const nextDelay = backoff(2 * FIRST_DELAY_MS, LONGEST_DELAY_MS);
      while (!connection.ended.aborted && !(await this.#renew(connection))) {
        await sleep(Math.min(nextDelay(), token.msToRenewal), connection.ended);
      }
    }
  }

  /** If it gives false, the old token stays in use. */
  async #renew(connection: Connection): Promise<boolean> {
    const { token, timeoutMs } = this.endpoint;
    const text = await token.fetch(timeoutMs, connection.ended).catch(() => undefined);
    if (text === undefined) return false;
    try {
      await within(token.msToRenewal, connection.call("tidings/renew", { token: text }), "the renewal");
    } catch (error) {
      if (dataOf(error).reconnect) connection.close();
      // On a slow link the answer waits behind updates, and the next renewal must not wait with it.
      if (!(error instanceof ConnectionLost) || connection.ended.aborted) return false;
    }
    token.use(text);
    return true;
  }
}
