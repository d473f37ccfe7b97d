import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const { TIDINGS_BINARY, SCREENSHOTS, PATH } = process.env;
const HOSTILE = `<img src=x onerror="document.title='hacked'">`;
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
after(() => browser.close());

async function until(what, holds) {
  for (const start = Date.now(); !(await holds()); await sleep(20)) assert(Date.now() - start < 120_000, what);
}

/** A folder, a home, and a page that must raise no error and ask no other host. */
async function setUp(context) {
  const home = realpathSync(mkdtempSync(join(tmpdir(), "ui-")));
  const root = join(home, "shop");
  mkdirSync(root);
  const page = await (await browser.newContext({ viewport: { width: 1000, height: 640 } })).newPage();
  page.setDefaultTimeout(120_000);
  const options = { cwd: root, env: { PATH, HOME: home }, encoding: "utf8" };
  const [faults, children] = [[], []];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Content.Security.Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on("request", (request) => request.url().startsWith("http://127.0.0.1:") || faults.push(request.url()));
  const tidings = (words, input) => execFileSync(TIDINGS_BINARY, words, { ...options, input, stdio: "pipe" }).trim();
  context.after(async () => {
    await page.context().close();
    children.forEach((child) => child.kill("SIGKILL"));
    tidings(["stop"]);
    rmSync(home, { recursive: true, maxRetries: 5 });
    assert.deepEqual(faults, []);
  });
  const start = (words) => children[children.push(spawn(TIDINGS_BINARY, words, options)) - 1];
  return {
    page,
    root,
    tidings,
    start,
    async serve(address = "127.0.0.1:0") {
      const server = start(["serve", "--listen", address, "--token", "secret", "--publish-token", "publisher"]);
      const [line] = await once(server.stdout, "data");
      const url = `http://${/127\.0\.0\.1:\d+/.exec(line)[0]}`;
      const call = (route, init) => fetch(url + route, { headers: { authorization: "Bearer publisher" }, ...init });
      return { server, url, call, link: () => tidings(["ui", "--url", url, "--token", "secret"]) };
    },
    save(path, text = "") {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      writeFileSync(join(root, path), text);
    },
    sees: (text) => page.getByText(text).locator("visible=true").first().waitFor(),
    async look(name) {
      for (const [look, width, colorScheme] of [
        ["narrow", 360, "dark"],
        ["wide", 1000, "light"],
      ]) {
        await page.setViewportSize({ width, height: 640 });
        await page.emulateMedia({ colorScheme });
        assert(
          await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
          `${name} fits at ${width}`,
        );
        if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name}-${look}.png`) });
      }
    },
  };
}

test("a link works once, a token can be pasted, and a closed page leaves no watch", async (context) => {
  const { page, serve, sees, look } = await setUp(context);
  const { url, link, call } = await serve();
  const first = link();
  assert(!first.includes("secret"));
  await page.goto(first);
  await sees("No changes yet");
  assert.equal(page.url(), `${url}/ui#changes`);
  await page.reload();
  await sees("No changes yet");

  await page.evaluate(() => sessionStorage.clear());
  await page.goto("about:blank");
  await page.goto(first);
  await sees("this link has been used");
  await look("refused");
  await page.getByLabel("Token").fill("secret");
  await page.keyboard.press("Enter");
  await sees("No changes yet");
  for (const [view, advice] of [
    ["Resources", "No resources yet"],
    ["Agents", "tidings init"],
    ["Status", "Attach one"],
  ]) {
    await page.getByRole("link", { name: view }).press("Enter");
    await sees(advice);
  }
  await page.goto("about:blank");
  await until("the watches to end", async () => (await (await call("/status")).json()).roots[0].state === "idle");
});

test("changes are text, are filtered and paused by keyboard, and go on after a restart", async (context) => {
  const { page, serve, sees, save, look } = await setUp(context);
  const { server, url, link } = await serve();
  await page.goto(link());
  await sees("No changes yet");
  for (const path of [HOSTILE, "two\nlines\u202egnp.exe", "src/cart.js"]) save(path);
  await sees("src/cart.js");
  await sees(HOSTILE);
  await sees(String.raw`two\nlines\u{202e}gnp.exe`);
  assert.equal(await page.locator("img").count(), 0);
  await look("changes");

  await page.keyboard.press("/");
  await page.keyboard.type("CART");
  assert((await page.locator("li code").allTextContents()).every((path) => path === "src/cart.js"));
  await page.keyboard.press("Tab");
  await page.keyboard.press("Space");
  save("cart.css");
  await sees(/Paused, with [1-9]/);
  assert.equal(await page.getByText("cart.css").count(), 0);
  await page.keyboard.press("Space");
  await sees("cart.css");

  await page.getByLabel("Filter the changes").clear();
  server.kill();
  await once(server, "exit");
  await sees("The page tries again");
  await look("disconnected");
  await serve(new URL(url).host);
  await sees("changes were missed");
  save("again");
  await page.getByText("again", { exact: true }).first().waitFor();
});

test("100,000 changes and a value of 8 MiB leave the page small", async (context) => {
  const { page, root, serve, sees, save, look } = await setUp(context);
  const { link, call } = await serve();
  await page.goto(link());
  await sees("No changes yet");
  await page.evaluate(() => {
    window.longest = 0;
    const note = (tasks) =>
      tasks.getEntries().forEach((task) => (window.longest = Math.max(window.longest, task.duration)));
    new PerformanceObserver(note).observe({ type: "longtask" });
  });
  execFileSync("sh", ["-c", "mkdir ../many && cd ../many && seq 100000 | xargs touch && mv ../many ../shop/"], {
    cwd: root,
  });
  await sees("100,001 changes");
  save("last");
  await page.getByText("last", { exact: true }).first().waitFor();
  assert.equal(await page.locator("li").count(), 200);

  const put = (name, body) => call(`/resources/${encodeURIComponent(name)}`, { method: "PUT", body });
  await put(HOSTILE, `{"id":12345678901234567890,"html":"</pre><script>alert(1)</script>","none":[]}`);
  await put("large", JSON.stringify("x".repeat(8 * 2 ** 20 - 2)));
  await page.keyboard.press("2");
  await sees("The start of 8,388,608 bytes");
  const expected = `{\n  "id": 12345678901234567890,\n  "html": "</pre><script>alert(1)</script>",\n  "none": []\n}`;
  assert.equal(await page.locator("article pre").first().textContent(), expected);
  await look("resources");
  await put("large", '"small now"');
  await sees("small now");
  context.diagnostic(`the longest task took ${await page.evaluate(() => window.longest)} ms`);
});

test("an agent's stale files, blocked write and last news are shown, and a path is explained", async (context) => {
  const { page, root, tidings, start, sees, save, look } = await setUp(context);
  save("src/cart.js", "export const tax = 0.19;\n");
  save(".gitignore", "*.log\n");
  tidings(["news", "-p", "--reader", "reviewer"]);
  const hook = (event, fields) =>
    tidings(["hook", "claude"], JSON.stringify({ hook_event_name: event, session_id: "4f2a", cwd: root, ...fields }));
  const file_path = join(root, "src/cart.js");
  const read = { tool_name: "Read", tool_use_id: "1", tool_input: { file_path } };
  hook("SessionStart", { source: "startup" });
  hook("PreToolUse", read);
  hook("PostToolUse", { ...read, tool_response: { file: { content: readFileSync(file_path, "utf8") } } });
  start(["watch", "-p", "-r", "src"]);
  await page.goto(tidings(["ui", "-p"]));
  await page.getByRole("link", { name: "Agents" }).click();
  await sees("Watches");
  save("src/cart.js", "export const tax = 0.21;\n");
  save("README.md");
  await sees("2 changes behind");
  await sees("Stale files");
  hook("PreToolUse", { tool_name: "Write", tool_use_id: "2", tool_input: { file_path, content: "mine\n" } });
  await sees("Blocked writes");
  await sees("+export const tax = 0.21;");
  await look("agents");

  await page.keyboard.press("4");
  await sees("3 files in 2 folders");
  await page.keyboard.press("/");
  await page.keyboard.type("debug.log\n");
  await sees(".gitignore:1: *.log");
  await look("status");
});
