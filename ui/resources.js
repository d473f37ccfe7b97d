// Each resource, with the start of its value.

import { byId, count, element, name, update } from "./dom.js";
import { indent } from "./json.js";
import { causeOf, request, startOfValue } from "./server.js";

/** @typedef {{name: string, description: string}} Resource */

const SHOWN = 50;
const SHOWN_CHARACTERS = 8192;
/** A value that an app or a reader supplies changes without a word, unless someone subscribes. */
const REREAD_MS = 5000;

const filter = byId("resource-filter", HTMLInputElement);
const list = byId("resource-list", HTMLElement);
const summary = byId("resource-summary", HTMLElement);

/** @type {Resource[]} */
let resources = [];
/** @type {Map<string, {text: string, note: string, readAt: number}>} */
const values = new Map();
/** @type {Set<string>} */
const touched = new Set();
let listedAt = 0;
let isBusy = false;

function matching() {
  const wanted = filter.value.toLowerCase();
  return resources.filter((resource) => resource.name.toLowerCase().includes(wanted));
}

function draw() {
  const found = matching();
  const cards = found.slice(0, SHOWN).map((resource) => {
    const { text, note } = values.get(resource.name) ?? { text: "", note: "Loading…" };
    const title = element(
      "div.title",
      name(resource.name, "h3"),
      element("span.muted", resource.description.slice(0, 500)),
    );
    return element("article", title, ...(text ? [element("pre", text)] : []), element("div.muted", note));
  });
  update(list, cards);
  const sentences = [
    `${count(resources.length, "resource")}.`,
    filter.value ? `${found.length} match.` : "",
    found.length > SHOWN ? `The first ${SHOWN} are shown; the filter finds the others.` : "",
  ];
  summary.textContent = resources.length
    ? sentences.filter(Boolean).join(" ")
    : "No resources yet. Publish one with: tidings publish NAME JSON";
}

/** @param {string} resource */
async function read(resource) {
  try {
    const { text, isCut, bytes } = await startOfValue(resource, SHOWN_CHARACTERS);
    return {
      text: indent(text),
      note: isCut ? `The start of ${count(bytes, "byte")}. "tidings read" prints it all.` : "",
    };
  } catch (error) {
    return { text: "", note: `It cannot be read: ${causeOf(error)}.` };
  }
}

/** Reads what has changed. One value at a time, so that the browser's few connections stay free. */
export async function refreshResources() {
  if (isBusy) return;
  isBusy = true;
  try {
    const changed = new Set(touched);
    touched.clear();
    if (changed.size || Date.now() - listedAt > REREAD_MS) {
      ({ resources } = await (await request("resources")).json());
      listedAt = Date.now();
    }
    const shown = matching()
      .slice(0, SHOWN)
      .map((resource) => resource.name);
    for (const known of values.keys()) if (!shown.includes(known)) values.delete(known);
    draw();
    for (const resource of shown) {
      if (!changed.has(resource) && Date.now() - (values.get(resource)?.readAt ?? 0) < REREAD_MS) continue;
      values.set(resource, { ...(await read(resource)), readAt: Date.now() });
      draw();
    }
  } catch (error) {
    summary.textContent = `The resources cannot be listed: ${causeOf(error)}.`;
  } finally {
    isBusy = false;
  }
}

/** @param {string[]} changed */
export function touchResources(changed) {
  for (const resource of changed) if (values.has(resource) || touched.size === 0) touched.add(resource);
}

filter.addEventListener("input", () => {
  draw();
  refreshResources();
});
