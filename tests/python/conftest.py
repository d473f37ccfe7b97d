"""Real servers for the tests that pytest runs. TIDINGS_BINARY names the program."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import httpx
import jwt
import pytest

BINARY = os.environ["TIDINGS_BINARY"]
CHECKOUT = Path(__file__).parents[2]
KEY = "k" * 32


def until(what, holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def mint(seconds=600, key=KEY, **grants):
    return jwt.encode({"sub": "agent", "exp": time.time() + seconds, "tidings": grants}, key)


def replace_text(path, text):
    """A reader never sees the file half written."""
    path.with_suffix(".next").write_text(text)
    path.with_suffix(".next").replace(path)


class Program:
    def __init__(self, command, options):
        self.command, self.options = command, options
        self.start()

    def start(self):
        self.process = subprocess.Popen(self.command, text=True, start_new_session=True, **self.options)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Server(Program):
    """It comes back on the same port. `http` has the publishers' token."""

    def start(self):
        super().start()
        self.url = self.process.stdout.readline().split()[-1]
        self.port = int(self.url.rpartition(":")[2])
        self.command = [word.replace(":0", f":{self.port}") if word.startswith("--listen") else word for word in self.command]
        self.http = httpx.Client(base_url=self.url, headers={"authorization": "Bearer publisher"}, trust_env=False, timeout=60)

    def metric(self, name):
        return next(
            int(line.split()[1]) for line in self.http.get("/metrics").text.splitlines() if line.startswith(f"tidings_{name} ")
        )


class Rig:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.root = folder, stack, folder / "root"
        self.root.mkdir()
        (folder / "key").write_text(KEY)

    def run(self, *command, kind=Program, **options):
        options = {"cwd": self.folder, "env": {**os.environ, "HOME": str(self.folder)}, **options}
        program = kind([str(word) for word in command], options)
        self.stack.callback(program.kill)
        return program

    def serve(self, *options, **how):
        keys = ["--signing-key-file=key", "--publish-token=publisher", "--writable", "--log-level=warn"]
        command = [BINARY, "serve", self.root, "--listen=127.0.0.1:0", *keys, *options]
        return self.run(*command, kind=Server, stdout=subprocess.PIPE, **how)

    def nats(self):
        port = free_port()
        nats = self.run("nats-server", "-js", "-sd", "nats", "-a", "127.0.0.1", "-p", port, stderr=subprocess.DEVNULL)
        nats.port = port
        nats.url = f"nats://127.0.0.1:{port}"
        until("NATS", lambda: is_listening(port))
        return nats

    def nginx(self, *ports):
        """The shipped configuration, with only its addresses changed."""
        port = free_port()
        recipe = (CHECKOUT / "docker/nginx.conf").read_text().replace("listen 8080", f"listen 127.0.0.1:{port}")
        for number in range(3):
            recipe = recipe.replace(f"tidings-{number + 1}:7480 resolve", f"127.0.0.1:{ports[number % len(ports)]}")
        scratch = "".join(f"{kind}_temp_path {self.folder};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
        (self.folder / "nginx.conf").write_text(recipe.replace("http {", "http {" + scratch, 1))
        options = "daemon off; master_process off; pid nginx.pid;"
        self.run("nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "nginx.log", "-g", options)
        until("nginx", lambda: is_listening(port))
        return f"http://127.0.0.1:{port}"

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True)


@pytest.fixture
def rig(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Rig(tmp_path.resolve(), stack)
