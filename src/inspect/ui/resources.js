// Each resource, with the start of its value.

import { command, quote } from "./commands.js";
import { ago, byId, count, element, keyed, name, update } from "./dom.js";
import { indent } from "./json.js";
import { causeOf, Refusal, request, requestValue, startOf } from "./server.js";

/** @typedef {{name: string, description: string}} Resource */

const PAGE = 50;
const SHOWN_CHARACTERS = 8192;
/** A value that an app or a reader supplies changes without a word, unless someone subscribes. */
const REREAD_MS = 5000;
/** A value that takes longer is read apart from the others, so that only it is late. */
const QUICK_MS = 500;

const filter = byId("resource-filter", HTMLInputElement);
const list = byId("resource-list", HTMLElement);
const summary = byId("resource-summary", HTMLElement);
const more = byId("more-resources", HTMLButtonElement);

/** @type {Resource[]} */
let resources = [];
/** @type {Pick<import("./server.js").Status, "results" | "now">} */
let status = { results: [], now: "" };
/** @type {Map<string, {text: string, note: string, readAt: number}>} */
const values = new Map();
/** Their values have changed since they were read. @type {Set<string>} */
const touched = new Set();
/** @type {Set<string>} */
const slow = new Set();
let limit = PAGE;
let listedAt = 0;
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

/** @param {import("./server.js").Result} result */
function resultLabels({ outcome, startedAt, hasPassed, isRunning, isStale, isWatched }) {
  const verdict = hasPassed ? "span.good" : "span.bad";
  return [
    element(isRunning || isStale ? "span.muted" : verdict, outcome),
    element(isStale ? "strong.warning" : "span.muted", isStale ? "stale" : "up to date"),
    element("span.muted", `began ${ago(startedAt, status.now)}${isWatched ? ", runs again on a change" : ""}`),
  ];
}

/** @param {Resource} resource */
function resourceCard(resource) {
  const { text, note } = values.get(resource.name) ?? { text: "", note: "Loading…" };
  const result = status.results.find((known) => known.name === resource.name);
  const labels = result ? resultLabels(result) : [element("span.muted", resource.description.slice(0, 500))];
  const card = element(
    "article",
    element("div.title", name(resource.name, "h3"), ...labels, keyed("copy", element("button.copy", "Copy"))),
    text ? element("pre", text) : "",
    element("div.muted", copied.resource === resource.name ? copied.note : note),
  );
  return keyed(resource.name, card);
}

function draw() {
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

/** @param {string} resource */
async function read(resource) {
  const isQuick = !slow.has(resource);
  const began = Date.now();
  touched.delete(resource);
  try {
    const response = await requestValue(resource, isQuick ? QUICK_MS : undefined);
    const { text, isCut, bytes } = await startOf(response, SHOWN_CHARACTERS);
    const note = isCut ? `The start of ${count(bytes, "byte")}. Copy takes it all.` : "";
    values.set(resource, { text: indent(text), note, readAt: Date.now() });
    if (Date.now() - began < QUICK_MS) slow.delete(resource);
  } catch (error) {
    const isLate = !(error instanceof Refusal);
    if (isLate) slow.add(resource);
    const note = isLate ? "Its value is slow to come." : `It cannot be read: ${causeOf(error)}.`;
    const text = isLate ? (values.get(resource)?.text ?? "") : "";
    values.set(resource, { text, note, readAt: isLate && isQuick ? 0 : Date.now() });
  }
  draw();
}

/** The shown resource that most needs reading, of the slow ones or of the others. @param {boolean} isSlow */
function nextToRead(isSlow, since = Date.now()) {
  const shown = matching()
    .slice(0, limit)
    .map((resource) => resource.name);
  /** @param {string} resource */
  const readAt = (resource) => values.get(resource)?.readAt ?? 0;
  const eligible = shown.filter((resource) => slow.has(resource) === isSlow && readAt(resource) < since);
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

/** Reads what has changed. One value at a time, so that the browser's few connections stay free. */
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
    // A round is short, so that a value which changes during it does not wait behind slow ones.
    const began = Date.now();
    for (let next; Date.now() - began < QUICK_MS && (next = nextToRead(false, began)) !== undefined;) await read(next);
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
