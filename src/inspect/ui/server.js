// The server's routes, and the pass that opens them.

/**
 * @template T
 * @typedef {{total: number, items: T[]}} Sample
 */
/**
 * @typedef {{path: string, state: "idle" | "listing" | "watching" | "missing" | "busy", files: number,
 *   folders: number, watchedFolders: number, polled: {why: string, folders: number, first: string}[],
 *   unreadable: Sample<string>}} Root
 * @typedef {{clientId: string | null, protocol: string, subject: string | null, lastHeard: string,
 *   resources: Sample<string>, watches: Sample<string>, behindBytes: number}} Session
 * @typedef {{at: string, call: string | null, reason: string | null, files: string[], omitted: number,
 *   isRepeated: boolean}} BlockedCall
 * @typedef {{name: string, subject: string | null, lastHeard: string, started: string, ended: string | null,
 *   follows: Sample<string>, behind: number | null, stale: Sample<string>,
 *   lastTold: {at: string, text: string} | null, blocked: BlockedCall[]}} Reader
 * @typedef {{name: string, outcome: string, startedAt: string, hasPassed: boolean, isRunning: boolean,
 *   isStale: boolean, isWatched: boolean}} Result
 * @typedef {{uncommittedFiles: number, bytes: number, maxBytes: number, lastEntry: number | null,
 *   notKept: Sample<{path: string, why: string}>,
 *   unguarded: {count: number, lastAt: string, lastCause: string} | null}} History
 * @typedef {{name: string, path: string, isMain: boolean, branch: string | null, agents: string[],
 *   uncommittedFiles: number | null, conflicts: {with: string, path: string}[], notCompared: string[]}} Worktree
 * @typedef {{version: string, now: string, started: string, isOfProject: boolean, roots: Root[], isHashing: boolean,
 *   troubles: string[], history: History | null, worktrees: Worktree[] | null, results: Result[],
 *   limits: {name: string, used: number, limit: number, isNear: boolean}[],
 *   store: {place: string, isAvailable: boolean, bytes: number},
 *   apps: {name: string, absence: string | null, lastHeard: string | null}[],
 *   sessions: Sample<Session>, readers: Sample<Reader> | null}} Status
 * @typedef {{cursor: string, changes: {uri: string, type: string}[], resources: string[], reset: boolean}} Page
 */

const PASS = "tidings-pass";
const TIMEOUT_MS = 10_000;
/** The server speaks at least every 15 seconds. */
const LONGEST_SILENCE_MS = 40_000;

export class Refusal extends Error {
  /** @param {number} status @param {string} cause */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/** @param {unknown} error */
export function causeOf(error) {
  return error instanceof Refusal ? error.message : "the server does not answer";
}

/** A pass or a token. It stays in this tab. @param {string} secret */
export function signIn(secret) {
  sessionStorage.setItem(PASS, secret);
}

/** @param {string} route @param {RequestInit} options */
export async function request(
  route,
  options = { signal: AbortSignal.timeout(TIMEOUT_MS) },
  secret = sessionStorage.getItem(PASS),
) {
  const response = await fetch(route, { headers: secret ? { authorization: `Bearer ${secret}` } : {}, ...options });
  if (response.ok) return response;
  const { error = response.statusText } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error);
}

/** @param {string} ticket */
export async function redeem(ticket) {
  signIn(await (await request("ui/passes", { method: "POST" }, ticket)).text());
}

/** @param {Response} response */
async function* pieces(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let next = await reader?.read(); next && !next.done; next = await reader?.read()) yield next.value;
  } finally {
    reader?.cancel().catch(() => {});
  }
}

/** @param {string} name @param {number} timeoutMs */
export function requestValue(name, timeoutMs = TIMEOUT_MS) {
  return request(`resources/${encodeURIComponent(name)}`, { signal: AbortSignal.timeout(timeoutMs) });
}

/** Stops the download at `most` characters. @param {Response} response @param {number} most */
export async function startOf(response, most) {
  let text = "";
  for await (const piece of pieces(response)) {
    text += piece;
    if (text.length > most) break;
  }
  return {
    text: text.slice(0, most),
    isCut: text.length > most,
    bytes: Number(response.headers.get("content-length")),
  };
}

/**
 * Until the stream ends. `EventSource` could take the pass only in its URL.
 * @param {string} cursor
 * @param {AbortSignal} stop
 * @returns {AsyncGenerator<Page>}
 */
export async function* pages(cursor, stop) {
  const silence = new AbortController();
  const response = await request(`events?temporary=true&since=${encodeURIComponent(cursor)}`, {
    signal: AbortSignal.any([silence.signal, stop]),
  });
  let unfinished = "";
  let timer = 0;
  for await (const piece of pieces(response)) {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), LONGEST_SILENCE_MS);
    const lines = (unfinished + piece).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice("data: ".length));
  }
}
