// The list of changes, with its filter and its pause.

import { byId, count, element, keyed, name, pathOf, update } from "./dom.js";
import { pathFilter } from "./filter.js";
import { request } from "./server.js";

/**
 * `unheard` says why agents are not told of it. It is null if they are, and missing until the server has said.
 * @typedef {{number: number, time: string, kind: string, path: string, unheard?: string | null}} Change
 */

const KEPT = 10_000;
const SHOWN = 200;
const DRAW_DELAY_MS = 100;
/** Proxies refuse a URL of over 8 KiB. */
const QUERY_CHARACTERS = 6000;
const PATHS_PER_QUERY = 100;

const filter = byId("change-filter", HTMLInputElement);
const pause = byId("pause", HTMLButtonElement);
const list = byId("change-list", HTMLElement);
const summary = byId("change-summary", HTMLElement);
const missed = byId("missed", HTMLElement);

/** Oldest first. @type {Change[]} */
let changes = [];
let total = 0;
let lastNumber = 0;
/** @type {{changes: Change[], total: number} | undefined} */
let paused;
let trouble = "Loading… A large tree is listed first.";
let isDrawDue = false;
let isAsking = false;
/** With one root, paths are shown from there. */
let prefix = "";

/** @param {Change} change */
function shownPath({ path }) {
  return path.startsWith(prefix) ? path.slice(prefix.length) : path;
}

/** @param {Change[]} all */
function matching(all) {
  const passes = pathFilter(filter.value);
  return all.filter((change) => passes(shownPath(change)));
}

/** @param {Change} change */
function row(change) {
  const { number, time, kind, unheard } = change;
  const note = unheard ? element("span.muted", ` Agents are not told: ${unheard.replaceAll(prefix, "")}`) : "";
  const cells = [
    element("span.muted", time),
    element(`span.${kind}`, kind),
    element("span", name(shownPath(change)), note),
  ];
  return keyed(`${number}`, element("li", ...cells));
}

function draw() {
  isDrawDue = false;
  const found = matching(paused?.changes ?? changes);
  const rows = found.slice(-SHOWN).reverse();
  update(list, rows.map(row));
  const dropped = paused ? paused.total - paused.changes.length : total - changes.length;
  const sentences = [
    total ? `${count(total, "change")}.` : "No changes yet. Save a file in a served folder, or publish a value.",
    total && filter.value ? `${found.length.toLocaleString("en")} of those that are kept match.` : "",
    dropped > 0 ? `The oldest ${dropped.toLocaleString("en")} have been dropped.` : "",
    found.length > SHOWN ? `The newest ${SHOWN} are shown.` : "",
    paused ? `Paused, with ${(total - paused.total).toLocaleString("en")} new.` : "",
  ];
  summary.textContent = trouble || sentences.filter(Boolean).join(" ");
  askWhoHears(rows.filter((change) => change.unheard === undefined));
}

function drawSoon() {
  if (!isDrawDue) setTimeout(draw, DRAW_DELAY_MS);
  isDrawDue = true;
}

/** Asks about as many as fit in one request. The next drawing asks about the rest. @param {Change[]} unknown */
async function askWhoHears(unknown) {
  if (isAsking || !unknown.length) return;
  const query = new URLSearchParams();
  const asked = [];
  for (const change of unknown.slice(0, PATHS_PER_QUERY)) {
    asked.push(change);
    query.append("path", change.path);
    if (query.toString().length > QUERY_CHARACTERS) break;
  }
  isAsking = true;
  /** @type {(string | null)[]} */
  const reasons = await request(`explain/news?${query}`)
    .then((response) => response.json())
    .catch(() => []);
  asked.forEach((change, index) => (change.unheard = reasons[index] ?? null));
  isAsking = false;
  drawSoon();
}

/** @param {import("./server.js").Page} page */
export function addChanges(page) {
  const time = new Date().toLocaleTimeString("en-GB");
  if (page.reset) {
    missed.textContent = `Before ${time} changes were missed: the server restarted, or this tab was hidden or cut off.`;
    missed.hidden = false;
  }
  for (const { type, uri } of page.changes) changes.push({ number: ++lastNumber, time, kind: type, path: pathOf(uri) });
  for (const path of page.resources)
    changes.push({ number: ++lastNumber, time, kind: "resource", path, unheard: null });
  total += page.changes.length + page.resources.length;
  if (changes.length > KEPT) {
    // What the filter shows is not pushed out by what it hides.
    const shown = new Set(matching(changes).slice(-SHOWN));
    changes = changes.filter((change, index) => index >= changes.length - KEPT || shown.has(change));
  }
  trouble = "";
  drawSoon();
}

/** @param {string} cause */
export function showChangesTrouble(cause) {
  trouble = `Changes are not arriving: ${cause}.`;
  drawSoon();
}

/** @param {import("./server.js").Root[]} roots */
export function setRoots([first, second]) {
  const before = prefix;
  prefix = first && !second ? `${first.path}/` : "";
  if (prefix !== before) drawSoon();
}

filter.addEventListener("input", draw);
// A row that stayed because it was selected goes when it no longer is.
document.addEventListener("selectionchange", drawSoon);
pause.addEventListener("click", () => {
  paused = paused ? undefined : { changes: [...changes], total };
  pause.textContent = paused ? "Resume" : "Pause";
  pause.className = paused ? "warning" : "";
  draw();
});
byId("clear", HTMLButtonElement).addEventListener("click", () => {
  changes = [];
  total = 0;
  paused &&= { changes: [], total };
  missed.hidden = true;
  draw();
});
draw();
