"""One WebSocket, and the HTTP connections that live and die with it."""

import asyncio
import contextlib
import itertools
import json
import math
import ssl
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from .errors import ConnectionLost, Refused, http_refusal
from .token import Token

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Settings:
    url: str
    token: Token
    timeout: float
    heartbeat: float
    tls: ssl.SSLContext | None


class Listener(Protocol):
    """Takes the server's messages for one subscription, channel or invocation."""

    def hear(self, message: Json, frame: bytes) -> None: ...

    def wake(self) -> None:
        """The connection has ended."""


class Connection:
    def __init__(self, socket: ClientConnection, settings: Settings) -> None:
        self._socket = socket
        self._settings = settings
        # Without TLS there is nothing to verify, and loading the certificates would slow each connection.
        self._http = httpx.AsyncClient(base_url=settings.url, verify=settings.tls or False, trust_env=False)
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Json | None]] = {}
        self._listeners: dict[str, Listener] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self.is_open = True
        self.reading = asyncio.create_task(self._read())

    @classmethod
    async def open(cls, settings: Settings) -> "Connection":
        expiry = settings.token.expiry
        try:
            socket = await connect(
                "ws" + settings.url.removeprefix("http") + "/",
                additional_headers=settings.token.headers,
                ssl=settings.tls,
                proxy=None,
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                open_timeout=settings.heartbeat,
                ping_interval=settings.heartbeat,
                ping_timeout=settings.heartbeat,
                close_timeout=1,
            )
        except InvalidStatus as refusal:
            raise failure_of(refusal.response.status_code, refusal.response.body, expiry) from None
        except (OSError, EOFError, asyncio.TimeoutError, WebSocketException) as failure:
            raise ConnectionLost(f"cannot reach {settings.url}: {failure}") from failure
        return cls(socket, settings)

    async def close(self) -> None:
        await self._socket.close()
        await self.reading

    async def _read(self) -> None:
        try:
            with contextlib.suppress(ConnectionClosed):
                while True:
                    self._dispatch(await self._socket.recv(decode=False))
        finally:
            self.is_open = False
            for reply in self._replies.values():
                if not reply.done():
                    reply.set_result(None)
            for listener in self._listeners.values():
                listener.wake()
            for task in self._tasks:
                task.cancel()
            await self._socket.close()
            await self._http.aclose()

    def _dispatch(self, frame: bytes) -> None:
        message = json.loads(frame.decode())
        if "method" in message:
            params = message.get("params", {})
            key = params.get("subscriptionId") or params.get("channel") or params.get("invocationId")
            if listener := self._listeners.get(key):
                listener.hear(message, frame)
        elif (reply := self._replies.get(message["id"])) and not reply.done():
            reply.set_result(message)

    @contextlib.contextmanager
    def listening(self, key: str, listener: Listener, farewell: str, params: Json) -> Iterator[None]:
        """On the way out it sends the notification `farewell`, which ends what was listened to."""
        self._listeners[key] = listener
        try:
            yield
        finally:
            del self._listeners[key]
            if self.is_open:
                self.spawn(lambda: self.send(method=farewell, params=params))

    def spawn(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> asyncio.Task[Any]:
        """The task is cancelled when the connection ends."""
        task = asyncio.create_task(work())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def send(self, **message: Any) -> None:
        # The reading task sees the same end, and fails whatever waits for an answer.
        with contextlib.suppress(ConnectionClosed):
            await self._socket.send(json.dumps({"jsonrpc": "2.0", **message}, allow_nan=False))

    async def call(self, method: str, /, **params: Any) -> Any:
        if not self.is_open:
            raise ConnectionLost(f"the connection ended before {method}")
        number = next(self._ids)
        self._replies[number] = asyncio.get_running_loop().create_future()
        try:
            await self.send(id=number, method=method, params=params)
            reply = await self._replies[number]
        finally:
            del self._replies[number]
        if reply is None:
            raise ConnectionLost(f"the connection ended during {method}")
        if error := reply.get("error"):
            raise Refused(error["code"], error["message"], error.get("data"))
        return reply["result"]

    async def fetch(
        self, method: str, route: str, *, headers: dict[str, str] | None = None, wait: float = 0, **options: Any
    ) -> httpx.Response:
        """`wait` is how long the server is asked to hold the call."""
        if not self.is_open:
            raise ConnectionLost(f"the connection ended before {method} {route}")
        token = self._settings.token
        expiry = token.expiry
        headers = {**token.headers, **(headers or {})}
        timeout = self._settings.timeout + wait
        request = self.spawn(lambda: self._http.request(method, route, headers=headers, timeout=timeout, **options))
        try:
            await asyncio.wait([request])
        finally:
            request.cancel()
        if request.cancelled():
            raise ConnectionLost(f"the connection ended during {method} {route}")
        try:
            response: httpx.Response = request.result()
        except httpx.TransportError as failure:
            raise ConnectionLost(f"no answer to {method} {route}: {failure!r}") from failure
        if not response.is_success:
            raise failure_of(response.status_code, response.content, expiry)
        return response


def failure_of(status: int, body: bytes | bytearray, expiry: float = math.inf) -> Exception:
    """A token that ran out on its way is a slow network, and the next one may well be taken."""
    refusal = http_refusal(status, body)
    if status == 401 and expiry <= time.time() and "expired" in refusal.cause:
        return ConnectionLost(str(refusal))
    return refusal
