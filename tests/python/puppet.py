"""Makes the Python client's calls that remote.py sends to its stdin. clients/typescript/test/puppet.js is its twin."""

import asyncio
import contextlib
import dataclasses
import json
import sys
import time
from pathlib import Path

import tidings_client

KINDS = ["TidingsError", "Refused", "Conflict", "ConnectionLost", "Unavailable"]


def say(**message):
    print(json.dumps(message, default=dataclasses.asdict), flush=True)


def described(error):
    kinds = [kind for kind in KINDS if isinstance(error, getattr(tidings_client, kind))]
    return {
        "kinds": kinds,
        "code": getattr(error, "code", None),
        "revision": getattr(error, "revision", None),
        "text": str(error),
    }


def token_from(file):
    text = Path(file).read_text()
    say(event="token", value=text)
    if text == "block":
        time.sleep(3600)
    if text == "fail":
        raise OSError("the identity provider is down")
    return asyncio.Event().wait() if text == "hang" else text


class Puppet:
    def __init__(self, tidings):
        self.tidings = tidings
        self.presence = contextlib.AsyncExitStack()

    def __getattr__(self, name):
        return getattr(self.tidings, name)

    async def state(self):
        return self.tidings.state

    async def count_up(self, name, ballast=""):
        def change(before):
            say(event="change", value=before and before["count"])
            return {"count": (before["count"] if before else 0) + 1, "ballast": ballast}

        return (await self.tidings.update(name, change))["count"]

    async def follow(self, pattern):
        async for update in self.tidings.follow(pattern=pattern):
            say(event="update", value=[update.name, "removed" if update.removed else "error" if update.error else update.value])

    async def watch(self, path, **options):
        async with self.tidings.watch(path, **options) as watch:
            return watch.paths

    async def keep_alive(self, name, value, **options):
        await self.presence.enter_async_context(self.tidings.keep_alive(name, value, **options))

    async def end_presence(self):
        await self.presence.aclose()

    async def read_file(self, path):
        return (await self.tidings.read_file(path)).content.decode()


async def answer(puppet, id, call, arguments, options):
    try:
        say(id=id, result=await getattr(puppet, call)(*arguments, **options))
    except Exception as error:
        say(id=id, error=described(error))


async def main(url, options):
    if file := options.pop("token_file", None):
        options["token"] = lambda: token_from(file)
    async with tidings_client.connect(url, on_state=lambda state: say(event="state", value=state), **options) as tidings:
        puppet = Puppet(tidings)
        calls = []
        while line := await asyncio.to_thread(sys.stdin.readline):
            calls.append(asyncio.create_task(answer(puppet, **json.loads(line))))


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
