// Files of the history, and their diffs.

import { count, element, name } from "./dom.js";

/**
 * @typedef {{path: string, type: string, added: number, removed: number, discarded?: boolean,
 *   probablyOwn?: boolean, notKept?: string, diff?: string, noDiff?: string}} ChangedFile
 * @typedef {{files: ChangedFile[], omitted?: number}} Diffs
 */

// With these limits, even the diff of a whole repository is drawn at once.
const SHOWN_FILES = 200;
const SHOWN_LINES = 3000;
const LINES_PER_FILE = 1000;

/** @type {Record<string, string>} */
const LINE_KINDS = { "+": "span.added", "-": "span.deleted", "@": "span.muted" };

/** @param {ChangedFile} file */
export function fileRow({ path, type, added, removed, discarded, probablyOwn, notKept }) {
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
function rank({ discarded, probablyOwn }) {
  if (!discarded) return 2;
  return probablyOwn ? 1 : 0;
}

/** The lost files come first. @param {Diffs} diffs @param {string} command What shows the rest. */
export function diffList({ files, omitted = 0 }, command) {
  const nodes = [];
  let room = SHOWN_LINES;
  for (const { path, diff, noDiff } of files.toSorted((one, other) => rank(one) - rank(other))) {
    if (room <= 0 || nodes.length === SHOWN_FILES) break;
    if (diff === undefined) {
      nodes.push(element("p", name(path), element("span.muted", ` has no diff: ${noDiff}.`)));
      continue;
    }
    const lines = diff.split(/(?<=\n)/);
    const shown = lines.slice(0, LINES_PER_FILE).map((line) => element(LINE_KINDS[line.charAt(0)] ?? "span", line));
    const rest = lines.length > shown.length ? `and ${count(lines.length - shown.length, "more line")}` : "";
    nodes.push(element("div.diff", name(path), element("pre", ...shown, rest)));
    room -= shown.length;
  }
  const more = files.length + omitted - nodes.length;
  if (more) nodes.push(element("p.muted", `and ${count(more, "more file")}, which this shows: `, name(command)));
  return nodes.length ? nodes : [element("p.muted", "Together, its changes come to nothing.")];
}
