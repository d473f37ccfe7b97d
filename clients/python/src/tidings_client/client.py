"""The client, and how to get one."""

import asyncio
import builtins
import contextlib
import inspect
import json
import os
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from . import resources
from .connection import Connection
from .errors import Conflict, ConnectionLost, Refused, Unavailable
from .files import File, FileEntry, Path, encode_path, list_folder, uri_of
from .follow import Follower, Update, Updates
from .presence import Presence
from .retry import backoff
from .session import OnState, Session, State
from .settings import Settings
from .token import TokenSource
from .values import Json
from .watch import Watch

OnProgress = Callable[[float, str | None], object]
Confirm = Callable[[str], bool | Awaitable[bool]]

# The server holds a call for news no longer.
LONGEST_WAIT = 50.0
FIRST_CONFLICT_DELAY = 0.01
LONGEST_CONFLICT_DELAY = 0.25


@dataclass(frozen=True, slots=True)
class Resource:
    name: str
    description: str
    subscribable: bool


@dataclass(frozen=True, slots=True)
class Reading:
    value: Any
    revision: int | None
    """Only a published value has one. A value from a file, an app or the library has none."""


@dataclass(frozen=True, slots=True)
class News:
    reader: str
    fresh: bool
    """This call made the reader, so what changed before it is not known."""
    text: str
    """All of it, written for a model. It is empty if there is no news."""
    files: list[Json]
    resources: list[Json]


@contextlib.asynccontextmanager
async def connect(
    url: str,
    *,
    token: TokenSource = None,
    timeout: float = 30,
    heartbeat: float = 10,
    on_state: OnState | None = None,
) -> AsyncIterator["Client"]:
    """Connects, and stays connected until the block ends.

    A function as `token` is called for each connection, and again when half of its token's time is up. `timeout` is
    how long a call waits for a server that is unreachable or silent. A connection on which nothing arrives is given up
    within twice `heartbeat`. `on_state` is called with each new `Client.state`.
    """
    session = Session(Settings(url, token, timeout, heartbeat), on_state)
    await session.start()
    try:
        yield Client(session)
    finally:
        await session.close()


