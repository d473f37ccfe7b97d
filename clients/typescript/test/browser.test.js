import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import net from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { LIMIT, mint, PACKAGE, serve, SIGNED } from "./support.js";

/** It notes each request's first line, and passes answers on at the given rate. */
async function relayTo(context, url, bytesPerSecond) {
  const requestLines = [];
  const relay = net.createServer(async (near) => {
    const far = net.connect(new URL(url).port, "127.0.0.1");
    near.on("data", (data) => requestLines.push(...(String(data).match(/^[A-Z]+ \S+ HTTP/gm) ?? [])));
    near.on("error", () => {}).on("close", () => far.destroy());
    near.pipe(far);
    try {
      for await (const data of far) {
        for (let start = 0; start < data.length; start += 4096) {
          near.write(data.subarray(start, start + 4096));
          await sleep((1000 * Math.min(4096, data.length - start)) / bytesPerSecond);
        }
      }
    } catch {
      // The browser has dropped the connection.
    }
    near.end();
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  context.after(() => void relay.close());
  return { url: `http://127.0.0.1:${relay.address().port}`, requestLines };
}

/** A page of another origin, which can import the client, and a server that allows it. */
async function pageAndServer(context, bytesPerSecond = Infinity) {
  const pages = createServer(({ url }, response) => {
    const isScript = /^\/\w+\.js$/.test(url);
    response.setHeader("content-type", isScript ? "text/javascript" : "text/html");
    response.end(isScript ? readFileSync(join(PACKAGE, "dist", url)) : "");
  }).listen(0, "127.0.0.1");
  context.after(() => void pages.close());
  await once(pages, "listening");
  const origin = `http://127.0.0.1:${pages.address().port}`;
  const { url } = await serve(context, [...SIGNED, "--token=a+b/c=???", `--allow-origin=${origin}`]);
  const browser = await chromium.launch({
    executablePath: execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  });
  context.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(origin);
  return { page, ...(await relayTo(context, url, bytesPerSecond)) };
}

test("Chromium connects with a token that is in no URL, and updates and follows a value", LIMIT, async (context) => {
  const { page, url, requestLines } = await pageAndServer(context);
  const scoped = await mint(600, { follow: ["n"], publish: ["n"] });
  const seen = await page.evaluate(
    async ([server, token]) => {
      const client = await import("/index.js");
      const values = [await client.connect(server, { token: "wrong" }).catch((error) => error.code)];
      values.push((await client.connect(server, { token: "a+b/c=???" })).state);
      const tidings = await client.connect(server, { token: () => token });
      // The browser's cache must not keep the old revision of an equal value.
      for (let round = 0; round < 3; round++) await tidings.update("n", () => 1);
      for await (const { value } of tidings.follow("n")) {
        if (values.push(value) > 4) return values;
        await tidings.update("n", (count) => count + 1);
      }
    },
    [url, scoped],
  );
  assert.deepEqual(seen, [401, "connected", 1, 2, 3]);
  const targets = new Set(requestLines.map((line) => line.split(" ")[1]));
  assert.deepEqual([...targets], ["/", "/resources/n"]);
});

test("in Chromium, a large value gets over a slow link after a few drops", LIMIT, async (context) => {
  const { page, url } = await pageAndServer(context, 100_000);
  const [length, states] = await page.evaluate(async (server) => {
    const { connect } = await import("/index.js");
    const heard = [];
    const tidings = await connect(server, {
      token: "publisher",
      heartbeat: 0.5,
      onState: (state) => heard.push(state),
    });
    await tidings.publish("v", "x".repeat(300_000));
    return [(await tidings.follow("v").next()).value.value.length, heard];
  }, url);
  assert.equal(length, 300_000);
  assert(states.includes("reconnecting"));
});
