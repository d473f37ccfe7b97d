// Following a name or a pattern.

import type { Connection } from "./connection.js";
import { ConnectionLost } from "./errors.js";
import { applyPatch, type Json, type Operation } from "./patch.js";
import { backoff } from "./retry.js";
import type { Session } from "./session.js";
import { Notifier, sleep } from "./waiting.js";

export interface Update<Value = Json> {
  name: string;
  /** It is undefined if the resource was removed. */
  value: Value | undefined;
  removed: boolean;
  /** How many values of this name were passed over because the consumer was behind. */
  skipped: number;
}

export type Target = { name: string; follow: true; removals: true } | { pattern: string };

interface Params {
  name?: string;
  value?: Json;
  patch?: Operation[];
  skipped?: number;
}

/** A name's newest value, out of the consumer's reach. A frame is parsed again only if a patch needs it. */
type Present = { frame: string } | { value: Json };

/** A consumer that is further behind gets only the newest value of each name, as the server has it too. */
const MAX_UNREAD_CHARACTERS = 8 * 2 ** 20;
const RETRY_DELAY_MS = 250;
const FIRST_LIST_DELAY_MS = 500;
const LONGEST_LIST_DELAY_MS = 30_000;

function valueOf(present: Present): Json {
  return "value" in present ? present.value : (JSON.parse(present.frame) as { params: { value: Json } }).params.value;
}

/** The updates that the consumer has yet to take. */
class Backlog {
  #items: { update: Update; size: number }[] = [];
  #taken = 0;
  #size = 0;
  #room = MAX_UNREAD_CHARACTERS;

  add(update: Update, size: number): void {
    this.#items.push({ update, size });
    this.#size += size;
    if (this.#size > this.#room) this.#keepNewest();
  }

  take(): Update | undefined {
    const item = this.#items[this.#taken++];
    if (this.#taken >= this.#items.length) {
      this.#items = [];
      this.#taken = this.#size = 0;
      this.#room = MAX_UNREAD_CHARACTERS;
    }
    return item?.update;
  }

  /** What has been taken counts until this runs, since the array holds on to it. */
  #keepNewest(): void {
    this.#items = this.#items.slice(this.#taken);
    this.#taken = 0;
    const sizeOfAll = (): number => this.#items.reduce((sum, { size }) => sum + size, 0);
    if (sizeOfAll() > MAX_UNREAD_CHARACTERS) {
      const newest = new Map<string, { update: Update; size: number }>();
      for (const item of this.#items) {
        const earlier = newest.get(item.update.name);
        item.update.skipped += earlier ? earlier.update.skipped + 1 : 0;
        newest.delete(item.update.name);
        newest.set(item.update.name, item);
      }
      this.#items = [...newest.values()];
    }
    this.#size = sizeOfAll();
    this.#room = this.#size + MAX_UNREAD_CHARACTERS;
  }
}

class Follower {
  backlog = new Backlog();
  arrivals = new Notifier();
  #present = new Map<string, Present>();
  /** The names that were there before a disconnect, and have not been heard of since. */
  #unconfirmed = new Set<string>();

  constructor(readonly target: Target) {}

  async subscribe(connection: Connection, subscriptionId: string): Promise<void> {
    this.#unconfirmed = new Set(this.#present.keys());
    await connection.call("resources/subscribe", { ...this.target, subscriptionId, patches: true });
  }

  /** No update tells of a name that was removed during a disconnect, so this asks the same replica. */
  async findRemovals(connection: Connection, unsubscribed: AbortSignal): Promise<void> {
    const nextDelay = backoff(FIRST_LIST_DELAY_MS, LONGEST_LIST_DELAY_MS);
    while (this.#unconfirmed.size > 0 && !unsubscribed.aborted && !connection.ended.aborted) {
      const listing = connection.call<{ resources: { name: string }[] }>("resources/list", { once: true });
      const answer = await listing.catch(() => undefined);
      if (answer && !unsubscribed.aborted) {
        const listed = new Set(answer.resources.map(({ name }) => name));
        for (const name of this.#unconfirmed) if (!listed.has(name)) this.#remove(name);
        this.arrivals.notify();
      }
      // A name that is listed can still be removed before its first value is sent.
      await sleep(nextDelay(), unsubscribed, connection.ended);
    }
  }

  hear(params: Params, frame: string): void {
    const name = params.name ?? ("name" in this.target ? this.target.name : "");
    const before = this.#present.get(name);
    if (params.value !== undefined) {
      const { value, skipped = 0 } = params;
      const isRepeat =
        before && this.#unconfirmed.delete(name) && JSON.stringify(valueOf(before)) === JSON.stringify(value);
      this.#present.set(name, { frame });
      if (!isRepeat) this.backlog.add({ name, value, removed: false, skipped }, frame.length);
    } else if (params.patch && before) {
      const value = applyPatch(valueOf(before), params.patch);
      const text = JSON.stringify(value);
      this.#present.set(name, { value });
      this.backlog.add({ name, value: JSON.parse(text) as Json, removed: false, skipped: 0 }, text.length);
    } else {
      this.#remove(name);
    }
    this.arrivals.notify();
  }

  #remove(name: string): void {
    this.#unconfirmed.delete(name);
    if (this.#present.delete(name))
      this.backlog.add({ name, value: undefined, removed: true, skipped: 0 }, name.length + 100);
  }
}

/** It ends when `stop` aborts, or the client is closed. */
export async function* follow(session: Session, target: Target, stop = session.closed): AsyncGenerator<Update, void> {
  const follower = new Follower(target);
  for (let connection; (connection = await session.connection(stop));) {
    const subscriptionId = connection.newKey();
    const stopListening = connection.listen<Params>(subscriptionId, ({ params }, frame) =>
      follower.hear(params, frame),
    );
    const unsubscribed = new AbortController();
    try {
      await follower.subscribe(connection, subscriptionId);
      void follower.findRemovals(connection, unsubscribed.signal);
      while (!stop.aborted) {
        const update = follower.backlog.take();
        if (update) yield update;
        else if (connection.ended.aborted) break;
        else await follower.arrivals.wait([connection.ended, stop]);
      }
    } catch (error) {
      if (!(error instanceof ConnectionLost)) throw error;
      await sleep(RETRY_DELAY_MS, connection.ended, stop);
    } finally {
      unsubscribed.abort();
      stopListening();
      connection.send({ method: "resources/unsubscribe", params: { subscriptionId } });
    }
  }
}
