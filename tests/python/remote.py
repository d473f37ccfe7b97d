"""A client of either language in a process of its own, so that one test serves both."""

import itertools
import json
import subprocess
import sys
import threading
from collections import defaultdict
from concurrent.futures import Future

import pytest
from conftest import CHECKOUT, until

PUPPETS = {
    "python": [sys.executable, CHECKOUT / "tests/python/puppet.py"],
    "typescript": ["node", CHECKOUT / "clients/typescript/test/puppet.js"],
}

in_both_languages = pytest.mark.parametrize("language", PUPPETS)
# A small value goes over the WebSocket, and a large one over HTTP. This one is short in characters, but not in bytes.
at_both_sizes = pytest.mark.parametrize("ballast", ["", "x" * 2_200_000 + "字" * 700_000], ids=["small", "large"])


class Failure(Exception):
    def __init__(self, kinds, code, revision, text):
        super().__init__(kinds, code, text)
        self.kinds, self.code, self.revision, self.text = set(kinds) - {"TidingsError"}, code, revision, text


class Remote:
    """Any attribute is a call of the client. `heard` has the puppet's events by their kind."""

    def __init__(self, rig, language, url, **options):
        if "token_file" not in options:
            options.setdefault("token", "publisher")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.program = rig.run(*PUPPETS[language], url, json.dumps(options, default=str), **pipes)
        self.heard = defaultdict(list)
        self.ids = itertools.count()
        self.answers = defaultdict(Future)
        threading.Thread(target=self.listen, daemon=True).start()
        self.hears("state", "connected")

    def listen(self):
        for message in map(json.loads, self.program.process.stdout):
            if "event" in message:
                self.heard[message["event"]].append(message["value"])
            elif "error" in message:
                self.answers[message["id"]].set_exception(Failure(**message["error"]))
            else:
                self.answers[message["id"]].set_result(message["result"])

    def begin(self, call, *arguments, **options):
        number = next(self.ids)
        answer = self.answers[number]
        line = json.dumps({"id": number, "call": call, "arguments": arguments, "options": options}, default=str)
        print(line, file=self.program.process.stdin, flush=True)
        return answer

    def __getattr__(self, call):
        return lambda *arguments, **options: self.begin(call, *arguments, **options).result(120)

    def failure(self, call, *arguments, **options):
        failure = self.begin(call, *arguments, **options).exception(120)
        assert failure, f"{call} succeeded"
        return failure

    def hears(self, kind, value, times=1):
        until(f"the {kind} {value!r:.100}", lambda: self.heard[kind].count(value) >= times)

    def follows(self, server, name, value):
        """Publishes past the client, and waits until its `follow` has the value."""
        server.http.put(f"/resources/{name}", json=value).raise_for_status()
        self.hears("update", [name, value])
