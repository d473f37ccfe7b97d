"""Arms `watchfiles` on a folder, writes to its files, and prints the times as JSON.

The writes are timed inside this process, so the peer pays for no socket.
"""

import json
import sys
import time
from pathlib import Path

from watchfiles import watch

PAUSE_SECONDS = 0.005


def main(root: Path, writes: int) -> None:
    # Its filter only drops events, so it has no way to leave a folder unwatched. 1 ms is its least delay.
    batches = watch(root, watch_filter=None, debounce=1, step=1, rust_timeout=1, yield_on_timeout=True)
    started = time.perf_counter()
    next(batches)
    arm_ms = (time.perf_counter() - started) * 1000
    delays_ms = []
    for number in range(writes):
        time.sleep(PAUSE_SECONDS)
        file = root / str(number)
        started = time.perf_counter()
        file.write_text("x")
        while not any(path == str(file) for _, path in next(batches)):
            pass
        delays_ms.append((time.perf_counter() - started) * 1000)
    print(json.dumps({"armMs": arm_ms, "delaysMs": delays_ms}))


main(Path(sys.argv[1]), int(sys.argv[2]))