class Client:
    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def state(self) -> State:
        return self._session.state

    async def _get(self, route: str) -> httpx.Response:
        return await self._session.retry(lambda connection: connection.fetch("GET", route))

    async def _fetch_once(self, method: str, route: str, **options: Any) -> httpx.Response:
        return await (await self._session.connection_soon()).fetch(method, route, **options)

    async def _call_once(self, method: str, **params: Any) -> None:
        await (await self._session.connection_soon()).write(method, params)

    async def list(self) -> builtins.list[Resource]:
        listed = (await self._get("/resources")).json()["resources"]
        return [Resource(item["name"], item["description"], item["subscribable"]) for item in listed]

    async def read(self, name: str) -> Any:
        return (await self.get(name)).value

    async def get(self, name: str) -> Reading:
        """Gives the value with its revision. An unknown name is refused with 404."""
        response = await self._get(resources.route_of(name))
        revision = response.headers.get("tidings-revision")
        return Reading(response.json(), int(revision) if revision else None)

    async def publish(
        self,
        name: str,
        value: Any,
        *,
        ttl: float | None = None,
        description: str | None = None,
        if_revision: int | None = None,
    ) -> int:
        """Returns the new revision.

        With `ttl`, the resource is removed unless it is published again within so many seconds. With `if_revision`, it
        raises `Conflict` unless the name has that revision, where 0 means that the name does not exist.
        """
        publication = resources.Publication(name, value, ttl, description)
        return await publication.send(await self._session.connection_soon(), if_revision)

    async def remove(self, name: str, *, if_revision: int | None = None) -> None:
        connection = await self._session.connection_soon()
        await resources.write(connection, "resources/remove", {"name": name, "ifRevision": if_revision})

    async def update(
        self, name: str, change: Callable[[Any], Any], *, ttl: float | None = None, description: str | None = None
    ) -> Any:
        """Publishes `change(value)` if nobody wrote in between, and returns that new value.

        `change` gets `None` if there is no value, may be async, and is called again after each conflict. After
        `ConnectionLost` the change may or may not have been made, so read the value to find out.
        """
        delays = backoff(FIRST_CONFLICT_DELAY, LONGEST_CONFLICT_DELAY)
        missed_revision = 0
        while True:
            before = await self._get_or_absent(name)
            value = change(before.value)
            if inspect.isawaitable(value):
                value = await value
            try:
                await self.publish(name, value, ttl=ttl, description=description, if_revision=before.revision or 0)
                return value
            except Conflict as conflict:
                # The read should have seen the revision of the last conflict, so trying again cannot help.
                if conflict.revision == missed_revision != 0:
                    raise Refused(403, f"{name!r} exists, but this token may not read it") from conflict
                missed_revision = conflict.revision
                await asyncio.sleep(next(delays))
            except Unavailable as failure:
                # A caller that catches `Refused` must not take this for a change that was not made.
                raise ConnectionLost(f"{name!r} may or may not have been updated: {failure}") from failure

    async def _get_or_absent(self, name: str) -> Reading:
        try:
            return await self.get(name)
        except Refused as refusal:
            if refusal.code != 404 or refusal.is_passing:
                raise
            return Reading(None, 0)

    def keep_alive(self, name: str, value: Any, ttl: float = 10) -> contextlib.AbstractAsyncContextManager[None]:
        """Use it with `async with`. It publishes the value, renews it in the background, and removes it on exit."""
        return Presence(self._session, name, value, ttl).kept_alive()

    def follow(self, name: str | None = None, *, pattern: str | None = None) -> AsyncGenerator[Update, None]:
        """Gives the present values, and then each update. In a pattern, `*` stands for any text."""
        if (name is None) == (pattern is None):
            raise TypeError("give either a name or a pattern")
        target = {"pattern": pattern} if name is None else {"name": name, "follow": True, "removals": True}
        return Updates(Follower(self._session, dict(target)))

    def watch(
        self,
        path: Path,
        *,
        recursive: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        max_latency: float | None = None,
    ) -> Watch:
        """Use it with `async with`, which arms it. `path` is absolute, as the server has it.

        `max_latency` is for how many seconds the server may gather changes that keep coming into one batch.
        """
        return Watch(self._session, path, recursive, include, exclude, max_latency)

    async def invoke(
        self, name: str, input: Any = None, *, on_progress: OnProgress | None = None, confirm: Confirm | None = None
    ) -> Any:
        """Without `confirm`, an action that asks for confirmation is declined."""
        connection = await self._session.connection_soon()
        key = uuid.uuid4().hex
        invocation = {"invocationId": key}
        with connection.listening(key, Invocation(connection, on_progress, confirm), "actions/cancel", invocation):
            result = await connection.call(
                "actions/invoke", name=name, input={} if input is None else input, **invocation
            )
        return result.get("output")

    async def news(
        self,
        reader: str,
        *,
        seen: Sequence[Path] = (),
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        wait: float = 0,
    ) -> News:
        """What has really changed since the reader was last told. It waits up to `wait` seconds for anything."""
        deadline = time.monotonic() + wait
        asked: Json = {
            "reader": reader,
            "seen": [os.fspath(path) for path in seen],
            "include": include,
            "exclude": exclude,
        }
        is_fresh = False
        while True:
            # A call must be over before its token is.
            longest = min(LONGEST_WAIT, self._session.settings.token.seconds_to_renewal)
            held = max(0, min(deadline - time.monotonic(), longest))
            body = json.dumps({**asked, "waitMs": int(held * 1000)})
            told = (await self._fetch_once("POST", "/news", content=body, wait=held)).json()
            is_fresh = is_fresh or told["fresh"]
            if told["text"] or held < longest:
                return News(reader, is_fresh, told["text"], told["files"], told["resources"])
            asked["seen"] = []

    async def read_file(self, path: Path) -> File:
        response = await self._get(f"/files{encode_path(path)}")
        if "tidings-cursor" in response.headers:
            raise IsADirectoryError(os.fspath(path))
        return File(response.content, response.headers["etag"])

    async def write_file(
        self, path: Path, content: bytes | str, *, if_match: str | None = None, create_only: bool = False
    ) -> str:
        """Returns the new etag. With `if_match` or `create_only`, a file that is otherwise is refused with 412."""
        headers = {"if-none-match": "*"} if create_only else {}
        if if_match is not None:
            headers["if-match"] = if_match
        response = await self._fetch_once("PUT", f"/files{encode_path(path)}", content=content, headers=headers)
        return response.headers["etag"]

    async def list_files(self, path: Path, recursive: bool = False) -> builtins.list[FileEntry]:
        """Gives what is in the folder, sorted by path. Links in it are not followed."""
        lines = await self._session.retry(lambda connection: list_folder(connection, path, recursive))
        return sorted(map(FileEntry.of, lines), key=lambda entry: entry.path)

    async def make_dir(self, path: Path) -> None:
        """Makes the folder and its missing parents. A folder that exists already is no error."""
        await self._call_once("resourceMkdir", uri=uri_of(path))

    async def move_file(self, source: Path, destination: Path) -> None:
        """Moves a file, a link or a folder, and replaces what is at `destination`."""
        await self._call_once("resourceMove", source=uri_of(source), destination=uri_of(destination))

    async def remove_file(self, path: Path, recursive: bool = False) -> None:
        """Removes a file, a link or a folder. A folder that is not empty needs `recursive`."""
        await self._call_once("resourceDelete", uri=uri_of(path), recursive=recursive)


@dataclass
class Invocation:
    connection: Connection
    on_progress: OnProgress | None
    confirm: Confirm | None

    def wake(self) -> None:
        """The call itself fails."""

    def hear(self, message: Json, _frame: bytes) -> None:
        params = message["params"]
        if "id" in message:
            self.connection.spawn(lambda: self._answer(message["id"], params["question"]))
        elif self.on_progress:
            # The loop reports what the callback raises, and the connection is spared.
            asyncio.get_running_loop().call_soon(self.on_progress, params.get("percent", 0), params.get("message"))

    async def _answer(self, request: int | str, question: str) -> None:
        is_accepted = False
        try:
            given = self.confirm(question) if self.confirm else False
            is_accepted = await given if inspect.isawaitable(given) else given
        finally:
            await self.connection.send(id=request, result={"action": "accept" if is_accepted else "decline"})
