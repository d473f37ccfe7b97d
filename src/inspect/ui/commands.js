// Commands for this very server, which work as pasted into any terminal.

const PLACE = "tidings-place";

/** @typedef {{project: string | null}} Place */

/** One word for a POSIX shell. @param {string} text */
export function quote(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

/** It is kept, since a command is needed most when the server is gone. @param {import("./server.js").Status} status */
export function notePlace({ roots }) {
  sessionStorage.setItem(PLACE, JSON.stringify({ project: (isOfProject() && roots[0]?.path) || null }));
}

/** The folder of the project whose own server this is, if it is known to be one. */
export function project() {
  /** @type {Place} */
  const place = JSON.parse(sessionStorage.getItem(PLACE) ?? `{"project": null}`);
  return place.project;
}

/** The page itself says so, since a link that has been used opens nothing else. */
export function isOfProject() {
  return "ofProject" in document.body.dataset;
}

/** A command that works on the project of the current folder. @param {string} words */
export function inProject(words) {
  const folder = project();
  return `${folder ? `cd ${quote(folder)} && ` : ""}tidings ${words}`;
}

/** A command that asks the server. @param {string} subcommand @param {string} [rest] */
export function command(subcommand, rest = "") {
  const url = new URL(".", location.href).href.replace(/\/$/, "");
  return inProject(`${subcommand} ${isOfProject() ? "-p" : `--url ${quote(url)}`} ${rest}`.trim());
}
