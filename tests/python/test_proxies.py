"""The Python client and the command behind the proxy that the environment names, and the command behind any proxy."""

import base64
import contextlib
import os
import select
import socket
import ssl
import subprocess
import sys

import pytest
from conftest import BINARY, until
from proxy import Proxy
from tidings_client.settings import Settings


class ForwardProxy(Proxy):
    """It takes any host for the test's own server, and plays that server's end of TLS."""

    def __init__(self, port, tls):
        self.tls = tls
        self.heads = []
        super().__init__(port)

    def serve(self, client, port):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += client.recv(1)
        self.heads.append(head.decode().lower())
        server = socket.create_connection(("127.0.0.1", port))
        if head.startswith(b"CONNECT "):
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            client = self.tls.wrap_socket(client, server_side=True) if self.tls else client
        else:
            server.sendall(head)
        # One thread serves both directions, because two may not share a TLS socket.
        with client, server, contextlib.suppress(OSError):
            while True:
                source = client if self.tls and client.pending() else select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)


def tls_for_the_test_host(rig):
    subject = ["-subj", "/CN=tidings.test", "-addext", "subjectAltName=DNS:tidings.test", "-addext", "basicConstraints=CA:false"]
    files = ["-keyout", rig.folder / "tls.key", "-out", rig.folder / "tls.pem"]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(rig.folder / "tls.pem", rig.folder / "tls.key")
    return tls


PROGRAM = """
import asyncio, sys, tidings_client
async def main():
    async with tidings_client.connect(sys.argv[1], token="publisher") as tidings:
        print(await tidings.read("v"))
asyncio.run(main())
"""


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_remote_server_is_reached_through_the_proxy_and_a_local_one_is_not(rig, scheme):
    server = rig.serve()
    server.http.put("/resources/v", json=7)
    proxy = ForwardProxy(server.port, tls_for_the_test_host(rig) if scheme == "https" else None)
    environment = {name: text for name, text in os.environ.items() if not name.lower().endswith("_proxy")}
    environment[f"{scheme.upper()}_PROXY"] = f"http://me:p%40ss@127.0.0.1:{proxy.port}"
    environment |= {"SSL_CERT_FILE": str(rig.folder / "tls.pem"), "TIDINGS_TOKEN": "publisher"}
    credentials = f"proxy-authorization: basic {base64.b64encode(b'me:p@ss').decode().lower()}"
    for url, connections in [(server.url, 0), (f"{scheme}://tidings.test", 4)]:
        for command in [
            [sys.executable, "-c", PROGRAM, url],
            [BINARY, "read", "v", "--url", url],
            [BINARY, "follow", "v", "--url", url],
        ]:
            assert rig.run(*command, env=environment, stdout=subprocess.PIPE).process.stdout.readline() == "7\n"
        assert len(proxy.heads) == connections
    assert all("tidings.test" in head and credentials in head for head in proxy.heads)


def test_no_proxy_and_the_scheme_decide_for_python(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", "other.test, inside.test")
    assert Settings("wss://tidings.test", None, 1, 1).proxy == "http://proxy.test:3128"
    for url in ["http://tidings.test", "https://a.inside.test:7480", "https://localhost", "https://[::1]:7480"]:
        assert Settings(url, None, 1, 1).proxy is None


@pytest.mark.parametrize("status", [404, 429, 521])
def test_the_command_follows_through_a_proxys_own_page(rig, status):
    server = rig.serve()
    server.http.put("/resources/v", json=1)
    proxy = Proxy(server.port)
    lines = rig.run(BINARY, "follow", "v", "--url", proxy.url, "--token=publisher", stdout=subprocess.PIPE).process.stdout
    assert lines.readline() == "1\n"
    proxy.status = status
    proxy.reset()
    until("a second attempt", lambda: proxy.pages >= 2)
    server.http.put("/resources/v", json=2)
    proxy.status = None
    assert lines.readline() == "2\n"
