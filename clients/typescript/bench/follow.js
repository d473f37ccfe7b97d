// Follows `r`, and prints a line for its present value and after each COUNT updates.
// Usage: node follow.js client|bare ADDRESS COUNT

import { WebSocket } from "ws";
import { connect } from "tidings-client";

const [how, address, count] = process.argv.slice(2);
let taken = 0;

/** @param {number | undefined} skipped */
function take(skipped) {
  if (skipped) throw new Error("updates were skipped");
  if (taken++ % Number(count) === 0) console.log(taken);
}

if (how === "client") {
  for await (const update of (await connect(`http://${address}`)).follow("r")) take(update.skipped);
} else if (how === "bare") {
  const socket = new WebSocket(`ws://${address}/`);
  /** @param {string} method @param {object} params */
  const send = (method, params) => socket.send(JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }));
  socket.on("open", () => {
    send("initialize", { protocolVersions: ["1.0.0"], clientId: "bare" });
    send("resources/subscribe", { name: "r", subscriptionId: "s", follow: true });
  });
  socket.on("message", (frame) => {
    const { params } = JSON.parse(String(frame));
    if (params) take(params.skipped);
  });
}
