// How the result of a command is shown.

import { quote } from "./commands.js";
import { ago, element, name, names } from "./dom.js";

/** @typedef {{command: string[], output: string, stale: boolean, changed: string[]}} Run */

/** @param {import("./server.js").Result} result @param {string} now */
export function resultLabels({ outcome, startedAt, hasPassed, isRunning, isStale, isWatched }, now) {
  const verdict = hasPassed ? "span.good" : "span.bad";
  return [
    element(isRunning || isStale ? "span.muted" : verdict, outcome),
    element(isStale ? "strong.warning" : "span.muted", isStale ? "stale" : "up to date"),
    element("span.muted", `began ${ago(startedAt, now)}${isWatched ? ", runs again on a change" : ""}`),
  ];
}

/** The command, the files that have made its result stale, and its output. @param {Run} run */
export function runDetails({ command, output, stale, changed }) {
  const files = names({ total: changed.length, items: changed }, "span.warning");
  return element(
    "div",
    element("div", name(`$ ${command.map(quote).join(" ")}`)),
    element("div", ...(stale && files ? ["Changed since it began: ", files] : [])),
    output ? element("pre", output.replaceAll("\r\n", "\n")) : "",
  );
}
