// The history as a timeline of turns, each with its combined diff and the commands that take it back.

import { inProject, quote } from "./commands.js";
import { diffList, fileRow } from "./diffs.js";
import { byId, count, element, keyed, name, update } from "./dom.js";
import { causeOf, request } from "./server.js";

/**
 * @typedef {{id: number, at: string, by?: string, call?: string, restore?: string, undone?: boolean,
 *   files: import("./diffs.js").ChangedFile[], omitted: number}} Entry
 * @typedef {{id: number, at: string, session: string, prompt?: string, hasMovedHead: boolean}} Turn
 * @typedef {{turn?: Turn, entries: Entry[], omitted: number}} Group
 * @typedef {{total: number, groups: Group[], older: number | null, sessions: string[]}} Page
 */

const list = byId("history-list", HTMLElement);
const summary = byId("history-summary", HTMLElement);
const pathFilter = byId("history-path", HTMLInputElement);
const sessionFilter = byId("history-session", HTMLSelectElement);
const onlyLost = byId("only-lost", HTMLInputElement);
const newer = byId("newer-turns", HTMLButtonElement);
const older = byId("older-turns", HTMLButtonElement);

/** @type {Page | undefined} */
let page;
/** Where each page after the first begins, up to the one that is shown. @type {number[]} */
let starts = [];
/** What the status last said of the history. */
let historyState = "";
/** The query and that state, as of the page that is shown. */
let shownAs = "";
let isLoading = false;
/** The diffs that have been opened, or why there are none, by route. @type {Map<string, import("./diffs.js").Diffs | string>} */
const opened = new Map();
let copied = { command: "", note: "" };

/** The local time, with its date unless that is today's. @param {string} time */
function localTime(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return element("span.muted", isToday ? date.toLocaleTimeString("en-GB") : date.toLocaleString("sv-SE"));
}

/** @param {string} label What the command does. @param {string} words */
function commandRow(label, words) {
  const command = inProject(words);
  const note = element("span.good", copied.command === command ? copied.note : "");
  const title = element("div.title", element("span", `${label}:`), note, element("button.copy", "Copy"));
  return keyed(command, element("div.action", title, element("pre.command", command)));
}

/** @param {string} label @param {string} route @param {string} words The command that shows all of it. */
function diffBox(label, route, words) {
  const diffs = opened.get(route) ?? "Loading…";
  const content = typeof diffs === "string" ? [element("p.muted", diffs)] : diffList(diffs, `tidings ${words}`);
  return keyed(route, element("details.diffs", element("summary", label), ...content));
}

/** @param {Entry} entry */
function isLoss(entry) {
  return entry.files.some((file) => file.discarded);
}

/** @param {Entry} entry */
function causeOfEntry({ by, call, restore }, isInTurn = false) {
  if (by) return isInTurn ? name(call ?? by) : name(call ? `${by}: ${call}` : by);
  if (restore) return name(`tidings ${restore}`);
  return call ? element("span", "unknown author, during ", name(call)) : element("span", "outside any agent's call");
}

/** @param {Entry} entry */
function restoreRow(entry) {
  const { id, by, call, restore, files, omitted } = entry;
  const restorable = files.filter((file) => file.type !== "added" && !file.notKept);
  if (entry.undone || (!restorable.length && !omitted)) return "";
  // With a filter the entry may have more files than are shown, and those must stay as they are.
  const paths = pathFilter.value.trim() ? ` -- ${restorable.map((file) => quote(file.path)).join(" ")}` : "";
  if (paths && !restorable.length) return "";
  if (isLoss(entry)) return commandRow("Bring the discarded work back", `restore ${id} --lost${paths}`);
  const what = by || call || restore ? "change" : "save";
  const where = paths ? ` in ${restorable.length === 1 ? "this file" : "these files"} only` : "";
  return commandRow(`Take back this ${what}${where}`, `restore ${id}${paths}`);
}

/** A turn's ordinary entries keep their commands folded away, until a filter looks for a file. @param {Entry} entry */
function entryRow(entry, isInTurn = false) {
  const { id, at, files, omitted } = entry;
  const tools = [diffBox("Diff", `history/${id}`, "history --diff"), restoreRow(entry)];
  const isFolded = isInTurn && !isLoss(entry) && !pathFilter.value.trim();
  const heading = element("div.title", element("strong", `${id}`), localTime(at), causeOfEntry(entry, isInTurn));
  const rows = element("div", ...files.map(fileRow), omitted ? `and ${count(omitted, "more file")}` : "");
  const rest = isFolded ? [element("details", element("summary", "Only this call"), ...tools)] : tools;
  return keyed(`${id}`, element("div.entry", heading, rows, ...rest));
}

/** @param {Group} group */
function entryRows({ turn, entries, omitted }) {
  const rest = omitted ? `and ${count(omitted, "earlier entry", "earlier entries")}; a filter by path finds them` : "";
  return element("div", ...entries.map((entry) => entryRow(entry, Boolean(turn))), element("div.muted", rest));
}

