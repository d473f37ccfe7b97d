"""Drives a real server with the Python `mcp` package's client, unchanged.

Usage: python mcp_client.py PATH_TO_TIDINGS
"""

import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from mcp import Client, StdioServerParameters


async def tour(server: str | StdioServerParameters, mode: str, root: Path, new_folder: str) -> None:
    async with Client(server, mode=mode, read_timeout_seconds=60) as client:
        [resource] = (await client.list_resources()).resources
        assert str(resource.uri) == "tidings://resources/app%3A%2F%2Fconfig", resource
        [content] = (await client.read_resource(str(resource.uri))).contents
        assert json.loads(content.text) == {"debug": True}, content
        assert "changes_since" in [tool.name for tool in (await client.list_tools()).tools]

        cursor = (await client.call_tool("changes_since", {})).structured_content["cursor"]
        (root / new_folder).mkdir()
        page = (await client.call_tool("changes_since", {"cursor": cursor, "waitMs": 30000})).structured_content
        assert page["changes"] == [{"uri": (root / new_folder).as_uri(), "type": "added"}], page

        # On stdio the process has a reader of its own.
        reader = {"reader": new_folder} if isinstance(server, str) else {}
        [first] = (await client.call_tool("what_changed", reader)).content
        assert ("is fresh" if reader else "Nothing has changed.") in first.text, first
        (root / new_folder / "a.txt").write_text("a")
        answer = await client.call_tool("what_changed", reader)
        assert answer.structured_content is None, answer
        assert answer.content[0].text.endswith(f"\nadded {new_folder}/a.txt\n"), answer
    print(f"ok: {new_folder}")


async def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        (root / "config.json").write_text('{"debug": true}')
        options = [str(root), "--file", f"app://config={root / 'config.json'}"]
        serve = [binary, "serve", *options, "--listen", "127.0.0.1:0"]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().split()[-1] + "/mcp"
                for mode in ("auto", "legacy"):
                    await tour(url, mode, root, f"http-{mode}")
                    await tour(StdioServerParameters(command=binary, args=["mcp", *options]), mode, root, f"stdio-{mode}")
            finally:
                server.terminate()


asyncio.run(main(sys.argv[1]))
