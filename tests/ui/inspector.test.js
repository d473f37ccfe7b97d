import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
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
  const root = join(home, "my shop");
  mkdirSync(root);
  const permissions = ["clipboard-read", "clipboard-write"];
  const page = await (await browser.newContext({ viewport: { width: 1000, height: 640 }, permissions })).newPage();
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
  const hook = (session_id, hook_event_name, fields) =>
    tidings(["hook", "claude"], JSON.stringify({ hook_event_name, session_id, cwd: root, ...fields }));
  let calls = 0;
  return {
    page,
    root,
    tidings,
    start,
    /** Runs a command as someone who has pasted it into a terminal, in another folder. */
    paste: (command) =>
      execFileSync("sh", ["-c", command], {
        ...options,
        cwd: "/",
        env: { HOME: home, PATH: `${dirname(TIDINGS_BINARY)}:${PATH}` },
      }),
    hook,
    /** An agent's shell call. */
    shell(session, command) {
      const call = { tool_name: "Bash", tool_use_id: `${++calls}`, tool_input: { command } };
      assert.doesNotMatch(hook(session, "PreToolUse", call), /Tidings stopped/);
      execFileSync("sh", ["-ec", command], options);
      hook(session, "PostToolUse", { ...call, tool_response: { stdout: "" } });
    },
    /** A hook waits until the server has seen the files, so that the next save is a change. */
    startWatching() {
      tidings(["news", "-p"]);
      hook("first", "SessionStart", { source: "startup" });
    },
    home,
    /** From now on. It gives the longest time for which the page has not answered, in milliseconds. */
    async watchTasks() {
      await page.evaluate(() => {
        window.longest = 0;
        const note = (tasks) =>
          tasks.getEntries().forEach((task) => (window.longest = Math.max(window.longest, task.duration)));
        new PerformanceObserver(note).observe({ type: "longtask" });
      });
      return () => page.evaluate(() => window.longest);
    },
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
        ["narrow", 320, "dark"],
        ["wide", 1000, "light"],
      ]) {
        await page.setViewportSize({ width, height: 640 });
        await page.emulateMedia({ colorScheme });
        assert(
          await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth),
          `${name} fits at ${width}`,
        );
        assert(await page.$$eval("nav a", (tabs) => tabs.every((tab) => tab.offsetHeight < 50)), "no tab breaks");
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
  await page.getByLabel("Token").fill("guess");
  await page.keyboard.press("Enter");
  await sees("that token is wrong");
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
  await sees("Resume");
  assert.equal(await page.getByText("cart.css").count(), 0);
  await page.keyboard.press("Space");
  await sees("cart.css");

  await page.getByLabel("Filter the changes").press("Escape");
  await sees(HOSTILE);
  assert.equal(await page.locator("input:focus").count(), 0);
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
  const { page, root, serve, sees, save, look, watchTasks } = await setUp(context);
  const { link, call } = await serve();
  await page.goto(link());
  await sees("No changes yet");
  const longestTask = await watchTasks();
  execFileSync("sh", ["-c", "mkdir ../many && cd ../many && seq 100000 | xargs touch && mv ../many '../my shop/'"], {
    cwd: root,
  });
  await sees("100,001 changes");
  await sees(/The oldest 90,0\d\d have been dropped/);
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
  context.diagnostic(`the longest task took ${await longestTask()} ms`);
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
  // News in the same step takes the place of the reason as what was last told.
  hook("PostToolBatch", { tool_calls: [{ tool_use_id: "2" }] });
  await sees("added README.md");
  await sees("Write src/cart.js");
  await sees("+export const tax = 0.21;");
  await look("agents");

  await page.keyboard.press("4");
  await sees("3 files in 2 folders");
  await page.keyboard.press("/");
  await page.keyboard.type("debug.log\n");
  await sees(".gitignore:1: *.log");
  await look("status");
});

const rows = (page) => page.locator("li code").allTextContents();

