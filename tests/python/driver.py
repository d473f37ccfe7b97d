"""For test_rough_network.py: mirrors a folder with examples/mirror.py, and prints the updates of a pattern."""

import asyncio
import json
import sys
from pathlib import Path

from conftest import CHECKOUT, mint
from tidings_client import connect

sys.path.append(str(CHECKOUT / "examples"))
from mirror import mirror  # noqa: E402


async def follow(tidings):
    async for update in tidings.follow(pattern="v/*"):
        print("value", json.dumps([update.name, update.value]), flush=True)


async def main(url, folder, copy):
    async with connect(url, token=lambda: mint(2, read=[folder], follow=["*"]), heartbeat=1, timeout=2) as tidings:
        await asyncio.gather(follow(tidings), mirror(tidings, folder, Path(copy)))


asyncio.run(main(*sys.argv[1:]))
