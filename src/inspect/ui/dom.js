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
  node.className = classes.join(" ");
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

/** Marks a node as the same one in each update, wherever it then stands. @param {string} key @param {HTMLElement} node */
export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/** A node without a key is known by its place among those that have none. @param {Node[]} nodes */
function byKey(nodes) {
  let place = 0;
  return new Map(nodes.map((node) => [(node instanceof HTMLElement ? node.dataset.key : undefined) ?? place++, node]));
}

/** @param {Node} node */
function isSelected(node) {
  const selection = getSelection();
  return Boolean(selection && !selection.isCollapsed && selection.containsNode(node, true));
}

/** The node to keep: the old one, brought up to date, unless it is of another kind. @param {Node} old @param {Node} now */
function merge(old, now) {
  if (old.isEqualNode(now)) return old;
  if (!(old instanceof Element && now instanceof Element && old.tagName === now.tagName)) {
    return isSelected(old) ? old : now;
  }
  if (old.className !== now.className) old.className = now.className;
  update(old, [...now.childNodes]);
  return old;
}

/**
 * Changes only what differs, so that focus and scrolling survive an update. Selected text stays as it is.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const present = byKey([...parent.childNodes]);
  /** @type {Set<Node>} */
  const kept = new Set();
  for (const [key, node] of byKey(wanted)) {
    const old = present.get(key);
    kept.add(old ? merge(old, node) : node);
  }
  for (const old of present.values()) if (!kept.has(old) && !isSelected(old)) parent.removeChild(old);
  let next = parent.firstChild;
  for (const node of kept) {
    while (next && !kept.has(next)) next = next.nextSibling;
    // Moving a node would take its selection and its focus.
    const mustStay = node.parentNode === parent && (isSelected(node) || node.contains(document.activeElement));
    if (node === next) next = next.nextSibling;
    else if (mustStay) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * A heading, and the rows that have something to say.
 * @param {Child[]} title
 * @param {[string, Child | undefined][]} rows
 */
export function card(title, rows = []) {
  const filled = rows.flatMap(([label, value]) =>
    value ? [keyed(`${label}:`, element("dt", label)), keyed(label, element("dd", value))] : [],
  );
  return element("article", element("div.title", ...title), element("dl", ...filled));
}

/** @param {{total: number, items: string[]}} sample */
export function names({ total, items }, tag = "span") {
  const more = total > items.length ? [` and ${(total - items.length).toLocaleString("en")} more`] : [];
  return total ? element(tag, ...items.flatMap((item) => [", ", name(item)]).slice(1), ...more) : undefined;
}

/** @param {number} number @param {string} noun */
export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

/** By the server's clock. @param {string} then @param {string} now */
export function ago(then, now) {
  const seconds = Math.floor((Date.parse(now) - Date.parse(then)) / 1000);
  if (seconds < 5) return "just now";
  if (seconds < 120) return `${seconds - (seconds % 5)} s ago`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h ago` : `${Math.floor(seconds / 86_400)} days ago`;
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
