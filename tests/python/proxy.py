"""A TCP proxy on loopback that misbehaves when it is told to."""

import contextlib
import json
import math
import socket
import struct
import threading
import time

from websockets.frames import Opcode
from websockets.protocol import State
from websockets.server import ServerProtocol


class Proxy:
    def __init__(self, *ports):
        self.ports = list(ports)
        self.delay = 0
        self.bytes_per_second = math.inf
        # With a status, it answers each new connection with an error page of its own.
        self.status = None
        self.pages = 0
        # With a port, it sends there whatever is not a WebSocket.
        self.port_for_http = None
        # A connection whose first request begins with these bytes is dropped in place of its next answer.
        self.loses_answers_to = None
        self.answered = 0
        self.requests = []
        self.links = []
        self.swallowed = set()
        self.is_swallowing = False
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            client, _ = self.listener.accept()
            self.links.append(client)
            self.ports.append(self.ports.pop(0))
            if not self.is_swallowing:
                threading.Thread(target=self.serve, args=[client, self.ports[0]], daemon=True).start()

    def serve(self, client, port):
        try:
            if status := self.status:
                client.recv(65536)
                client.sendall(b"HTTP/1.1 %d Sorry\r\ncontent-length: 9\r\nconnection: close\r\n\r\n<p>No</p>" % status)
                self.pages += 1
                return client.close()
            if self.port_for_http and b"upgrade: websocket" not in client.recv(4096, socket.MSG_PEEK).lower():
                port = self.port_for_http
            server = socket.create_connection(("127.0.0.1", port))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:
            return client.close()
        self.links.append(server)
        sent = bytearray()
        self.requests.append(sent)
        threading.Thread(target=self.pour, args=[server, client, sent, True], daemon=True).start()
        self.pour(client, server, sent, False)

    def pour(self, source, sink, sent, is_answer):
        with contextlib.suppress(OSError):
            while data := source.recv(65536 if self.bytes_per_second == math.inf else 4096):
                if not is_answer:
                    sent += data
                elif self.loses_answers_to and sent.startswith(self.loses_answers_to):
                    break
                else:
                    self.answered += len(data)
                time.sleep(self.delay + len(data) / self.bytes_per_second)
                if source not in self.swallowed:
                    sink.sendall(data)
        if source not in self.swallowed:
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

    def calls(self, method):
        """The params of each call of this method that has passed on a WebSocket."""
        found = []
        for sent in self.requests:
            head, _, frames = bytes(sent).partition(b"\r\n\r\n")
            if b"upgrade: websocket" in head.lower():
                parser = ServerProtocol(state=State.OPEN)
                parser.receive_data(frames)
                messages = [json.loads(frame.data) for frame in parser.events_received() if frame.opcode == Opcode.TEXT]
                found += [message.get("params") for message in messages if message.get("method") == method]
        return found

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
