"""The Python `mcp` client drives examples/deploys.py through a real server.

Usage: python apps.py PATH_TO_TIDINGS
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from mcp import Client
from mcp.types import ElicitResult

EXAMPLE = Path(__file__).parents[2] / "examples/deploys.py"


async def until(holds):
    async with asyncio.timeout(60):
        while not await holds():
            await asyncio.sleep(0.02)


async def tour(url):
    questions, percents = [], []

    async def answer(_context, params):
        questions.append(params.message)
        return ElicitResult(action="decline" if "bad" in params.message else "accept", content={})

    async def note(progress, _total, _message):
        percents.append(progress)

    async with Client(url, mode="legacy", elicitation_callback=answer, read_timeout_seconds=60) as client:

        async def is_attached():
            return bool((await client.list_resources()).resources)

        async def state_is(**state):
            [content] = (await client.read_resource("tidings://resources/deploys__state")).contents
            return json.loads(content.text) == state

        await until(is_attached)
        done = await client.call_tool("deploys__deploy", {"tag": "v1", "seconds": 0.2}, progress_callback=note)
        assert done.structured_content == {"live": "v1", "rollingOut": None}, done
        assert (questions, percents) == (["Roll out v1?"], [0, 50]), (questions, percents)

        declined = await client.call_tool("deploys__deploy", {"tag": "bad"})
        assert declined.is_error and "Declined" in declined.content[0].text, declined

        slow = asyncio.create_task(client.call_tool("deploys__deploy", {"tag": "v2", "seconds": 3600}))
        await until(lambda: state_is(live="v1", rollingOut="v2"))
        slow.cancel()
        async with asyncio.timeout(30):
            await until(lambda: state_is(live="v1", rollingOut=None))
    print("ok: progress, a confirmation and a cancellation reach a Python app")


with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as root:
    options = {"env": {**os.environ, "HOME": home}, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.argv[1], "serve", root, "--listen", "127.0.0.1:0", "--attach", "Deploys"], **options) as server:
        url = server.stdout.readline().split()[-1]
        with subprocess.Popen([sys.executable, EXAMPLE], **options) as app:
            try:
                asyncio.run(tour(url + "/mcp"))
            finally:
                app.terminate()
                server.terminate()
