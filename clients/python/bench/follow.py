"""Follows `r`, and prints a line for its present value and after each COUNT updates.

Usage: python follow.py client|bare ADDRESS COUNT
"""

import asyncio
import json
import sys

import websockets.asyncio.client

import tidings_client


async def with_client(address: str, count: int) -> None:
    async with tidings_client.connect(f"http://{address}") as tidings:
        taken = 0
        async for update in tidings.follow("r"):
            assert not update.skipped
            if taken % count == 0:
                print(taken, flush=True)
            taken += 1


async def bare(address: str, count: int) -> None:
    async with websockets.asyncio.client.connect(f"ws://{address}/", compression=None, proxy=None) as socket:
        for method, params in [
            ("initialize", {"protocolVersions": ["1.0.0"], "clientId": "bare"}),
            ("resources/subscribe", {"name": "r", "subscriptionId": "s", "follow": True}),
        ]:
            await socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            await socket.recv()
        taken = 0
        async for frame in socket:
            assert "value" in json.loads(frame)["params"]
            if taken % count == 0:
                print(taken, flush=True)
            taken += 1


if len(sys.argv) > 1:
    asyncio.run((with_client if sys.argv[1] == "client" else bare)(sys.argv[2], int(sys.argv[3])))
