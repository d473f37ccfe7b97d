"""A token from PyJWT, `examples/mirror.py`, and Chromium's `EventSource`, against a real server.

Usage: python sidecar.py PATH_TO_TIDINGS
"""

import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import jwt

KEY = "k" * 32


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def check_tokens(url, claims):
    def answer(token):
        try:
            return str(urlopen(f"{url}/resources?tkn={token}").status)
        except HTTPError as refusal:
            return f"{refusal.code} {refusal.read().decode()}"

    assert answer(jwt.encode({**claims, "iat": time.time(), "exp": time.time() + 60.5}, KEY)) == "200"
    for token, naming in [
        (jwt.encode(claims, None, algorithm="none"), "algorithm"),
        (jwt.encode({"sub": "a"}, KEY), "exp"),
        (jwt.encode({**claims, "nbf": claims["exp"]}, KEY), "nbf"),
        (jwt.encode({**claims, "tidings": {"raed": []}}, KEY), "raed"),
        (jwt.encode({**claims, "tidings": {"read": ["app"]}}, KEY), "absolute"),
    ]:
        assert answer(token).startswith("401") and naming in answer(token), answer(token)


def check_mirror(url, token, app, copy):
    example = Path(__file__).parents[2] / "examples/mirror.py"
    subprocess.run("mkdir d; echo 1 >'d/a é'; echo 2 >b", shell=True, cwd=app, check=True)
    with running(sys.executable, example, url, app, copy, env={"TIDINGS_TOKEN": token}):
        for script in [":", "mv d e; rm b; mkdir b; seq 99999 >b/c", "rm -r b; echo 3 >b; echo 4 >>e/a*"]:
            subprocess.run(script, shell=True, cwd=app, check=True)
            deadline = time.time() + 60
            while subprocess.run(["diff", "-r", app, copy], capture_output=True, check=False).returncode:
                assert time.time() < deadline, f"the copy differs after {script}"
                time.sleep(0.05)


class Page(BaseHTTPRequestHandler):
    """Serves a page that posts back what its `EventSource` hears."""

    source, heard = None, queue.Queue()

    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()
        script = f"""let sent = Promise.resolve();
            const tell = (body) => (sent = sent.then(() => fetch("/", {{method: "POST", body}})));
            const source = new EventSource("{self.source}");
            source.onopen = () => tell("open");
            source.onmessage = ({{data}}) => JSON.parse(data).changes.forEach(({{uri}}) => tell(uri.split("/").pop()));"""
        self.wfile.write(f"<script>{script}</script>".encode())

    def do_POST(self):
        self.heard.put(self.rfile.read(int(self.headers["content-length"])).decode())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def check_event_source(url, token, app, page_url, profile):
    relay, links, is_passing = socket.create_server(("127.0.0.1", 0)), [], threading.Event()

    def pour(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def pass_on():
        while True:
            browser = relay.accept()[0]
            is_passing.wait()
            server = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
            links.extend([browser, server])
            in_background(pour, browser, server)
            in_background(pour, server, browser)

    is_passing.set()
    in_background(pass_on)
    Page.source = f"http://127.0.0.1:{relay.getsockname()[1]}/events?tkn={token}"
    options = ["--headless", "--no-sandbox", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with running("chromium", *options, f"--user-data-dir={profile}", page_url, stderr=subprocess.DEVNULL):
        assert Page.heard.get(timeout=60) == "open"
        (app / "before").mkdir()
        assert Page.heard.get(timeout=60) == "before"
        is_passing.clear()
        for link in links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        (app / "during").mkdir()
        is_passing.set()
        assert [Page.heard.get(timeout=60) for _ in range(2)] == ["open", "during"]
        (app.parent / "outside").mkdir()
        (app / "after").mkdir()
        assert Page.heard.get(timeout=60) == "after"


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
    scratch, pages = Path(name).resolve(), ThreadingHTTPServer(("127.0.0.1", 0), Page)
    granted, origin = scratch / "root/app", f"http://127.0.0.1:{pages.server_port}"
    granted.mkdir(parents=True)
    (scratch / "key").write_text(KEY + "\n")
    in_background(pages.serve_forever)
    serve = ["serve", granted.parent, "--listen=127.0.0.1:0", f"--signing-key-file={scratch}/key", f"--allow-origin={origin}"]
    with running(sys.argv[1], *serve, stdout=subprocess.PIPE) as tidings:
        address = tidings.stdout.readline().split()[-1]
        payload = {"sub": "agent-7", "exp": int(time.time()) + 600, "tidings": {"read": [str(granted)]}}
        check_tokens(address, payload)
        check_mirror(address, jwt.encode(payload, KEY), granted, scratch / "copy")
        check_event_source(address, jwt.encode(payload, KEY), granted, origin, scratch / "profile")
print("ok: PyJWT, the mirror example and EventSource")
