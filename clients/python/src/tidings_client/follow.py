"""Following a name or a pattern."""

import asyncio
import contextlib
import json
import uuid
from collections import deque
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Any

import jsonpatch

from .connection import Connection, Json
from .errors import ConnectionLost, Refused
from .session import Session

# A consumer that is further behind gets only the newest value of each name, as the server has it too.
MAX_UNREAD_BYTES = 8 * 2**20
RETRY_DELAY = 0.25


@dataclass(slots=True)
class Update:
    name: str
    value: Any = None
    removed: bool = False
    skipped: int = 0
    """How many values of this name were passed over because the consumer was behind."""


class Present:
    """The newest value of a name, out of the consumer's reach, so that patches find it as it came."""

    __slots__ = ("_frame", "_value", "size")

    def __init__(self, frame: bytes) -> None:
        self._frame: bytes | None = frame
        self._value: Any = None
        self.size = len(frame)

    def value(self) -> Any:
        if self._frame is not None:
            self._value = json.loads(self._frame)["params"]["value"]
            self._frame = None
        return self._value

    def patch(self, operations: list[Any]) -> Any:
        """Returns a copy of the new value."""
        self._value = jsonpatch.apply_patch(self.value(), operations, in_place=True)
        text = json.dumps(self._value)
        self.size = len(text)
        return json.loads(text)


class Follower:
    def __init__(self, name: str) -> None:
        self._name = name
        self._present: dict[str, Present] = {}
        # The names that were there before a cut, and have not been heard of since.
        self._unconfirmed: set[str] = set()
        self._unread: deque[tuple[Update, int]] = deque()
        self._unread_bytes = 0
        self._room = MAX_UNREAD_BYTES
        self._has_news = asyncio.Event()

    def wake(self) -> None:
        self._has_news.set()

    def hear(self, message: Json, frame: bytes) -> None:
        params = message["params"]
        name = params.get("name", self._name)
        if "value" in params:
            value = params["value"]
            is_repeat = name in self._unconfirmed and is_same(self._present[name].value(), value)
            self._unconfirmed.discard(name)
            self._present[name] = Present(frame)
            if not is_repeat:
                self._add(Update(name, value, False, params.get("skipped", 0)), len(frame))
        elif "patch" in params:
            present = self._present[name]
            self._add(Update(name, present.patch(params["patch"])), present.size)
        else:
            self._remove(name)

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

    async def _find_removals(self, connection: Connection) -> None:
        """No update tells of a name that went during a cut."""
        while self._unconfirmed and connection.is_open:
            try:
                listed = (await connection.fetch("GET", "/resources")).json()["resources"]
            except (ConnectionLost, Refused):
                await asyncio.sleep(RETRY_DELAY)
                continue
            for name in self._unconfirmed - {resource["name"] for resource in listed}:
                self._remove(name)
            return

    async def updates(self, session: Session, target: Json) -> AsyncGenerator[Update, None]:
        while True:
            connection = await session.connection()
            self._unconfirmed = set(self._present)
            key = uuid.uuid4().hex[:12]
            subscription = {"subscriptionId": key}
            with (
                contextlib.suppress(ConnectionLost),
                connection.listening(key, self, "resources/unsubscribe", subscription),
            ):
                await connection.call("resources/subscribe", **subscription, **target, patches=True)
                await self._find_removals(connection)
                while self._unread or connection.is_open:
                    if self._unread:
                        update, size = self._unread.popleft()
                        self._unread_bytes -= size
                        yield update
                    else:
                        self._room = MAX_UNREAD_BYTES
                        self._has_news.clear()
                        await self._has_news.wait()


def is_same(one: Any, other: Any) -> bool:
    """`==` would take 1 for true."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)
