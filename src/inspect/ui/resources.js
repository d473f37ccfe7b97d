// Each resource, with the start of its value.

import { command, quote } from "./commands.js";
import { byId, count, element, keyed, name, update } from "./dom.js";
import { indent } from "./json.js";
import { resultLabels, runDetails } from "./results.js";
import { causeOf, Refusal, request, requestValue, startOf } from "./server.js";

/** @typedef {{name: string, description: string}} Resource */

const PAGE = 50;
const DRAW_DELAY_MS = 100;
const SHOWN_CHARACTERS = 8192;
/** A value that an app or a reader supplies changes without a word, unless someone subscribes. */
const REREAD_MS = 5000;
/** A value that takes longer is read apart from the others, so that only it is late. */
const QUICK_MS = 500;
/** Of a browser's six connections, the stream takes one, the status one, and the slow values one. */
const READERS = 3;
/** A result is read whole. Its output and its list of files have limits. */
const RESULT_CHARACTERS = 2 ** 20;

const filter = byId("resource-filter", HTMLInputElement);
const list = byId("resource-list", HTMLElement);
const summary = byId("resource-summary", HTMLElement);
const more = byId("more-resources", HTMLButtonElement);

/** @type {Resource[]} */
let resources = [];
/** @type {Pick<import("./server.js").Status, "results" | "now">} */
let status = { results: [], now: "" };
/** @type {Map<string, {text: string, run?: import("./results.js").Run, note: string, readAt: number}>} */
const values = new Map();
/** Their values have changed since they were read. @type {Set<string>} */
const touched = new Set();
/** @type {Set<string>} */
const slow = new Set();
/** @type {Set<string>} */
const reading = new Set();
let limit = PAGE;
let listedAt = 0;
let isDrawDue = false;
let isBusy = false;
let isBusyWithSlow = false;
let copied = { resource: "", note: "" };

/** An exact match comes first, and then the results. */
function matching() {
  const wanted = filter.value.toLowerCase();
  const results = new Set(status.results.map((result) => result.name));
  /** @param {Resource} resource */
  const rank = (resource) => (resource.name.toLowerCase() === wanted ? 0 : results.has(resource.name) ? 1 : 2);
  const found = resources.filter((resource) => resource.name.toLowerCase().includes(wanted));
  return found.toSorted((one, other) => rank(one) - rank(other));
}

/** @param {Resource} resource */
function resourceCard(resource) {
  const { text, run, note } = values.get(resource.name) ?? { text: "", note: "Loading…" };
  const result = status.results.find((known) => known.name === resource.name);
  const labels = result
    ? resultLabels(result, status.now)
    : [element("span.muted", resource.description.slice(0, 500))];
  const card = element(
    "article",
    element("div.title", name(resource.name, "h3"), ...labels, keyed("copy", element("button.copy", "Copy"))),
    run ? runDetails(run) : text && element("pre", text),
    element("div.muted", copied.resource === resource.name ? copied.note : note),
  );
  return keyed(resource.name, card);
}

function draw() {
  isDrawDue = false;
  const found = matching();
  update(list, found.slice(0, limit).map(resourceCard));
  more.hidden = found.length <= limit;
  const sentences = [
    `${count(resources.length, "resource")}.`,
    filter.value ? `${found.length} match.` : "",
    found.length > limit ? `The first ${limit} are shown.` : "",
  ];
  const advice = ["No resources yet. Publish one with: ", element("code", command("publish", "build true"))];
  update(summary, [element("span", ...(resources.length ? [sentences.filter(Boolean).join(" ")] : advice))]);
}

/** Drawing after each value would take longer than reading it. */
function drawSoon() {
  if (!isDrawDue) setTimeout(draw, DRAW_DELAY_MS);
  isDrawDue = true;
}

