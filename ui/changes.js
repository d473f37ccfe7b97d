// The list of changes, with its filter and its pause.

import { byId, count, element, name, pathOf, update } from "./dom.js";

/** @typedef {{time: string, kind: string, path: string}} Change */

const KEPT = 10_000;
const SHOWN = 200;
const DRAW_DELAY_MS = 100;

const filter = byId("change-filter", HTMLInputElement);
const pause = byId("pause", HTMLButtonElement);
const list = byId("change-list", HTMLElement);
const summary = byId("change-summary", HTMLElement);

/** Oldest first. @type {Change[]} */
let changes = [];
let total = 0;
/** @type {{changes: Change[], total: number} | undefined} */
let paused;
let trouble = "Loading… A large tree is listed first.";
let isDrawDue = false;
/** With one root, paths are shown from there. */
let prefix = "";

function draw() {
  isDrawDue = false;
  const wanted = filter.value.toLowerCase();
  const shown = (paused?.changes ?? changes).map((change) =>
    change.path.startsWith(prefix) ? { ...change, path: change.path.slice(prefix.length) } : change,
  );
  const matching = shown.filter(({ kind, path }) => `${kind} ${path}`.toLowerCase().includes(wanted));
  const rows = matching.slice(-SHOWN).reverse();
  update(
    list,
    rows.map(({ time, kind, path }) =>
      element("li", element("span.muted", time), element(`span.${kind}`, kind), name(path)),
    ),
  );
  const sentences = [
    total ? `${count(total, "change")}.` : "No changes yet. Save a file in a served folder, or publish a value.",
    total && wanted
      ? `${matching.length.toLocaleString("en")} of the last ${shown.length.toLocaleString("en")} match.`
      : "",
    matching.length > SHOWN ? `The newest ${SHOWN} are shown.` : "",
    paused ? `Paused, with ${(total - paused.total).toLocaleString("en")} new.` : "",
  ];
  summary.textContent = trouble || sentences.filter(Boolean).join(" ");
}

function drawSoon() {
  if (!isDrawDue) setTimeout(draw, DRAW_DELAY_MS);
  isDrawDue = true;
}

/** @param {import("./server.js").Page} page */
export function addChanges(page) {
  const time = new Date().toLocaleTimeString("en-GB");
  if (page.reset)
    changes.push({ time, kind: "gap", path: "changes were missed: the server restarted, or this page was cut off" });
  for (const { type, uri } of page.changes) changes.push({ time, kind: type, path: pathOf(uri) });
  for (const resource of page.resources) changes.push({ time, kind: "resource", path: resource });
  total += page.changes.length + page.resources.length;
  changes = changes.slice(-KEPT);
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
pause.addEventListener("click", () => {
  paused = paused ? undefined : { changes: [...changes], total };
  pause.ariaPressed = String(Boolean(paused));
  draw();
});
byId("clear", HTMLButtonElement).addEventListener("click", () => {
  [changes, total] = [[], 0];
  paused &&= { changes: [], total };
  draw();
});
draw();
