// Watching files. A watch knows each path by a signature, such as a file's etag. After a disconnect it lists the
// folder again and compares, so it needs nothing of the server's memory.

import type { Connection } from "./connection.js";
import { ConnectionLost, Refused } from "./errors.js";
import { type FileEntry, listFolder, type ListOptions, pathOf, uriOf } from "./files.js";
import type { Session } from "./session.js";
import { Notifier, sleep } from "./waiting.js";

export interface WatchOptions extends ListOptions {
  /** For how many seconds the server may gather changes that keep coming into one batch. */
  maxLatency?: number;
}

export interface Change {
  type: "added" | "updated" | "deleted";
  /** A name that is not UTF-8 stays percent-encoded here. */
  path: string;
  uri: string;
  isFolder: boolean;
}

type Entry = Pick<FileEntry, "type" | "size" | "mtime" | "etag">;

interface Reported {
  action: { changes: { items: Pick<Change, "uri" | "type">[] } };
}

/** By URI. Nothing is there where it is undefined. */
type Signatures = Map<string, string | undefined>;

const FOLDER = "folder";
/** The server's codes for a path that is missing, and for one that the token may not see. */
const NOTHING_THERE = [-32008, -32009];
/** With more changes waiting, one listing is cheaper than a question about each. */
const MAX_PENDING = 5000;
const RETRY_DELAY_MS = 250;
/** A listing can see a file that is gone again before the server's watch does, so one that finds any is done again. */
const SECOND_LOOK_MS = 1000;

function signatureOf({ type, etag, size, mtime }: Entry): string | undefined {
  return { directory: FOLDER, file: etag, symlink: `link ${size} ${mtime}` }[type];
}

/** Batches of changes. Applied to `paths` as it was at the start, they give what is on the disk. */
export class Watch implements AsyncIterable<Change[]> {
  #session: Session;
  #path: string;
  #uri: string;
  #options: WatchOptions;
  #known: Signatures = new Map();
  /** What the server last said of each URI since the last batch. */
  #pending = new Map<string, Change["type"]>();
  #listAt = Infinity;
  #armedOn?: Connection;
  #disarm = (): void => {};
  #arrivals = new Notifier();
  #closer = new AbortController();

  private constructor(session: Session, path: string, options: WatchOptions) {
    this.#session = session;
    this.#path = path;
    this.#uri = uriOf(path);
    this.#options = { ...options };
  }

  /** @internal */
  static async open(session: Session, path: string, options: WatchOptions): Promise<Watch> {
    const watch = new Watch(session, path, options);
    try {
      await session.retry(async (connection) => {
        await watch.#arm(connection, false);
        watch.#known = await watch.#list(connection);
      });
    } catch (error) {
      watch.close();
      throw error;
    }
    return watch;
  }

  /** What is there after the last batch, parents first. */
  get paths(): string[] {
    return [...this.#known.keys()].sort().map(pathOf);
  }

  /** Leaving a loop over the watch does this too. */
  close(): void {
    this.#closer.abort();
    this.#disarm();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Change[], void> {
    const closed = this.#closer.signal;
    try {
      for (let connection; (connection = await this.#session.connection(closed));) {
        const batch = await this.#nextBatch(connection).catch(async (error: unknown) => {
          if (!(error instanceof ConnectionLost)) throw error;
          this.#listAt = 0;
          await sleep(RETRY_DELAY_MS, closed);
          return [];
        });
        if (batch.length > 0 && !closed.aborted) yield batch;
      }
    } finally {
      this.close();
    }
  }

  async #nextBatch(connection: Connection): Promise<Change[]> {
    if (connection !== this.#armedOn) {
      this.#listAt = 0;
      await this.#arm(connection, true);
    }
    const reported = [...this.#pending];
    this.#pending.clear();
    if (this.#listAt <= performance.now()) return this.#compare(connection);
    if (reported.length === 0) {
      await this.#arrivals.wait([connection.ended, this.#closer.signal], this.#listAt - performance.now());
    }
    // The signatures are taken before the consumer hears, so none is newer than what it then reads.
    const signed = reported.map(
      async ([uri, type]) => [uri, type === "deleted" ? undefined : await this.#sign(connection, uri)] as const,
    );
    return this.#apply(new Map(await Promise.all(signed)));
  }

  async #arm(connection: Connection, mayBeMissing: boolean): Promise<void> {
    const { recursive = false, include = [], exclude = [], maxLatency } = this.#options;
    this.#disarm();
    const { channel } = await connection.call<{ channel: string }>("createResourceWatch", {
      uri: this.#uri,
      recursive,
      includes: { items: include },
      excludes: { items: exclude },
      _meta: { "tidings/pending": mayBeMissing },
    });
    const stopListening = connection.listen<Reported>(channel, ({ params }) => this.#hear(params));
    this.#disarm = () => {
      stopListening();
      connection.send({ method: "unsubscribe", params: { channel } });
    };
    const delivery = maxLatency === undefined ? {} : { maxLatencyMs: Math.round(maxLatency * 1000) };
    await connection.call("subscribe", { channel, delivery });
    this.#armedOn = connection;
  }

  #hear({ action }: Reported): void {
    for (const { uri, type } of action.changes.items) this.#pending.set(uri, type);
    if (this.#pending.size > MAX_PENDING) {
      this.#pending.clear();
      this.#listAt = 0;
    }
    this.#arrivals.notify();
  }

  async #compare(connection: Connection): Promise<Change[]> {
    this.#listAt = Infinity;
    const listed = await this.#list(connection);
    const differences: Signatures = new Map();
    for (const uri of [...this.#known.keys(), ...listed.keys()]) {
      if (listed.get(uri) !== this.#known.get(uri)) differences.set(uri, listed.get(uri));
    }
    const batch = this.#apply(differences);
    if (batch.some(({ type }) => type !== "updated"))
      this.#listAt = Math.min(this.#listAt, performance.now() + SECOND_LOOK_MS);
    return batch;
  }

  async #sign(connection: Connection, uri: string): Promise<string | undefined> {
    try {
      return signatureOf(await connection.call<Entry>("resourceResolve", { uri, followSymlinks: uri === this.#uri }));
    } catch (error) {
      if (error instanceof Refused && NOTHING_THERE.includes(error.code)) return undefined;
      throw error;
    }
  }

  async #list(connection: Connection): Promise<Signatures> {
    const own = await this.#sign(connection, this.#uri);
    const listed: Signatures = new Map(own ? [[this.#uri, own]] : []);
    if (own !== FOLDER) return listed;
    const entries = await listFolder(connection, this.#path, this.#options).catch((error: unknown) => {
      if (!(error instanceof Refused && error.code === 404)) throw error;
    });
    if (!entries) throw new ConnectionLost("the folder was removed while it was listed");
    for (const entry of entries) listed.set(entry.uri, signatureOf(entry));
    return listed;
  }

  /** Deletions come first, children before parents; then the rest, parents before children. */
  #apply(signatures: Signatures): Change[] {
    const deleted: Change[] = [];
    const others: Change[] = [];
    for (const uri of [...signatures.keys()].sort()) {
      const before = this.#known.get(uri);
      const now = signatures.get(uri);
      if (now) {
        this.#known.set(uri, now);
        others.push({ type: before ? "updated" : "added", path: pathOf(uri), uri, isFolder: now === FOLDER });
      } else if (this.#known.delete(uri)) {
        deleted.push({ type: "deleted", path: pathOf(uri), uri, isFolder: before === FOLDER });
      }
    }
    return [...deleted.reverse(), ...others];
  }
}