test("a filter means folders and paths, and what it shows outlasts a flood", async (context) => {
  const { page, root, serve, sees, save } = await setUp(context);
  for (const path of ["src/a.js", "websrc/b.js", "lib/src/c.js", "date.js"]) save(path);
  save(".gitignore", "*.log\n");
  const { server, url, link } = await serve();
  await page.goto(link());
  await sees("No changes yet");
  server.kill();
  await once(server, "exit");
  await serve(new URL(url).host);
  await sees("changes were missed");
  for (const path of ["src/a.js", "websrc/b.js", "lib/src/c.js", "date.js", "debug.log"]) save(path, "1");
  await sees("Agents are not told: it is ignored by .gitignore:1: *.log");
  assert.equal(await page.getByText("Agents are not told").count(), await page.getByText("debug.log").count());
  const shownBy = async (filter) => {
    await page.getByLabel("Filter the changes").fill(filter);
    return [...new Set(await rows(page))].toSorted();
  };
  assert.deepEqual(await shownBy("date"), ["date.js"]);
  assert.deepEqual(await shownBy("./src"), ["src/a.js"]);
  assert.deepEqual(await shownBy("src/**"), ["lib/src/c.js", "src/a.js"]);
  assert.deepEqual(await shownBy("src/"), ["lib/src/c.js", "src/a.js"]);
  execFileSync("sh", ["-c", `mkdir ../many && cd ../many && seq 20000 | xargs touch && mv ../many "$0"`, root], {
    cwd: root,
  });
  await sees(/20,0\d\d changes/);
  assert.deepEqual(await shownBy("src/"), ["lib/src/c.js", "src/a.js"]);
  await sees("changes were missed");
});

test("a selection and the focus stay while things change, and a value is copied whole", async (context) => {
  const { page, serve, sees, save } = await setUp(context);
  const { link, call } = await serve();
  const put = (name, value) => call(`/resources/${name}`, { method: "PUT", body: JSON.stringify(value) });
  const select = (locator) => locator.evaluate((node) => getSelection().selectAllChildren(node));
  const selected = () => page.evaluate(() => getSelection().toString());
  await page.goto(link());
  await sees("No changes yet");
  save("first");
  await select(page.getByText("first", { exact: true }).first());
  for (let number = 0; number < 300; number++) save(`later${number}`);
  await sees("The newest 200");
  assert.equal(await selected(), "first");

  for (const name of ["above", "mine", "below"]) await put(name, `${name} 1`);
  await page.keyboard.press("2");
  const value = page.getByText('"mine 1"');
  await value.focus();
  await select(value);
  await call("/resources/above", { method: "DELETE" });
  await put("mine", "y".repeat(20_000));
  await put("below", "below 2");
  await sees("below 2");
  await sees("2 resources");
  assert.deepEqual([await selected(), await page.locator("pre:focus").textContent()], ['"mine 1"', '"mine 1"']);
  await page.getByRole("button", { name: "Copy" }).first().click();
  await sees("Copied.");
  assert.equal((await page.evaluate(() => navigator.clipboard.readText())).length, 20_002);
});

