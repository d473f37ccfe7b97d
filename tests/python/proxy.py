"""A TCP proxy on loopback that misbehaves when it is told to."""

import contextlib
import socket
import struct
import threading
import time


class Proxy:
    def __init__(self, *ports):
        self.ports = list(ports)
        self.delay = 0
        self.links = []
        self.swallowed = set()
        self.is_swallowing = False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            client, _ = self.listener.accept()
            self.links.append(client)
            self.ports.append(self.ports.pop(0))
            if self.is_swallowing:
                continue
            try:
                server = socket.create_connection(("127.0.0.1", self.ports[0]))
            except OSError:
                client.close()
                continue
            self.links.append(server)
            for ends in [(client, server), (server, client)]:
                ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pour, args=ends, daemon=True).start()

    def pour(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                time.sleep(self.delay)
                if source not in self.swallowed:
                    sink.sendall(data)
        if source not in self.swallowed:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def reset(self):
        links, self.links = self.links, []
        for link in links:
            with contextlib.suppress(OSError):
                link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                link.shutdown(socket.SHUT_RD)
                link.close()

    def swallow(self, is_swallowing):
        """The links that are open never pass anything again, not even their end. New ones do once this is off."""
        self.is_swallowing = is_swallowing
        if is_swallowing:
            self.swallowed.update(self.links)
