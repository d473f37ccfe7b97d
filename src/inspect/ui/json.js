// Indents JSON as text. Parsing would round large numbers, and fail on a value that is cut short.

const TOKEN = /"(?:[^"\\]|\\.)*"?|[[{]\s*[\]}]|[[\]{},:]|[^\s"[\]{},:]+/gs;
const DEEPEST = 20;

/** @param {string} json */
export function indent(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST))}`;
  const spaced = (json.match(TOKEN) ?? []).map((token) => {
    switch (token) {
      case "{":
      case "[":
        depth += 1;
        return token + newLine();
      case "}":
      case "]":
        depth -= 1;
        return newLine() + token;
      case ",":
        return token + newLine();
      case ":":
        return ": ";
      default:
        return token;
    }
  });
  return spaced.join("");
}
