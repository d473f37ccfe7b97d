"""One WebSocket, and the HTTP connections that live and die with it."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Protocol

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from .errors import RPC_UNAVAILABLE, ConnectionLost, Unavailable, http_refusal, refusal
from .retry import within
from .settings import Settings
from .values import Json, parse_leniently

DECODER = json.JSONDecoder()
MAX_MESSAGE_BYTES = 16 * 2**20
# Nothing is received during an upload, so a request gets time for its body at this many bytes a second.
SLOWEST_UPLOAD = 10_000


class Listener(Protocol):
    """Takes the server's messages for one subscription, channel or invocation."""

    def hear(self, message: Json, frame: bytes) -> None:
        """A message that Python could not parse whole has the error under `unparsable`."""

    def wake(self) -> None:
        """The connection has ended."""


class Socket(ClientConnection):
    """Counts the bytes that arrive, because on a slow link an answer may wait behind a large message."""

    received = 0

    def data_received(self, data: bytes) -> None:
        self.received += len(data)
        super().data_received(data)


class Connection:
    def __init__(self, socket: Socket, settings: Settings) -> None:
        self._socket = socket
        self._settings = settings
        # Without TLS there is nothing to verify, and loading the certificates would slow each connection.
        self._http = httpx.AsyncClient(
            base_url=settings.url, verify=settings.tls or False, proxy=settings.proxy, trust_env=False
        )
        self._ids = itertools.count(1)
        self._replies: dict[int, asyncio.Future[Json | None]] = {}
        self._listeners: dict[str, Listener] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        # For each write in flight, how many seconds its upload may take.
        self._uploads: list[float] = []
        self.is_open = True
        self.reading = asyncio.create_task(self._read())
        self.spawn(self._send_heartbeats)

    @classmethod
    async def open(cls, settings: Settings) -> "Connection":
        try:
            socket = await connect(
                "ws" + settings.url.removeprefix("http") + "/",
                additional_headers=settings.token.headers,
                ssl=settings.tls,
                proxy=settings.proxy,
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                open_timeout=2 * settings.heartbeat,
                ping_interval=None,
                close_timeout=1,
                create_connection=Socket,
            )
        except InvalidStatus as refused:
            raise http_refusal(refused.response.status_code, refused.response.body) from None
        except (OSError, EOFError, asyncio.TimeoutError, WebSocketException) as failure:
            route = " through the environment's proxy" if settings.proxy else ""
            raise ConnectionLost(f"cannot reach {settings.url}{route}: {failure}") from failure
        assert isinstance(socket, Socket)
        return cls(socket, settings)

    async def close(self) -> None:
        await self._socket.close()
        await asyncio.wait([self.reading])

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

    async def _send_heartbeats(self) -> None:
        heartbeat = self._settings.heartbeat
        received = None
        silent_beats = 0
        while True:
            await asyncio.sleep(heartbeat)
            silent_beats = silent_beats + 1 if received == self._socket.received else 0
            # A ping waits behind an upload.
            if silent_beats > round(max(self._uploads, default=0) / heartbeat):
                return self._socket.transport.abort()
            received = self._socket.received
            self.spawn(lambda: self.send(id=0, method="ping"))
            # The ping leaves before its time starts, in case the program then blocks the event loop.
            await asyncio.sleep(0)

    def _dispatch(self, frame: bytes) -> None:
        try:
            # A frame has no white space around it, and `json.loads` would spend time looking for some.
            message, _ = DECODER.raw_decode(frame.decode())
        except ValueError as error:
            message = {**parse_leniently(frame), "unparsable": error}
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
        if not self.is_open:
            task.cancel()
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
        if "unparsable" in reply:
            raise reply["unparsable"]
        if error := reply.get("error"):
            raise refusal(error["code"], error["message"], error.get("data"))
        return reply["result"]

    async def write(self, method: str, params: Json, size: int = 0) -> Any:
        """Calls a method that changes something. `size` is that of a value among the params."""
        upload_seconds = size / SLOWEST_UPLOAD
        self._uploads.append(upload_seconds)
        try:
            timeout = self._settings.timeout + upload_seconds
            call = self.call(method, **params)
            return await within(timeout, call, f"the answer to {method}", lambda: self._socket.received)
        except Unavailable as failure:
            # Another replica may still reach its store. Moving there must not break a call in flight.
            if failure.code == RPC_UNAVAILABLE and not self._replies:
                await self.close()
            raise
        finally:
            self._uploads.remove(upload_seconds)

    async def fetch(
        self,
        method: str,
        route: str,
        *,
        headers: dict[str, str] | None = None,
        content: bytes | str | None = None,
        params: Json | None = None,
        wait: float = 0,
    ) -> httpx.Response:
        """`wait` is how long the server is asked to hold the call."""
        token = self._settings.token
        headers = {**token.headers, **(headers or {})}
        upload_seconds = len(content) / SLOWEST_UPLOAD if isinstance(content, bytes | str) else 0
        # It limits each silence, so a large answer may take as long as it needs.
        timeout = self._settings.timeout + wait + upload_seconds
        request = self.spawn(
            lambda: self._http.request(method, route, headers=headers, content=content, params=params, timeout=timeout)
        )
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
        if response.is_success:
            return response
        refused = http_refusal(response.status_code, response.content)
        if refused.code == 401 and token.can_renew:
            token.renew_now()
            raise Unavailable(refused.code, refused.cause)
        raise refused
