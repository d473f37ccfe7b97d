import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, ConnectionLost, Refused } from "tidings-client";
import { WebSocket } from "ws";
import { LIMIT, mint, PACKAGE, serve } from "./support.js";

async function connected(context, url, token = "publisher") {
  const tidings = await connect(url, { token });
  context.after(() => tidings.close());
  return tidings;
}

const next = async (iterator) => (await iterator.next()).value;

test("the package installs elsewhere, and the README's examples run as pasted", LIMIT, async (context) => {
  const { url, folder, root } = await serve(context, []);
  const npm = (...words) => execFileSync("npm", ["--silent", ...words], { cwd: folder, encoding: "utf8" }).trim();
  npm("install", "--prefix", ".", "--prefer-offline", npm("pack", PACKAGE, "--ignore-scripts"));
  const readme = readFileSync(join(PACKAGE, "README.md"), "utf8").replace("http://127.0.0.1:7480", url);
  const [following, watching, sharing] = [...readme.matchAll(/```js\n(.*?)```/gs)].map((match) => match[1]);
  assert(following.split("\n").length < 15);
  async function firstOutput(program) {
    writeFileSync(join(folder, "example.mjs"), program);
    const running = spawn(process.execPath, [join(folder, "example.mjs")], { cwd: root });
    context.after(() => running.kill());
    return String((await once(running.stdout, "data"))[0]);
  }
  const connecting = following.slice(0, following.indexOf("await tidings."));
  assert.equal(await firstOutput(following), "build { passing: true }\n");
  assert.equal(await firstOutput(connecting + sharing), "1\n");
  const withAWrite = watching.replace("for await", `(await import("node:fs")).mkdirSync("new");\nfor await`);
  assert.match(await firstOutput(connecting + withAWrite), /'added', '.*\/new'/);
});

test("values are published, followed, patched and removed", LIMIT, async (context) => {
  const { url, status } = await serve(context);
  const tidings = await connected(context, url);
  const ballast = "x".repeat(2000);
  const values = [
    `[1,2,3]`,
    `[0,1,2,3]`,
    `[0,3]`,
    `{"a/~":1}`,
    `{"__proto__":{"x":1}}`,
    `{"__proto__":{"x":2}}`,
    `{}`,
  ].map((text) => ({ ballast, tree: JSON.parse(text) }));
  await tidings.publish("todos://all", values[0], { description: "Things" });
  assert.deepEqual(await tidings.list(), [{ name: "todos://all", description: "Things", subscribable: true }]);
  for await (const update of tidings.follow("todos://all")) {
    if (update.removed) break;
    assert.deepEqual(update.value, values.shift());
    // What the consumer does to a value must not reach the next one.
    delete update.value.ballast;
    await (values.length ? tidings.publish("todos://all", values[0]) : tidings.remove("todos://all"));
  }
  while ((await status()).sessions.items[0].resources.total) await sleep(20);

  const agents = tidings.follow({ pattern: "agents/*" });
  await tidings.publish("agents/7", null, { ttl: 1 });
  assert.deepEqual([(await next(agents)).value, (await next(agents)).removed], [null, true]);
  const waiting = agents.next();
  tidings.close();
  assert((await waiting).done);
});

test("files are written, watched and told as news", LIMIT, async (context) => {
  const { url, root, status } = await serve(context);
  const tidings = await connected(context, url);
  assert((await tidings.news("r")).fresh);
  const watch = await tidings.watch(`${root}/`, { recursive: true, exclude: ["*.log"] });
  const path = `${root}/it's (50%) é.txt`;
  writeFileSync(`${root}/a.log`, "");
  const etag = await tidings.writeFile(path, "1", { createOnly: true });
  for await (const batch of watch) {
    assert.deepEqual(
      batch.map((change) => [change.type, change.path]),
      [["added", path]],
    );
    break;
  }
  while ((await status()).sessions.items[0].watches.total) await sleep(20);
  assert.deepEqual(await tidings.readFile(path), { content: new Uint8Array([49]), etag });
  await tidings.writeFile(path, "2", { ifMatch: etag });
  await assert.rejects(tidings.writeFile(path, "3", { ifMatch: etag }), { name: "Refused", code: 412 });
  assert.match((await tidings.news("r", { wait: 10 })).text, /added a.log/);
});

