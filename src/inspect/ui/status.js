// The roots, worktrees, results, the store, apps and limits, and explanations of a path.

import { ago, byId, card, count, element, keyed, name, names, update, visible } from "./dom.js";
import { resultLabels } from "./results.js";
import { causeOf, request } from "./server.js";

const SHOWN_CONFLICTS = 20;
const STATES = {
  idle: element.bind(null, "span.muted", "nothing watches it yet"),
  listing: element.bind(null, "span.warning", "being listed"),
  watching: element.bind(null, "span.good", "watched"),
  missing: element.bind(null, "span.bad", "gone, and watched again when it is back"),
  busy: element.bind(null, "span.warning", "busy with a scan, or a mount that does not answer"),
};

/** @param {import("./server.js").Root} root */
function rootCard({ path, state, files, folders, watchedFolders, polled, unreadable }) {
  const groups = polled.map((group) =>
    element("div", `${count(group.folders, "folder")}, from `, name(group.first), `: ${group.why}`),
  );
  return card(
    [name(path, "h3"), STATES[state]()],
    [
      ["Covered", folders ? `${count(files, "file")} in ${count(folders, "folder")}` : undefined],
      ["Kernel watches", watchedFolders ? count(watchedFolders, "folder") : undefined],
      ["Polled", groups.length ? element("div", ...groups) : undefined],
      ["Unreadable", names(unreadable, "span.bad")],
    ],
  );
}

/** @param {import("./server.js").History} history */
function historyCard({ uncommittedFiles, bytes, maxBytes, notKept, unguarded }) {
  const files = notKept.items.map(({ path, why }) => element("div", name(path), `, because ${why}`));
  const more = notKept.total > files.length ? `and ${notKept.total - files.length} more` : "";
  return card(
    [
      count(uncommittedFiles, "uncommitted file"),
      element("span.muted", `${bytes.toLocaleString("en")} of ${count(maxBytes, "byte")}`),
    ],
    [
      ["Not kept", notKept.total ? element("div.warning", ...files, more) : undefined],
      [
        "Unguarded",
        unguarded
          ? element("span.warning", `${count(unguarded.count, "call")}, the last because ${unguarded.lastCause}`)
          : undefined,
      ],
    ],
  );
}

/** @param {import("./server.js").Worktree} worktree */
function worktreeCard({ name: title, path, isMain, branch, agents, uncommittedFiles, conflicts, notCompared }) {
  const shown = conflicts
    .slice(0, SHOWN_CONFLICTS)
    .map((conflict) => element("div", name(conflict.path), ", with ", name(conflict.with)));
  const more = conflicts.length > shown.length ? `and ${conflicts.length - shown.length} more` : "";
  const gaps = notCompared.map((gap) => element("div", visible(gap)));
  return keyed(
    path,
    card(
      [name(title, "h3"), element("span.muted", isMain ? "the main checkout" : "")],
      [
        ["Branch", branch === null ? "none" : name(branch)],
        ["Live agents", names({ total: agents.length, items: agents })],
        ["Uncommitted", uncommittedFiles === null ? "unknown" : count(uncommittedFiles, "file")],
        ["Conflicts", shown.length ? element("div.warning", ...shown, more) : undefined],
        ["Not compared", gaps.length ? element("div.muted", ...gaps) : undefined],
      ],
    ),
  );
}

/** @param {import("./server.js").Status["apps"][number]} app @param {string} now */
function appCard(app, now) {
  const state = app.lastHeard
    ? element("span.good", `attached, heard ${ago(app.lastHeard, now)}`)
    : element("span.warning", `waited for: ${app.absence}`);
  return keyed(app.name, card([name(app.name, "h3"), state]));
}

/** @param {import("./server.js").Result} result @param {string} now */
function resultCard(result, now) {
  const link = element("a", result.isStale ? "Its output, and what has changed" : "Its output");
  link.setAttribute("href", "#resources");
  return keyed(result.name, card([name(result.name, "h3"), ...resultLabels(result, now), link]));
}

/** @param {import("./server.js").Status} status */
export function showStatus(status) {
  const { version, now, roots, isHashing, troubles, history, worktrees, results, store, apps, limits } = status;
  const worktreeCards = (worktrees ?? []).map(worktreeCard);
  const resultCards = results.map((result) => resultCard(result, now));
  const appCards = apps.map((app) => appCard(app, now));
  const limitRows = limits.flatMap(({ name: limited, used, limit, isNear }) => [
    element("dt", limited),
    element(
      isNear ? "dd.bad" : "dd",
      `${isNear ? "near: " : ""}${used.toLocaleString("en")} of ${limit.toLocaleString("en")}`,
    ),
  ]);
  const health = store.isAvailable
    ? element("span.muted", count(store.bytes, "byte"))
    : element("span.bad", "unavailable; see the server's log");
  update(byId("status-list", HTMLElement), [
    element("div", ...troubles.map((trouble) => element("p.notice.bad", trouble))),
    element("h2", "Roots"),
    element("div", ...roots.map(rootCard), roots.length ? "" : "This server serves no folder."),
    element("div.muted", isHashing ? "News is reading the files for its first baseline." : ""),
    element("div", ...(history ? [element("h2.later", "History"), historyCard(history)] : [])),
    element("div", ...(worktreeCards.length ? [element("h2.later", "Worktrees"), ...worktreeCards] : [])),
    element("div", ...(results.length ? [element("h2.later", "Results"), ...resultCards] : [])),
    element("h2", "Store"),
    card([store.place, health]),
    element("h2", "Apps"),
    apps.length
      ? element("div", ...appCards)
      : element("p.muted", "None. Attach one with --attach, or let it connect to /apps."),
    element("h2", "Limits"),
    element("article", element("dl.limits", ...limitRows)),
    element("p.muted", `Tidings ${version}`),
  ]);
}

byId("explain", HTMLFormElement).addEventListener("submit", async (event) => {
  event.preventDefault();
  const explanation = byId("explanation", HTMLElement);
  const route = `explain?format=text&path=${encodeURIComponent(byId("explain-path", HTMLInputElement).value)}`;
  explanation.hidden = false;
  explanation.textContent = "Looking…";
  explanation.textContent = visible(await request(route).then((response) => response.text(), causeOf));
});