/** @param {string} resource */
async function read(resource) {
  const isQuick = !slow.has(resource);
  const began = Date.now();
  const isResult = status.results.some((result) => result.name === resource);
  touched.delete(resource);
  reading.add(resource);
  try {
    const response = await requestValue(resource, isQuick ? QUICK_MS : undefined);
    const { text, isCut, bytes } = await startOf(response, isResult ? RESULT_CHARACTERS : SHOWN_CHARACTERS);
    const note = isCut ? `The start of ${count(bytes, "byte")}. Copy takes it all.` : "";
    // A publisher can have put any value under a result's name since the status was read.
    const run = isResult && !isCut ? JSON.parse(text) : undefined;
    const isRun = Array.isArray(run?.command) && Array.isArray(run?.changed) && typeof run?.output === "string";
    values.set(resource, {
      text: indent(text.slice(0, SHOWN_CHARACTERS)),
      run: isRun ? run : undefined,
      note,
      readAt: Date.now(),
    });
    if (Date.now() - began < QUICK_MS) slow.delete(resource);
  } catch (error) {
    const isLate = !(error instanceof Refusal);
    if (isLate) slow.add(resource);
    const note = isLate ? "Its value is slow to come." : `It cannot be read: ${causeOf(error)}.`;
    const text = isLate ? (values.get(resource)?.text ?? "") : "";
    values.set(resource, { text, note, readAt: isLate && isQuick ? 0 : Date.now() });
  }
  reading.delete(resource);
  drawSoon();
}

/** The shown resource that most needs reading, of the slow ones or of the others. @param {boolean} isSlow */
function nextToRead(isSlow, since = Date.now()) {
  const shown = matching()
    .slice(0, limit)
    .map((resource) => resource.name);
  /** @param {string} resource */
  const readAt = (resource) => values.get(resource)?.readAt ?? 0;
  const waiting = shown.filter((resource) => slow.has(resource) === isSlow && !reading.has(resource));
  const eligible = waiting.filter((resource) => readAt(resource) < since);
  const oldest = eligible.toSorted((one, other) => readAt(one) - readAt(other))[0];
  const isOld = oldest !== undefined && since - readAt(oldest) > REREAD_MS;
  return eligible.find((resource) => touched.has(resource)) ?? (isOld ? oldest : undefined);
}

async function readSlow() {
  const resource = nextToRead(true);
  if (isBusyWithSlow || resource === undefined) return;
  isBusyWithSlow = true;
  await read(resource);
  isBusyWithSlow = false;
}

/** Reads each quick value that needs it, once. @param {number} began */
async function readQuick(began) {
  for (let next; (next = nextToRead(false, began)) !== undefined;) await read(next);
}

/** Reads what has changed. A few values at a time, so that the browser's other connections stay free. */
async function refresh() {
  readSlow();
  if (isBusy) return;
  isBusy = true;
  try {
    if (Date.now() - listedAt > REREAD_MS) {
      listedAt = Date.now();
      ({ resources } = await (await request("resources")).json());
    }
    const shown = new Set(
      matching()
        .slice(0, limit)
        .map((resource) => resource.name),
    );
    for (const known of values.keys()) if (!shown.has(known)) values.delete(known);
    draw();
    const began = Date.now();
    await Promise.all(Array.from({ length: READERS }, () => readQuick(began)));
  } catch (error) {
    summary.textContent = `The resources cannot be listed: ${causeOf(error)}.`;
  } finally {
    isBusy = false;
  }
}

/** @param {import("./server.js").Status} latest */
export function showResources(latest) {
  status = latest;
  draw();
  refresh();
}

/** @param {string[]} changed */
export function touchResources(changed) {
  for (const resource of changed) if (values.has(resource)) touched.add(resource);
  if (changed.length) listedAt = 0;
}

/** @param {string} resource */
async function copy(resource) {
  try {
    await navigator.clipboard.writeText(await (await requestValue(resource)).text());
    copied = { resource, note: "Copied." };
  } catch {
    copied = { resource, note: `It could not be copied. This prints it: ${command("read", `-- ${quote(resource)}`)}` };
  }
  draw();
}

list.addEventListener("click", ({ target }) => {
  const resource = target instanceof HTMLButtonElement ? target.closest("article")?.dataset.key : undefined;
  if (resource !== undefined) copy(resource);
});
list.addEventListener("focusout", () => (copied = { resource: "", note: "" }));
more.addEventListener("click", () => {
  limit += PAGE;
  draw();
  refresh();
});
filter.addEventListener("input", () => {
  limit = PAGE;
  draw();
  refresh();
});
