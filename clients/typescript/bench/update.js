// Prints a line once it is connected, and waits for one. Then it adds 1 to `n` COUNT times, and prints each one's ms.
// Usage: node update.js ADDRESS COUNT

import { once } from "node:events";
import { connect } from "tidings-client";

const [address, count] = process.argv.slice(2);

if (address) {
  const tidings = await connect(`http://${address}`);
  console.log("ready");
  await once(process.stdin, "data");
  const times = [];
  while (times.length < Number(count)) {
    const started = performance.now();
    await tidings.update("n", (number) => Number(number ?? 0) + 1);
    times.push(performance.now() - started);
  }
  console.log(times.join(" "));
}
