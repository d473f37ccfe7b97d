// Makes the client's calls that the server's tests/python/remote.py sends to its stdin, with Python's names.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import * as client from "tidings-client";

const KINDS = ["TidingsError", "Refused", "Conflict", "ConnectionLost", "Unavailable"];

const say = (message) => console.log(JSON.stringify(message));
const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const withCamelKeys = (options) => Object.fromEntries(Object.entries(options).map(([key, item]) => [camel(key), item]));

function tokenFrom(file) {
  const text = readFileSync(file, "utf8");
  say({ event: "token", value: text });
  if (text === "fail") throw new Error("the identity provider is down");
  return text === "hang" || text === "block" ? new Promise(() => {}) : text;
}

const { tokenFile, ...options } = withCamelKeys(JSON.parse(process.argv[3]));
if (tokenFile) options.token = () => tokenFrom(tokenFile);
const tidings = await client.connect(process.argv[2], {
  ...options,
  onState: (value) => say({ event: "state", value }),
});

let presence;
const puppet = {
  state: () => tidings.state,
  async countUp(name, { ballast = "" }) {
    const change = (before) => {
      say({ event: "change", value: before?.count ?? null });
      return { count: (before?.count ?? 0) + 1, ballast };
    };
    return (await tidings.update(name, change)).count;
  },
  async follow(pattern) {
    for await (const { name, value, removed } of tidings.follow({ pattern })) {
      say({ event: "update", value: [name, removed ? "removed" : value] });
    }
  },
  watch: async (...given) => (await tidings.watch(...given)).paths,
  keepAlive: async (...given) => void (presence = await tidings.keepAlive(...given)),
  endPresence: () => presence.close(),
  readFile: async (path) => new TextDecoder().decode((await tidings.readFile(path)).content),
};

async function answer({ id, call, arguments: given, options: named }) {
  const owner = camel(call) in puppet ? puppet : tidings;
  try {
    say({ id, result: (await owner[camel(call)](...given, withCamelKeys(named))) ?? null });
  } catch (error) {
    const kinds = KINDS.filter((kind) => error instanceof client[kind]);
    say({ id, error: { kinds, code: error.code ?? null, revision: error.revision ?? null, text: error.message } });
  }
}

for await (const line of createInterface(process.stdin)) void answer(JSON.parse(line));
tidings.close();
