// Who is listening: readers of news, and open sessions.

import { ago, byId, card, count, element, name, names, pathOf, update } from "./dom.js";

/** @typedef {import("./server.js").Status} Status */

/** @param {string | null} subject */
function owner(subject) {
  return subject === null ? undefined : name(subject);
}

/** @param {import("./server.js").Reader} reader @param {string} now */
function readerCard({ name: reader, subject, lastHeard, follows, behind, stale, lastTold, blocked }, now) {
  const lag = behind
    ? element("span.warning", `${count(behind, "change")} behind`)
    : element("span.good", behind === 0 ? "up to date" : "");
  const blocks = blocked.map(({ at, files, omitted }) =>
    element(
      "div",
      names({ total: files.length + omitted, items: files }, "span.bad") ?? "",
      element("span.muted", ` ${ago(at, now)}`),
    ),
  );
  return card(
    [name(reader, "h3"), lag, element("span.muted", `heard ${ago(lastHeard, now)}`)],
    [
      ["Token of", owner(subject)],
      ["Follows", names(follows)],
      ["Stale files", names(stale, "span.warning")],
      ["Blocked writes", blocks.length ? element("div", ...blocks) : undefined],
      [
        "Last told",
        lastTold
          ? element("div", element("span.muted", ago(lastTold.at, now)), element("pre", lastTold.text))
          : "nothing yet",
      ],
    ],
  );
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

/** @param {string} title @param {number} total @param {HTMLElement[]} cards @param {string} advice */
function group(title, total, cards, advice) {
  const rest = total > cards.length ? `${total - cards.length} more, heard from longer ago, are not shown.` : "";
  return [element("h2", title), element("div", ...cards), element("p.muted", total ? rest : advice)];
}

/** By name, so that cards do not jump while someone reads them. @param {Status} status */
export function showAgents({ readers, sessions, now }) {
  const byName = readers?.items.toSorted((one, other) => one.name.localeCompare(other.name)) ?? [];
  const byClient = sessions.items.toSorted((one, other) => (one.clientId ?? "").localeCompare(other.clientId ?? ""));
  update(byId("agent-list", HTMLElement), [
    ...group(
      "Coding agents and other readers of news",
      readers?.total ?? 0,
      byName.map((reader) => readerCard(reader, now)),
      readers
        ? 'None yet. Run "tidings init" in the project, and start an agent.'
        : "News is busy. They show when it answers.",
    ),
    ...group(
      "Sessions",
      sessions.total,
      byClient.map((session) => sessionCard(session, now)),
      'None is open. WebSocket and MCP clients show here; try "tidings watch".',
    ),
  ]);
}
