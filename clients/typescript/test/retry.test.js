import assert from "node:assert/strict";
import { test } from "node:test";
import { ConnectionLost, Refused, Unavailable } from "tidings-client";
import { Heartbeat, Reconnecting } from "../dist/retry.js";

test("a 401 is waited out for two minutes, and only with a token function", () => {
  const unauthorized = new Refused(401, "");
  assert(new Reconnecting(false).isHopeless(unauthorized, 0));
  const reconnecting = new Reconnecting(true);
  for (const [seconds, failure, isHopeless] of [
    [0, unauthorized, false],
    [119, unauthorized, false],
    [500, new ConnectionLost(), false],
    [501, new Unavailable(-32013, ""), false],
    [502, new Refused(404, ""), false],
    [503, new Refused(500, ""), false],
    [600, unauthorized, false],
    [719, unauthorized, false],
    [720, unauthorized, true],
    [721, new Refused(403, ""), true],
    [722, new Refused(-32005, ""), true],
  ]) {
    assert.equal(reconnecting.isHopeless(failure, seconds * 1000), isHopeless, String(seconds));
  }
});

test("only a browser's patience doubles after a drop, until the link is fast again", () => {
  for (const [seesEveryByte, expected] of [
    [true, [1, 1, 1, 1, 1]],
    [false, [1, 2, 4, 8, 1]],
  ]) {
    const heartbeat = new Heartbeat(1000);
    const silentBeatsAfter = (promptBeats) => {
      for (let beat = 0; beat < promptBeats; beat++) assert(!heartbeat.isDead(true, seesEveryByte));
      let silentBeats = 1;
      while (!heartbeat.isDead(false, seesEveryByte)) silentBeats++;
      return silentBeats;
    };
    assert.deepEqual([1, 1, 1, 9, 10].map(silentBeatsAfter), expected);
  }
});
