import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { SignJWT } from "jose";

export const PACKAGE = new URL("..", import.meta.url).pathname;
export const LIMIT = { timeout: 120_000 };
export const KEY = "k".repeat(32);
export const SIGNED = ["--signing-key-file=key", "--publish-token=publisher", "--writable"];

export function mint(seconds, tidings) {
  const token = new SignJWT({ sub: "agent", exp: Date.now() / 1000 + seconds, tidings });
  return token.setProtectedHeader({ alg: "HS256" }).sign(new TextEncoder().encode(KEY));
}

/** A real server, in a folder of its own, until the test ends. */
export async function serve(context, options = SIGNED) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "client-")));
  const root = join(folder, "root");
  mkdirSync(root);
  writeFileSync(join(folder, "key"), KEY);
  const words = ["serve", root, "--listen=127.0.0.1:0", ...options];
  const server = spawn(process.env.TIDINGS_BINARY, words, { cwd: folder, stdio: ["ignore", "pipe", "ignore"] });
  context.after(() => {
    server.kill("SIGKILL");
    rmSync(folder, { recursive: true, maxRetries: 5 });
  });
  const url = /http:\S+/.exec((await once(server.stdout, "data"))[0])[0];
  const status = async () => (await fetch(`${url}/status?tkn=publisher`)).json();
  return { url, root, folder, status };
}
