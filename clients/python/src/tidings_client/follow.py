"""Following a name or a pattern."""

import asyncio
import contextlib
import json
import uuid
import weakref
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from .connection import Connection
from .errors import ConnectionLost
from .retry import backoff
from .session import Session, log
from .values import Json, apply_patch, is_same, parse_leniently, text_of

# A consumer that is further behind gets only the newest value of each name, as the server has it too.
MAX_UNREAD_BYTES = 8 * 2**20
FIRST_LIST_DELAY = 0.5
LONGEST_LIST_DELAY = 30.0


@dataclass(slots=True)
class Update:
    name: str
    value: Any = None
    removed: bool = False
    skipped: int = 0
    """How many values of this name were passed over because the consumer was behind."""
    error: ValueError | None = None
    """Why Python could not parse the name's new value. `value` then means nothing."""


class Present:
    """The newest value of a name, out of the consumer's reach, so that patches find it as it came."""

    __slots__ = ("_frame", "_value")

    def __init__(self, frame: bytes) -> None:
        self._frame: bytes | None = frame
        self._value: Any = None

    def value(self) -> Any:
        if self._frame is not None:
            self._value = parse_leniently(self._frame)["params"]["value"]
            self._frame = None
        return self._value

    def patch(self, operations: list[Json]) -> str:
        """Returns the new value's text."""
        self._value = apply_patch(self.value(), operations)
        return text_of(self._value)


class Follower:
    """Stays subscribed on one connection after another, and queues the updates."""

    def __init__(self, session: Session, target: Json) -> None:
        self._session = session
        self._target = target
        self._name = target.get("name")
        self._present: dict[str, Present] = {}
        # The names that were there before a disconnect, and have not been heard of since.
        self._unconfirmed: set[str] = set()
        self._unread: deque[tuple[Update, int]] = deque()
        self._unread_bytes = 0
        self._room = MAX_UNREAD_BYTES
        self._has_news = asyncio.Event()
        self._subscribing: asyncio.Task[None] | None = None
        self._end: Exception | None = None

    def take(self) -> Update | None:
        if not self._unread:
            return None
        update, size = self._unread.popleft()
        self._unread_bytes -= size
        return update

    async def next(self) -> Update:
        if not self._subscribing and not self._end:
            self._subscribing = asyncio.create_task(self._stay_subscribed())
        while not (update := self.take()):
            if end := self._end:
                self._end = StopAsyncIteration()
                raise end
            self._room = MAX_UNREAD_BYTES
            self._has_news.clear()
            await self._has_news.wait()
        return update

    def close(self) -> None:
        self._end = StopAsyncIteration()
        self._unread.clear()
        self._has_news.set()
        if self._subscribing:
            self._subscribing.cancel()

    def wake(self) -> None:
        """`_stay_subscribed` sees the connection's end by itself."""

    def hear(self, message: Json, frame: bytes) -> None:
        params = message["params"]
        name = params.get("name", self._name)
        if "value" in params:
            value = params["value"]
            is_repeat = name in self._unconfirmed and is_same(self._present[name].value(), value)
            self._unconfirmed.discard(name)
            self._present[name] = Present(frame)
            if "unparsable" in message:
                self._add_error(name, message["unparsable"])
            elif not is_repeat:
                self._add(Update(name, value, False, params.get("skipped", 0)), len(frame))
        elif "patch" in params:
            try:
                text = self._present[name].patch(params["patch"])
            except ValueError as error:
                return self._add_error(name, error)
            self._add(Update(name, json.loads(text)), len(text))
        else:
            self._remove(name)

    def _add_error(self, name: str, error: ValueError) -> None:
        log.warning("the value of %r cannot be parsed: %s", name, error)
        # A traceback would hold on to the frame.
        self._add(Update(name, error=ValueError(*error.args)), len(name) + 300)

    def _remove(self, name: str) -> None:
        self._unconfirmed.discard(name)
        if self._present.pop(name, None):
            self._add(Update(name, removed=True), len(name) + 100)

    def _add(self, update: Update, size: int) -> None:
        self._unread.append((update, size))
        self._unread_bytes += size
        if self._unread_bytes > self._room:
            self._keep_newest()
        self._has_news.set()

    def _keep_newest(self) -> None:
        newest: dict[str, tuple[Update, int]] = {}
        for update, size in self._unread:
            if earlier := newest.pop(update.name, None):
                update = replace(update, skipped=update.skipped + earlier[0].skipped + 1)
            newest[update.name] = (update, size)
        self._unread = deque(newest.values())
        self._unread_bytes = sum(size for _, size in self._unread)
        self._room = self._unread_bytes + MAX_UNREAD_BYTES

    async def _stay_subscribed(self) -> None:
        try:
            while True:
                with contextlib.suppress(ConnectionLost):
                    await self._subscribe_until_it_ends(await self._session.connection())
        except Exception as end:
            self._end = end
            self._has_news.set()

    async def _subscribe_until_it_ends(self, connection: Connection) -> None:
        self._unconfirmed = set(self._present)
        key = uuid.uuid4().hex[:12]
        subscription = {"subscriptionId": key}
        with connection.listening(key, self, "resources/unsubscribe", subscription):
            await connection.call("resources/subscribe", **subscription, **self._target, patches=True)
            delays = backoff(FIRST_LIST_DELAY, LONGEST_LIST_DELAY)
            while self._unconfirmed and connection.is_open:
                with contextlib.suppress(ConnectionLost):
                    await self._find_removals(connection)
                # A name that is listed can still be removed before its first value is sent.
                await asyncio.wait([connection.reading], timeout=next(delays))
            await asyncio.wait([connection.reading])

    async def _find_removals(self, connection: Connection) -> None:
        """No update tells of a name that was removed during a disconnect, so this asks the same replica."""
        listed = await connection.call("resources/list", once=True)
        for name in self._unconfirmed - {resource["name"] for resource in listed["resources"]}:
            self._remove(name)


class Updates(AsyncGenerator[Update, None]):
    """The consumer's end of a follower. A real generator would end for good when a timeout cancels one step."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._close_when_dropped: weakref.finalize[Any, Any] | None = None

    async def __anext__(self) -> Update:
        if not self._close_when_dropped:
            self._close_when_dropped = weakref.finalize(self, close_soon, asyncio.get_running_loop(), self._follower)
        return self._follower.take() or await self._follower.next()

    async def asend(self, _: None, /) -> Update:
        return await anext(self)

    async def athrow(self, error: Any, *_: Any) -> NoReturn:
        self._follower.close()
        raise error


def close_soon(loop: asyncio.AbstractEventLoop, follower: Follower) -> None:
    """The garbage collector may run on any thread."""
    if not loop.is_closed():
        loop.call_soon_threadsafe(follower.close)
