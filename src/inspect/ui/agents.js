// Who is listening: readers of news, and open sessions.

import { command, inProject } from "./commands.js";
import { ago, byId, card, count, element, keyed, name, names, pathOf, update } from "./dom.js";

/** @typedef {import("./server.js").Status} Status */

/** An agent that was killed never says that it has ended, so after this long it is folded away too. */
const IDLE_MS = 12 * 3600 * 1000;

/** @param {string | null} subject */
function owner(subject) {
  return subject === null ? undefined : name(subject);
}

/** @param {import("./server.js").BlockedCall} blockedCall @param {string | undefined} told @param {string} now */
function blockRow({ at, call, reason, files, omitted, isRepeated }, told, now) {
  const link = element("a", "The history has what it changed.");
  link.setAttribute("href", "#history");
  const outcome = isRepeated ? ["The agent repeated the call, and it went through. ", link] : ["Stopped."];
  const blocked = names({ total: files.length + omitted, items: files }) ?? "";
  const row = element(
    "div",
    blocked,
    element("span.muted", ` ${ago(at, now)}. `),
    element(isRepeated ? "span.bad" : "span.good", ...outcome),
    element("div", call ? name(call) : ""),
    reason && reason !== told ? element("pre", reason) : "",
  );
  return keyed(at, row);
}

/** What it was told is not stored. @param {import("./server.js").Reader} reader @param {Status} status */
function lastTold(reader, { now, started }) {
  if (reader.lastTold) {
    return element("div", element("span.muted", ago(reader.lastTold.at, now)), element("pre", reader.lastTold.text));
  }
  if (reader.started >= started) return "nothing yet";
  return `nothing since the server started, ${ago(started, now)}; what it was told or stopped from before is not kept`;
}

/** @param {import("./server.js").Reader} reader @param {Status} status */
function readerCard(reader, status) {
  const { subject, lastHeard, started, ended, follows, behind, stale, blocked } = reader;
  const { now } = status;
  const lag = behind
    ? element("span.warning", `${count(behind, "change")} behind`)
    : element("span.good", behind === 0 ? "up to date" : "");
  const times = `began ${ago(started, now)}, ${ended ? `ended ${ago(ended, now)}` : `last call ${ago(lastHeard, now)}`}`;
  const blocks = blocked.map((call) => blockRow(call, reader.lastTold?.text, now));
  const shown = card(
    [name(reader.name, "h3"), ended ? "" : lag, element("span.muted", times)],
    [
      ["Token of", owner(subject)],
      ["Follows", names(follows)],
      ["Stale files", ended ? undefined : names(stale, "span.warning")],
      ["Blocked calls", blocks.length ? element("div", ...blocks) : undefined],
      ["Last told", ended && !reader.lastTold ? undefined : lastTold(reader, status)],
    ],
  );
  return keyed(JSON.stringify([subject, reader.name]), shown);
}

/** @param {import("./server.js").Session} session @param {string} now */
function sessionCard({ clientId, protocol, subject, lastHeard, resources, watches, behindBytes }, now) {
  const lag = behindBytes
    ? element("span.warning", `${count(behindBytes, "byte")} behind`)
    : element("span.good", "up to date");
  return card(
    [name(clientId ?? "unnamed", "h3"), lag, element("span.muted", `${protocol}, heard ${ago(lastHeard, now)}`)],
    [
      ["Token of", owner(subject)],
      ["Follows", names(resources)],
      ["Watches", names({ ...watches, items: watches.items.map(pathOf) })],
    ],
  );
}

/** @param {import("./server.js").Sample<unknown>} sample */
function rest({ total, items }) {
  return total > items.length ? `${total - items.length} more, heard from longer ago, are not shown.` : "";
}

/** The newest first, by when they began, so that cards do not jump while someone reads them. @param {Status} status */
function readerGroups(status) {
  const { readers, now } = status;
  if (!readers) return [element("p.muted", "News is busy. They show when it answers.")];
  /** @param {import("./server.js").Reader} reader */
  const isLive = ({ ended, lastHeard }) => !ended && Date.parse(now) - Date.parse(lastHeard) < IDLE_MS;
  const all = readers.items.toSorted((one, other) => other.started.localeCompare(one.started));
  const live = all.filter(isLive).map((reader) => readerCard(reader, status));
  const past = all.filter((reader) => !isLive(reader)).map((reader) => readerCard(reader, status));
  const advice = ["None yet. For the project, run ", element("code", inProject("init")), " and start an agent."];
  const folded = element("summary", `${past.length} ended, or silent for 12 hours`);
  return [
    element("div", ...live),
    element("div", past.length ? element("details", folded, ...past) : ""),
    element("p.muted", ...(readers.total ? [rest(readers)] : advice)),
  ];
}

/** @param {Status} status */
function sessionGroups({ sessions, now }) {
  const byClient = sessions.items.toSorted((one, other) => (one.clientId ?? "").localeCompare(other.clientId ?? ""));
  const cards = byClient.map((session, index) => {
    const shown = sessionCard(session, now);
    // Two tokens may use one id, and two nodes may not use one key.
    const isUnique = session.clientId !== byClient[index - 1]?.clientId;
    return session.clientId !== null && isUnique ? keyed(session.clientId, shown) : shown;
  });
  const advice = ["None is open. WebSocket and MCP clients show here; try ", element("code", command("watch", "-r ."))];
  return [element("div", ...cards), element("p.muted", ...(sessions.total ? [rest(sessions)] : advice))];
}

/** @param {Status} status */
export function showAgents(status) {
  update(byId("agent-list", HTMLElement), [
    element("h2", "Coding agents and other readers of news"),
    element("div", ...readerGroups(status)),
    element("h2", "Sessions"),
    element("div", ...sessionGroups(status)),
  ]);
}