test("an action reports, asks, is cancelled, and fails at a cut", LIMIT, async (context) => {
  const { url } = await serve(context);
  const tidings = await connected(context, url);
  const app = new WebSocket(`${url.replace("http", "ws")}/apps?tkn=publisher`);
  context.after(() => app.terminate());
  const heard = async () => JSON.parse((await once(app, "message"))[0]);
  const send = (message) => app.send(JSON.stringify({ jsonrpc: "2.0", ...message }));
  await once(app, "open");
  send({
    id: 1,
    method: "tesseron/hello",
    params: { protocolVersion: "1.2.0", app: { id: "a" }, actions: [{ name: "act" }] },
  });
  await heard();

  const percents = [];
  const aborter = new AbortController();
  const options = {
    signal: aborter.signal,
    onProgress: (percent) => percents.push(percent),
    confirm: async () => true,
  };
  const cancelled = assert.rejects(tidings.invoke("a__act", {}, options), { code: -32001 });
  const { invocationId } = (await heard()).params;
  send({ method: "actions/progress", params: { invocationId, percent: 50 } });
  send({ id: 2, method: "elicitation/request", params: { invocationId, question: "Sure?" } });
  assert.deepEqual([(await heard()).result.action, percents], ["accept", [50]]);
  aborter.abort();
  await Promise.all([cancelled, heard()]);

  const answered = tidings.invoke("a__act");
  send({ id: (await heard()).id, result: { output: 7 } });
  assert.equal(await answered, 7);
  const cut = tidings.invoke("a__act");
  await heard();
  tidings.close();
  await assert.rejects(cut, ConnectionLost);
});

test("a token of two seconds is renewed with no gap", LIMIT, async (context) => {
  const { url } = await serve(context);
  let tokens = 0;
  const tidings = await connected(context, url, () => (tokens++, mint(2, { follow: ["n"], publish: ["n"] })));
  const publisher = await connected(context, url);
  await publisher.publish("n", 0);
  assert.equal((await tidings.news("r", { wait: 3 })).text, "");
  const updates = tidings.follow("n");
  assert.equal((await next(updates)).value, 0);
  // A new session would begin with the present value, and so miss some of those that nobody has taken yet.
  let last = 0;
  while (tokens < 8) await publisher.publish("n", ++last);
  for (let number = 1; number <= last; number++) assert.equal((await next(updates)).value, number);
});

test("a refusal is typed and final", LIMIT, async (context) => {
  const { url, root } = await serve(context);
  await assert.rejects(
    connect(url, { token: await mint(-5, {}) }),
    (error) => error instanceof Refused && /expired/.test(error.cause),
  );
  const tidings = await connected(context, url, await mint(2, {}));
  await assert.rejects(tidings.watch(root), { code: -32009 });
  await assert.rejects(tidings.follow("never").next(), { code: 401 });
});

test("a consumer that is slow is skipped ahead, and ends on the newest", LIMIT, async (context) => {
  const tidings = await connected(context, (await serve(context)).url);
  await tidings.publish("n", 0);
  const [slow, quick] = [tidings.follow("n"), tidings.follow("n")];
  await Promise.all([slow.next(), quick.next()]);
  for (let number = 1; number <= 100; number++)
    await Promise.all([tidings.publish("n", [number, "x".repeat(1e6)]), quick.next()]);
  const held = [];
  while (held.at(-1)?.value[0] !== 100) held.push(await next(slow));
  assert(held.length < 20);
  assert.equal(
    held.reduce((sum, { skipped }) => sum + skipped + 1, 0),
    100,
  );
});

test("a step of a follow that is raced against a timeout can be awaited again", LIMIT, async (context) => {
  const tidings = await connected(context, (await serve(context)).url);
  const step = tidings.follow("order").next();
  assert.equal(await Promise.race([step, sleep(100, "late")]), "late");
  await tidings.publish("order", "stop");
  assert.equal((await step).value.value, "stop");
});

test("many calls at once keep their values and their order, and Node.js warns of nothing", LIMIT, async (context) => {
  const tidings = await connected(context, (await serve(context)).url);
  const warnings = [];
  process.on("warning", (warning) => warnings.push(warning));
  const value = { count: 0 };
  const loops = Array.from({ length: 20 }, () => tidings.follow("n").next());
  const writes = Array.from({ length: 20 }, () => (value.count++, tidings.publish("n", value)));
  value.count = -1;
  await Promise.all([...loops, ...writes]);
  const values = await Promise.all(Array.from({ length: 20 }, () => tidings.read("n")));
  assert.deepEqual([values[19], warnings], [{ count: 20 }, []]);
  await assert.rejects(tidings.publish("n", 1, { ifRevision: NaN }), TypeError);
});