test("an exact name comes first, the rest can be reached, and a silent app holds up no other value", async (context) => {
  const { page, serve, sees } = await setUp(context);
  const { url, link, call } = await serve();
  await page.goto(link());
  await page.evaluate(
    async (address) => {
      window.app = new WebSocket(address);
      await new Promise((resolve) => window.app.addEventListener("open", resolve));
      const params = { protocolVersion: "1.2.0", app: { id: "silent" }, resources: [{ name: "r" }] };
      window.app.send(JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tesseron/hello", params }));
      await new Promise((resolve) => window.app.addEventListener("message", resolve));
    },
    `${url.replace("http", "ws")}/apps?tkn=publisher`,
  );
  for (let number = 0; number < 80; number++) await call(`/resources/build-${number}`, { method: "PUT", body: "0" });
  await call("/resources/build", { method: "PUT", body: "1" });
  let isGivenUp = false;
  let requests = 0;
  page.on("requestfailed", (request) => (isGivenUp ||= request.url().endsWith("silent__r") && ++requests > 1));
  await page.getByRole("link", { name: "Resources" }).click();
  await sees("Its value is slow to come");
  await call("/resources/build-0", { method: "PUT", body: '"changed"' });
  await sees('"changed"');
  assert(!isGivenUp, "the value came while the app was still waited for");

  await page.getByLabel("Filter the resources").fill("build");
  assert.equal(await page.locator("article h3").first().textContent(), "build");
  await page.getByRole("button", { name: "Show more" }).click();
  await sees("build-79");
});

test("a hidden tab gives up its stream", async (context) => {
  const { page, serve, sees, save } = await setUp(context);
  const { link, call } = await serve();
  const hide = (hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, hidden);
  await page.goto(link());
  await sees("No changes yet");
  await hide(true);
  await until("the stream to end", async () => (await (await call("/status")).json()).roots[0].state === "idle");
  await hide(false);
  await sees("this tab was hidden");
  save("afterwards");
  await sees("afterwards");
});

test("live sessions come first, a loss leads to its restore, and commands work as pasted", async (context) => {
  const { page, root, tidings, hook, paste, sees, save, look } = await setUp(context);
  save("plan.md", "first draft\n");
  tidings(["news", "-p"]);
  hook("live", "SessionStart", { source: "startup" });
  for (let number = 0; number < 25; number++) {
    hook(`past-${number}`, "SessionStart", { source: "startup" });
    hook(`past-${number}`, "SessionEnd", {});
  }
  save("plan.md", "what the person wrote since\n");
  const call = (tool_use_id) => ({ tool_name: "Bash", tool_use_id, tool_input: { command: "rm plan.md" } });
  assert.match(hook("live", "PreToolUse", call("1")), /Tidings stopped this call/);
  hook("live", "PostToolBatch", { tool_calls: [{ tool_use_id: "1" }] });
  await page.goto(tidings(["ui", "-p"]));
  await page.getByRole("link", { name: "Agents" }).click();
  await sees("Stopped.");
  assert.deepEqual(await page.locator("article h3").locator("visible=true").allTextContents(), ["claude:live", "cli"]);
  await sees("25 ended");
  await sees(/began .*, last call/);

  hook("live", "PreToolUse", call("2"));
  rmSync(join(root, "plan.md"));
  hook("live", "PostToolUse", { ...call("2"), tool_response: { stdout: "" } });
  await sees("it went through");
  await look("blocked");
  await page.getByRole("link", { name: "The history has" }).click();
  await sees("someone's work was discarded");
  await page.getByText("Combined diff").first().click();
  await sees("-what the person wrote since");
  paste(await page.locator(".command").first().textContent());
  assert.equal(readFileSync(join(root, "plan.md"), "utf8"), "what the person wrote since\n");

  tidings(["run", "-p", "tests", "--", "true"]);
  await page.getByRole("link", { name: "Resources" }).click();
  await sees("up to date");
  save("plan.md", "changed\n");
  await page.getByText("stale", { exact: true }).waitFor();
  await sees(/passed in .* s/);
  assert.throws(() => tidings(["run", "-p", "tests", "--", "sh", "-c", "seq 2; exit 1"]));
  await sees("failed with exit code 1");
  save("cause.md");
  await sees("Changed since it began: cause.md");
  assert.equal(await page.locator("#resource-list pre").textContent(), "1\n2\n");
  await look("result");
  await page.getByRole("link", { name: "Status" }).click();
  await sees("failed with exit code 1");

  tidings(["stop"]);
  await sees("For a new page, run");
  await page.goto(paste(await page.locator("#disconnected code").textContent()).trim());
  await page.getByRole("link", { name: "Agents" }).click();
  await sees("nothing since the server started");
});

test("one session's edit of one file is found among 1,000 entries, and its command is copied", async (context) => {
  const { page, root, home, tidings, hook, shell, paste, sees, save, look, startWatching } = await setUp(context);
  for (const file of ["src/cart.js", "src/tax.js", "busy.js"]) save(file, "one\ntwo\nthree\n");
  startWatching();
  save("notes.md", "the person's notes\n");
  hook("4b7e90-9f3c1a", "UserPromptSubmit", { prompt: `Add retries ${HOSTILE}` });
  shell("4b7e90-9f3c1a", "sed -i s/one/retries/ src/cart.js src/tax.js");
  shell("4b7e90-9f3c1a", "sed -i s/retries/backoff/ src/tax.js");
  hook("c81d22-77aa02", "UserPromptSubmit", { prompt: "Tidy up, and fix the rounding in the cart" });
  shell("c81d22-77aa02", "sed -i s/three/rounded/ src/cart.js");
  shell("c81d22-77aa02", "echo notes.md | xargs rm");
  // The rest of the entries are copies of a real turn's, since a thousand hooks would take minutes.
  hook("busy", "UserPromptSubmit", { prompt: "Keep going" });
  shell("busy", "echo more >>busy.js");
  tidings(["stop"]);
  const states = join(home, ".local/state/tidings");
  const state = readdirSync(states).find((folder) => folder.startsWith("my-shop"));
  const index = join(states, state, "history/index.jsonl");
  const lines = readFileSync(index, "utf8").trim().split("\n");
  const [{ turn }, { entry }] = lines.slice(-2).map((line) => JSON.parse(line));
  for (let id = entry.id + 1; id <= 1000; id++) {
    lines.push(JSON.stringify({ turn: { ...turn, id } }), JSON.stringify({ entry: { ...entry, id, turn: id } }));
  }
  writeFileSync(index, `${lines.join("\n")}\n`);

  await page.goto(tidings(["ui", "-p"]));
  await page.keyboard.press("5");
  await sees("1,000 entries.");
  await page.getByRole("button", { name: "Older" }).click();
  await sees("turn 970");
  await page.getByLabel("Only where someone's work was discarded").check();
  await sees("1 entry found");
  await sees("Bring the discarded work back");
  await page.getByLabel("Only where someone's work was discarded").uncheck();
  await page.getByLabel("Filter by path").fill("notes");
  await sees("2 entries found");
  await page.getByLabel("Filter by path").fill("src/");
  await sees("3 entries found");
  await page.getByText("Combined diff").last().click();
  await sees("+backoff");
  assert.doesNotMatch(await page.locator(".diff").last().textContent(), /retries/);
  await look("turns");

  await page.getByLabel("Filter by path").fill("cart");
  await page.getByLabel("Filter by session").selectOption("claude-9f3c1a");
  await sees("1 entry found");
  await sees(`Add retries ${HOSTILE.slice(0, 20)}`);
  await page.locator(".action", { hasText: "in this file only" }).getByRole("button", { name: "Copy" }).click();
  await sees("Copied.");
  paste(await page.evaluate(() => navigator.clipboard.readText()));
  assert.equal(readFileSync(join(root, "src/cart.js"), "utf8"), "one\ntwo\nrounded\n");
  assert.equal(readFileSync(join(root, "src/tax.js"), "utf8"), "backoff\ntwo\nthree\n");
});

test("a save's command says what it does, and a turn is shown as undone", async (context) => {
  const { page, tidings, hook, shell, paste, sees, save, look, startWatching } = await setUp(context);
  save("src/cart.js", "export const total = (items) => sum(items);\n");
  save("plan.md", "# Plan\n");
  startWatching();
  save("plan.md", "# Plan\nRound each line, not the total.\n");
  hook("4b7e90-9f3c1a", "UserPromptSubmit", { prompt: "Round the cart's total" });
  shell("4b7e90-9f3c1a", "sed -i 's/sum(items)/round(&)/' src/cart.js");
  await page.goto(tidings(["ui", "-p"]));
  await page.keyboard.press("5");
  await sees("Take back this save:");
  await page.getByText("Combined diff").click();
  await sees("round(sum(items))");
  await look("history");
  paste(await page.locator(".action", { hasText: "whole turn" }).locator("pre").textContent());
  await sees("Apply the turn again");
});

test("the lost file's diff comes first, even among thousands", async (context) => {
  const { page, root, tidings, hook, sees, save, watchTasks, startWatching } = await setUp(context);
  const count = Number(process.env.DIFFED_FILES ?? 2000);
  const formatted = (number) => `line ${number} of a file that the formatter has changed\n`.repeat(20);
  save("zebra.md", "as it was\n");
  startWatching();
  save("zebra.md", "as it was\nthe person's own edit\n");
  hook("s", "UserPromptSubmit", { prompt: "Format" });
  mkdirSync(join(root, "../src"));
  for (let number = 0; number < count; number++) writeFileSync(join(root, `../src/${number}`), formatted(number));
  const call = { tool_name: "Bash", tool_use_id: "1", tool_input: { command: "make format" } };
  hook("s", "PreToolUse", call);
  execFileSync("sh", ["-c", "mv ../src .; echo as it was >zebra.md"], { cwd: root });
  hook("s", "PostToolUse", { ...call, tool_response: { stdout: "" } });
  await page.goto(tidings(["ui", "-p"]));
  await page.keyboard.press("5");
  await sees("someone's work was discarded");
  const longestTask = await watchTasks();
  for (const label of ["Combined diff", "Diff"]) {
    const box = page.locator("article.loss details.diffs", { has: page.getByText(label, { exact: true }) });
    await box.locator("summary").click();
    assert.match(await box.locator(".diff").first().textContent(), /^zebra\.md.*-the person's own edit/s);
    assert((await box.locator("*").count()) < 5000);
    await box.getByText("more files, which this shows").waitFor();
  }
  context.diagnostic(`the longest task took ${await longestTask()} ms`);
});

test("a used link advises -p, and a view that is opened while disconnected says so", async (context) => {
  const { page, tidings, paste, sees } = await setUp(context);
  const link = tidings(["ui", "-p"]);
  await page.goto(link);
  await sees("No changes yet");
  const second = await page.context().newPage();
  await second.goto(link);
  await second.getByText("this link has been used").waitFor();
  assert.equal(await second.locator("#refused code").textContent(), "tidings ui -p");
  await second.close();

  tidings(["stop"]);
  await sees("For a new page, run");
  for (const view of ["resources", "agents", "status", "history"]) {
    await page.locator(`a[href="#${view}"]`).click();
    await page.locator(`#${view}-view`).getByText("Disconnected.").waitFor();
  }
  assert.match(paste(await page.locator("#disconnected code").textContent()), /#ticket=/);
});

test("the values of 303 resources load without a pause between them", async (context) => {
  const { page, serve, sees } = await setUp(context);
  const { link, call } = await serve();
  for (let number = 0; number < 303; number++) await call(`/resources/r${number}`, { method: "PUT", body: "true" });
  await page.goto(link());
  await page.keyboard.press("2");
  await sees("303 resources");
  const began = Date.now();
  const more = page.getByRole("button", { name: "Show more" });
  while (await more.isVisible()) await more.click();
  await until("all values", async () => (await page.locator("#resource-list pre").count()) === 303);
  context.diagnostic(`all values were there after ${Date.now() - began} ms`);
});

test("the status has a card for each worktree, with its conflicts", async (context) => {
  const { page, home, tidings, hook, paste, sees, save, look } = await setUp(context);
  save("plan.md", "first draft\n");
  paste(`cd ~/my*; git init -qb main; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm first
    git worktree add -q ../fix; echo theirs >../fix/plan.md; cd ../fix; tidings news -p`);
  save("plan.md", "mine\n");
  hook("there", "SessionStart", { source: "startup", cwd: join(home, "fix") });
  try {
    await page.goto(tidings(["ui", "-p"]));
    await page.getByRole("link", { name: "Status" }).click();
    await sees("plan.md, with fix");
    await sees("plan.md, with my shop");
    await look("worktrees");
  } finally {
    paste("cd ~/fix; tidings stop");
  }
});
