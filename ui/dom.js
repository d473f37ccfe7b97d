// Building and updating the page. Whatever comes from the server only ever becomes a text node.

/** @typedef {Node | string} Child */

// They could hide text, or make a name read as another.
const INVISIBLE = /(?![\n\t])[\p{Cc}\u2028-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {string} tag With its classes, as in `span.muted`.
 * @param {...Child} children
 */
export function element(tag, ...children) {
  const [name = "", ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  node.append(...children.map((child) => (typeof child === "string" ? visible(child) : child)));
  if (name === "pre") node.tabIndex = 0;
  return node;
}

/** A path or an id, on one line. @param {string} text */
export function name(text, tag = "code") {
  return element(tag, text.replaceAll("\n", "\\n"));
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * Changes only what differs, so that focus, selection and scrolling survive an update.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(node.cloneNode())) update(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  present.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * A heading, and the rows that have something to say.
 * @param {Child[]} title
 * @param {[string, Child | undefined][]} rows
 */
export function card(title, rows = []) {
  const filled = rows.flatMap(([label, value]) => (value ? [element("dt", label), element("dd", value)] : []));
  return element("article", element("div.title", ...title), element("dl", ...filled));
}

/** @param {{total: number, items: string[]}} sample */
export function names({ total, items }, tag = "span") {
  const more = total > items.length ? [` and ${(total - items.length).toLocaleString("en")} more`] : [];
  return total ? element(tag, ...items.flatMap((item) => [", ", name(item)]).slice(1), ...more) : undefined;
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** By the server's clock. @param {string} then @param {string} now */
export function ago(then, now) {
  const seconds = Math.floor((Date.parse(now) - Date.parse(then)) / 1000);
  if (seconds < 5) return "just now";
  if (seconds < 120) return `${seconds - (seconds % 5)} s ago`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min ago` : `${Math.floor(seconds / 3600)} h ago`;
}

/** The path of a `file:` URI. One that is not UTF-8 stays encoded. @param {string} uri */
export function pathOf(uri) {
  const encoded = uri.replace(/^file:\/\//, "");
  try {
    return decodeURIComponent(encoded);
  } catch {
    return encoded;
  }
}
