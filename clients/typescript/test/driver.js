// For the server's test of a rough network: mirrors a folder, and prints the updates of a pattern.

import { mkdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { connect, ConnectionLost, Refused } from "tidings-client";
import { mint } from "./support.js";

const [url, folder, copy] = process.argv.slice(2);
const token = () => mint(2, { read: [folder], follow: ["*"] });
const tidings = await connect(url, { token, heartbeat: 1, timeout: 2 });

function isFolder(path) {
  try {
    return statSync(path).isDirectory();
  } catch {
    return false;
  }
}

async function take(path, isDeleted) {
  const local = copy + path.slice(folder.length);
  if (!isFolder(dirname(local))) return;
  const read = isDeleted ? undefined : await tidings.readFile(path).catch((error) => error);
  if (read instanceof ConnectionLost || read?.isPassing) return take(path);
  const isRemoteFolder = read instanceof Error && !(read instanceof Refused);
  if (!(isRemoteFolder && isFolder(local))) rmSync(local, { recursive: true, force: true });
  if (isRemoteFolder) mkdirSync(local, { recursive: true });
  else if (read?.content) writeFileSync(local, read.content);
}

async function mirror() {
  const watch = await tidings.watch(folder, { recursive: true });
  for (const path of watch.paths) await take(path);
  for await (const batch of watch) {
    for (const { type, path } of batch) {
      console.log(type, path);
      await take(path, type === "deleted");
    }
  }
}

async function follow() {
  for await (const { name, value = null } of tidings.follow({ pattern: "v/*" })) {
    console.log("value", JSON.stringify([name, value]));
  }
}

await Promise.all([mirror(), follow()]);
