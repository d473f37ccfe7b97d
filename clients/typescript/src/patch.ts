// The part of JSON Patch (RFC 6902) that the server sends.

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

export type Operation = { op: "add" | "replace"; path: string; value: Json } | { op: "remove"; path: string };

/** Changes `document` in place, and returns it, or the value that has replaced it. */
export function applyPatch(document: Json, patch: Operation[]): Json {
  for (const operation of patch) {
    const keys = operation.path.split("/").slice(1);
    const key = keys.pop();
    if (key === undefined) {
      document = operation.op === "remove" ? null : operation.value;
      continue;
    }
    const parent = keys.reduce((value, step) => memberOf(value, unescaped(step)), document);
    change(parent, unescaped(key), operation);
  }
  return document;
}

function unescaped(key: string): string {
  return key.replaceAll("~1", "/").replaceAll("~0", "~");
}

/** Only own members count, so that no path leads into a prototype. */
function memberOf(value: Json, key: string): Json {
  const member = Object.getOwnPropertyDescriptor(value ?? {}, key);
  if (!member) throw new RangeError(`the patch leads through "${key}", which is not there`);
  return member.value as Json;
}

function change(parent: Json, key: string, operation: Operation): void {
  if (Array.isArray(parent)) {
    const index = key === "-" ? parent.length : Number(key);
    parent.splice(index, operation.op === "add" ? 0 : 1, ...(operation.op === "remove" ? [] : [operation.value]));
  } else if (operation.op === "remove") {
    Reflect.deleteProperty(parent as object, key);
  } else {
    // An assignment to `__proto__` would make no member.
    Object.defineProperty(parent, key, {
      value: operation.value,
      enumerable: true,
      writable: true,
      configurable: true,
    });
  }
}
