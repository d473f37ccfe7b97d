"""Watching files.

The watch knows each path by a signature, such as a file's etag. After a disconnect it lists the folder again and
compares, so it needs nothing of the server's memory.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .connection import Connection
from .errors import ConnectionLost, Refused
from .files import Path, list_folder, path_of, uri_of
from .retry import wait_for_event
from .session import Session
from .values import Json

ChangeType = Literal["added", "updated", "deleted"]

FOLDER = "folder"
NOT_FOUND = -32008
FORBIDDEN = -32009
# With more changes waiting, one listing is cheaper than a question about each.
MAX_PENDING = 5000
QUESTIONS_AT_ONCE = 200
RETRY_DELAY = 0.25
# A listing can see a file that is gone again before the server's watch does, so one that finds any is done again.
SECOND_LOOK_DELAY = 1.0


@dataclass(frozen=True, slots=True)
class Change:
    type: ChangeType
    path: str
    is_folder: bool


def signature_of(entry: Json) -> str:
    if entry["type"] == "directory":
        return FOLDER
    return str(entry["etag"]) if entry["type"] == "file" else f"link {entry['size']} {entry.get('mtime')}"


class Watch:
    """Batches of changes. Applied to `paths` as it was on entry, they give what is on the disk."""

    def __init__(
        self,
        session: Session,
        path: Path,
        recursive: bool,
        include: Sequence[str],
        exclude: Sequence[str],
        max_latency: float | None,
    ) -> None:
        self._session = session
        self._path = path
        self._uri = uri_of(path)
        self._delivery = {} if max_latency is None else {"maxLatencyMs": round(max_latency * 1000)}
        self._recursive = recursive
        self._include = [include] if isinstance(include, str) else list(include)
        self._exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        self._known: dict[str, str] = {}
        # For each URI that the server has reported, whether it was last reported as deleted.
        self._pending: dict[str, bool] = {}
        self._list_at = math.inf
        self._connection: Connection | None = None
        self._subscription = contextlib.ExitStack()
        self._has_news = asyncio.Event()
        self._is_open = False

    @property
    def paths(self) -> list[str]:
        """What is there after the last batch, parents first."""
        return [path_of(uri) for uri in sorted(self._known)]

    async def __aenter__(self) -> "Watch":
        try:
            await self._session.retry(self._start)
        except BaseException:
            self.close()
            raise
        self._is_open = True
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_open = False
        self._subscription.close()
        self.wake()

    def __aiter__(self) -> "Watch":
        return self

    async def __anext__(self) -> list[Change]:
        while self._is_open:
            try:
                if batch := await self._look(await self._session.connection()):
                    return batch
            except ConnectionLost:
                await asyncio.sleep(RETRY_DELAY)
        raise StopAsyncIteration

    def wake(self) -> None:
        self._has_news.set()

    def hear(self, message: Json, _frame: bytes) -> None:
        for change in message["params"]["action"]["changes"]["items"]:
            self._pending[change["uri"]] = change["type"] == "deleted"
        if len(self._pending) > MAX_PENDING:
            self._pending.clear()
            self._list_at = 0
        self.wake()

    async def _start(self, connection: Connection) -> None:
        await self._arm(connection, may_be_missing=False)
        self._known = await self._list(connection)

    async def _arm(self, connection: Connection, may_be_missing: bool) -> None:
        self._subscription.close()
        created = await connection.call(
            "createResourceWatch",
            uri=self._uri,
            recursive=self._recursive,
            includes={"items": self._include},
            excludes={"items": self._exclude},
            _meta={"tidings/pending": may_be_missing},
        )
        channel = created["channel"]
        self._subscription.enter_context(connection.listening(channel, self, "unsubscribe", {"channel": channel}))
        await connection.call("subscribe", channel=channel, delivery=self._delivery)
        self._connection = connection

    async def _look(self, connection: Connection) -> list[Change]:
        """Does the next step. What it had taken on is put back if that fails, or is cancelled."""
        if not self._is_open:
            return []
        if connection is not self._connection:
            self._pending.clear()
            self._list_at = 0
            await self._arm(connection, may_be_missing=True)
        is_listing_due = self._list_at <= time.monotonic()
        if not is_listing_due and not self._pending:
            self._has_news.clear()
            await wait_for_event(self._has_news, self._list_at - time.monotonic())
            return []
        reported, self._pending = self._pending, {}
        try:
            return await (self._compare(connection) if is_listing_due else self._take(connection, reported))
        except BaseException:
            self._pending = reported | self._pending
            self._list_at = 0 if is_listing_due else self._list_at
            raise

    async def _compare(self, connection: Connection) -> list[Change]:
        self._list_at = math.inf
        listed = await self._list(connection)
        uris = self._known.keys() | listed.keys()
        batch = self._apply({uri: listed.get(uri) for uri in uris if listed.get(uri) != self._known.get(uri)})
        if any(change.type != "updated" for change in batch):
            self._list_at = min(self._list_at, time.monotonic() + SECOND_LOOK_DELAY)
        return batch

    async def _take(self, connection: Connection, reported: dict[str, bool]) -> list[Change]:
        """The signatures are taken before the consumer hears, so none is newer than what it then reads."""
        signatures: dict[str, str | None] = dict.fromkeys(reported)
        present = [uri for uri, is_deleted in reported.items() if not is_deleted]
        for start in range(0, len(present), QUESTIONS_AT_ONCE):
            uris = present[start : start + QUESTIONS_AT_ONCE]
            signatures.update(
                zip(uris, await asyncio.gather(*(self._sign(connection, uri) for uri in uris)), strict=True)
            )
        return self._apply(signatures)

    async def _sign(self, connection: Connection, uri: str) -> str | None:
        """`None` if nothing is there, as far as this token can see."""
        try:
            return signature_of(await connection.call("resourceResolve", uri=uri, followSymlinks=uri == self._uri))
        except Refused as refusal:
            if refusal.code in (NOT_FOUND, FORBIDDEN):
                return None
            raise

    async def _list(self, connection: Connection) -> dict[str, str]:
        own = await self._sign(connection, self._uri)
        if own != FOLDER:
            return {} if own is None else {self._uri: own}
        try:
            entries = await list_folder(connection, self._path, self._recursive, self._include, self._exclude)
        except NotADirectoryError:
            raise ConnectionLost("the folder became a file while it was listed") from None
        except Refused as refusal:
            if refusal.code == 404:
                raise ConnectionLost("the folder was removed while it was listed") from refusal
            raise
        return {self._uri: FOLDER} | {entry["uri"]: signature_of(entry) for entry in entries}

    def _apply(self, signatures: dict[str, str | None]) -> list[Change]:
        """Deletions come first, children before parents; then the rest, parents before children."""
        deleted, others = [], []
        for uri in sorted(signatures):
            before = self._known.pop(uri, None)
            if now := signatures[uri]:
                self._known[uri] = now
                others.append(Change("updated" if before else "added", path_of(uri), now == FOLDER))
            elif before:
                deleted.append(Change("deleted", path_of(uri), before == FOLDER))
        return deleted[::-1] + others
