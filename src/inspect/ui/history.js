// The history of uncommitted work: each entry, its diff, and the command that restores it.

import { inProject } from "./commands.js";
import { ago, byId, count, element, keyed, name, update } from "./dom.js";
import { causeOf, request } from "./server.js";

/**
 * @typedef {{path: string, type: string, added: number, removed: number, discarded?: boolean,
 *   probablyOwn?: boolean, notKept?: string, diff?: string, noDiff?: string}} ChangedFile
 * @typedef {{id: number, at: string, by?: string, call?: string, files: ChangedFile[], omitted?: number}} Entry
 */

const SHOWN_LINES = 2000;

const list = byId("history-list", HTMLElement);
const summary = byId("history-summary", HTMLElement);
const onlyLost = byId("only-lost", HTMLInputElement);

/** @type {{total: number, items: Entry[]} | undefined} */
let listing;
/** What the status said of the history when it was listed. */
let listedAs = "";
let now = "";
/** The diffs of the entries that have been opened, or why there are none. @type {Map<number, Entry | string>} */
const opened = new Map();

/** @param {ChangedFile} file */
function fileRow({ path, type, added, removed, discarded, probablyOwn, notKept }) {
  return element(
    "div.title",
    element(`span.${type}`, type),
    name(path),
    element("span.muted", `+${added} −${removed}`),
    probablyOwn ? element("span.muted", "work was discarded, probably the agent's own") : "",
    discarded && !probablyOwn ? element("span.bad", "someone's work was discarded") : "",
    notKept ? element("span.warning", `not kept, because ${notKept}`) : "",
  );
}

/** @param {ChangedFile} file */
function diffOf({ path, diff, noDiff }) {
  if (diff === undefined) return element("p", name(path), element("span.muted", ` has no diff: ${noDiff}.`));
  const lines = diff.split(/(?<=\n)/);
  const kinds = { "+": "span.added", "-": "span.deleted", "@": "span.muted" };
  const shown = lines.slice(0, SHOWN_LINES).map((line) => {
    const kind = Object.entries(kinds).find(([mark]) => line.startsWith(mark));
    return element(kind?.[1] ?? "span", line);
  });
  const rest = lines.length > SHOWN_LINES ? `and ${count(lines.length - SHOWN_LINES, "more line")}` : "";
  return element("div", name(path), element("pre", ...shown, rest));
}

/** @param {Entry} entry */
function entryCard({ id, at, by, call, files, omitted }) {
  const isLoss = files.some((file) => file.discarded);
  const canRestore = omitted || files.some((file) => file.type !== "added" && !file.notKept);
  const whole = opened.get(id) ?? "Loading…";
  const diffs = typeof whole === "string" ? [element("p.muted", whole)] : whole.files.map(diffOf);
  const card = element(
    isLoss ? "article.loss" : "article",
    element(
      "div.title",
      element("h3", `${id}`),
      element("span", by ? `by ${by}` : "by no known agent"),
      element("span.muted", ago(at, now)),
      call ? name(call) : "",
    ),
    element("div", ...files.map(fileRow), omitted ? `and ${count(omitted, "more file")}` : ""),
    canRestore ? element("pre.command", inProject(`restore ${id}${isLoss ? " --lost" : ""}`)) : "",
    element("details", element("summary", "Diff"), ...diffs),
  );
  return keyed(`${id}`, card);
}

function draw() {
  if (!listing) return;
  const shown = listing.items.filter((entry) => !onlyLost.checked || entry.files.some((file) => file.discarded));
  update(list, shown.map(entryCard));
  const rest = listing.total > listing.items.length ? ` The newest ${listing.items.length} are here.` : "";
  const advice = rest && element("code", ` ${inProject(onlyLost.checked ? "history --lost" : "history")}`);
  const sentence = listing.total
    ? `${count(listing.total, "entry", "entries")}.`
    : "No uncommitted work has changed yet.";
  update(summary, [element("span", sentence, rest, advice, advice && " lists them all.")]);
}

/** @param {import("./server.js").Status} status */
export async function showHistory(status) {
  now = status.now;
  if (!status.isOfProject) {
    summary.textContent = 'Only a project\'s own server keeps a history. In the project, run "tidings ui -p".';
    return;
  }
  try {
    const state = JSON.stringify(status.history);
    if (state !== listedAs) listing = await (await request("history")).json();
    listedAs = state;
    draw();
  } catch (error) {
    summary.textContent = `The history cannot be read: ${causeOf(error)}.`;
  }
}

/** @param {number} id */
async function open(id) {
  try {
    opened.set(id, await (await request(`history/${id}`)).json());
  } catch (error) {
    opened.set(id, `It cannot be read: ${causeOf(error)}.`);
  }
  draw();
}

// This event does not bubble, so it is taken on its way down.
list.addEventListener(
  "toggle",
  ({ target }) => {
    if (!(target instanceof HTMLDetailsElement)) return;
    const id = Number(target.closest("article")?.dataset.key);
    if (target.open) open(id);
    else opened.delete(id);
  },
  { capture: true },
);
onlyLost.addEventListener("change", draw);