/** @param {Turn} turn @param {Group} group */
function turnContent({ id, at, session, prompt, hasMovedHead }, group) {
  const own = group.entries.filter((entry) => entry.by);
  const isUndone = own.length > 0 && own.every((entry) => entry.undone);
  const path = pathFilter.value.trim();
  const route = `history/turns/${id}${path ? `?${new URLSearchParams({ path })}` : ""}`;
  const title = [element("h3", `turn ${id}`), localTime(at), name(session, "code.updated")];
  return [
    element("div.title", ...title, element("strong", prompt ?? ""), element("span.warning", isUndone ? "undone" : "")),
    entryRows(group),
    diffBox("Combined diff", route, `history --diff --session ${quote(session)}`),
    element("div.muted", hasMovedHead ? "HEAD moved during this turn, and git has to take that back first." : ""),
    isUndone ? commandRow("Apply the turn again", `redo ${id}`) : commandRow("Take back the whole turn", `undo ${id}`),
  ];
}

/** @param {Group} group */
function savesContent(group) {
  const { entries, omitted } = group;
  const paths = [...new Set(entries.flatMap((entry) => entry.files.map((file) => file.path)))];
  const named = paths.slice(0, 4).join(", ") + (paths.length > 4 || omitted ? " and more" : "");
  const saves = ` ${count(entries.length + omitted, "save")} outside any agent's call: `;
  const heading = element("summary", localTime(entries[0]?.at ?? ""), saves, name(named));
  return [element("details", heading, entryRows(group))];
}

/** @param {Group} group */
function groupCard(group) {
  const { turn, entries } = group;
  let content = [entryRows(group)];
  if (turn) content = turnContent(turn, group);
  else if (entries.length > 1) content = savesContent(group);
  const key = turn ? `turn ${turn.id}` : `entry ${entries.at(-1)?.id}`;
  return keyed(key, element(entries.some(isLoss) ? "article.loss" : "article", ...content));
}

function draw() {
  if (!page) return;
  update(list, page.groups.map(groupCard));
  const known = [...sessionFilter.options].map((option) => option.value);
  for (const session of page.sessions.toReversed().filter((one) => !known.includes(one))) {
    const option = element("option", session);
    option.setAttribute("value", session);
    sessionFilter.options[0]?.after(option);
  }
  newer.hidden = !starts.length;
  older.hidden = page.older === null;
  const entries = count(page.total, "entry", "entries");
  if (pathFilter.value.trim() || sessionFilter.value || onlyLost.checked) summary.textContent = `${entries} found.`;
  else summary.textContent = page.total ? `${entries}.` : "No uncommitted work has changed yet.";
}

function query() {
  const parameters = new URLSearchParams();
  if (pathFilter.value.trim()) parameters.set("path", pathFilter.value.trim());
  if (sessionFilter.value) parameters.set("session", sessionFilter.value);
  if (onlyLost.checked) parameters.set("lost", "true");
  if (starts.length) parameters.set("before", `${starts.at(-1)}`);
  return `${parameters}`;
}

/** Asks until the page is that of the filters as they are now, one request at a time. */
async function load() {
  if (isLoading) return;
  isLoading = true;
  try {
    for (let wanted; (wanted = query() + historyState) !== shownAs; shownAs = wanted) {
      page = await (await request(`history/turns?${query()}`)).json();
    }
    draw();
    // A turn that goes on has a new combined diff.
    for (const route of opened.keys()) if (route.startsWith("history/turns/")) open(route);
  } catch (error) {
    summary.textContent = `The history cannot be read: ${causeOf(error)}.`;
    shownAs = "";
  } finally {
    isLoading = false;
  }
}

/** @param {import("./server.js").Status} status */
export async function showHistory(status) {
  if (!status.isOfProject) {
    summary.textContent = 'Only a project\'s own server keeps a history. In the project, run "tidings ui -p".';
    return;
  }
  historyState = JSON.stringify(status.history);
  if (query() + historyState !== shownAs) await load();
}

/** @param {string} route */
async function open(route) {
  try {
    opened.set(route, await (await request(route)).json());
  } catch (error) {
    opened.set(route, `It cannot be read: ${causeOf(error)}.`);
  }
  draw();
}

/** @param {string} command */
async function copy(command) {
  try {
    await navigator.clipboard.writeText(command);
    copied = { command, note: "Copied." };
  } catch {
    copied = { command, note: "The browser does not allow copying. Click the command to select it." };
  }
  draw();
}

/** @param {number[]} newStarts */
function turnTo(newStarts) {
  starts = newStarts;
  opened.clear();
  for (const box of list.querySelectorAll("details")) box.open = false;
  scrollTo(0, 0);
  if (historyState) load();
}

// This event does not bubble, so it is taken on its way down.
list.addEventListener(
  "toggle",
  ({ target }) => {
    if (!(target instanceof HTMLDetailsElement) || !target.dataset.key) return;
    if (target.open) open(target.dataset.key);
    else opened.delete(target.dataset.key);
  },
  { capture: true },
);
list.addEventListener("click", ({ target }) => {
  const row = target instanceof HTMLButtonElement ? target.closest(".action") : null;
  if (row instanceof HTMLElement && row.dataset.key) copy(row.dataset.key);
});
for (const filter of [pathFilter, sessionFilter, onlyLost]) filter.addEventListener("input", () => turnTo([]));
newer.addEventListener("click", () => turnTo(starts.slice(0, -1)));
older.addEventListener("click", () => page?.older && turnTo([...starts, page.older]));
