// What the filter of the changes means.

/**
 * Plain text is found anywhere in a path. `src/` is a folder at any depth, `./src` is the one at the top,
 * and `*` and `**` are as in a glob.
 * @param {string} typed
 * @returns {(path: string) => boolean}
 */
export function pathFilter(typed) {
  const wanted = typed.trim().toLowerCase();
  const isAtTop = wanted.startsWith("./");
  if (!isAtTop && !wanted.endsWith("/") && !wanted.includes("*")) return (path) => path.toLowerCase().includes(wanted);
  const pattern = wanted
    .replace(/^\.\//, "")
    .replace(/\/(\*\*)?$/, "")
    .replace(/\*\*+\/?|\*|[\\^$.+?()[\]{}|]/g, (mark) => {
      if (mark.startsWith("**")) return mark.endsWith("/") ? "(.*/)?" : ".*";
      return mark === "*" ? "[^/]*" : `\\${mark}`;
    });
  const expression = new RegExp(pattern && `${isAtTop ? "^" : "(^|/)"}${pattern}(/|$)`, "is");
  return (path) => expression.test(path);
}
