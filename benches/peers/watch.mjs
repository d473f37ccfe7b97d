// @ts-check
// Arms one of the npm watchers on a folder, writes to its files, and prints the times as JSON.
// The writes are timed inside this process, so the peer pays for no socket.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const [peer, root, excluded, writes] = process.argv.slice(2);
const PAUSE_MS = 5;

/** @type {(path: string) => void} */
let changed = () => {};

/** @returns {Promise<() => Promise<unknown>>} the call that arms the watch, its module loaded */
async function load() {
  if (peer === "chokidar") {
    const { watch } = await import("chokidar");
    const options = { ignoreInitial: true, ignored: join(root, excluded) };
    return () => new Promise((ready) => watch(root, options).on("change", (path) => changed(path)).on("ready", () => ready(null)));
  }
  const { subscribe } = (await import("@parcel/watcher")).default;
  // Left to itself it would hand the work to watchman.
  return () => subscribe(root, (_, events) => events.forEach(({ path }) => changed(path)), { ignore: [excluded], backend: "inotify" });
}

/** @param {() => Promise<unknown>} work @returns {Promise<number>} milliseconds */
async function timed(work) {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** @param {string} file @returns {Promise<void>} */
function writeAndHear(file) {
  return new Promise((heard) => {
    changed = (path) => path === file && heard();
    writeFileSync(file, "x");
  });
}

const armMs = await timed(await load());
/** @type {number[]} */
const delaysMs = [];
for (let number = 0; number < Number(writes); number++) {
  await sleep(PAUSE_MS);
  delaysMs.push(await timed(() => writeAndHear(join(root, String(number)))));
}
console.log(JSON.stringify({ armMs, delaysMs }));
process.exit(0);
