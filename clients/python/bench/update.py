"""Prints a line once it is connected, and waits for one. Then it adds 1 to `n` COUNT times, and prints each one's ms.

Usage: python update.py ADDRESS COUNT
"""

import asyncio
import sys
import time

import tidings_client


async def main(address: str, count: int) -> None:
    async with tidings_client.connect(f"http://{address}") as tidings:
        print("ready", flush=True)
        await asyncio.to_thread(input)
        times = []
        for _ in range(count):
            started = time.perf_counter()
            await tidings.update("n", lambda number: (number or 0) + 1)
            times.append((time.perf_counter() - started) * 1000)
        print(*times, flush=True)
        # Exiting would take the CPU from the clients that are not done yet.
        await asyncio.Event().wait()


if len(sys.argv) > 1:
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
