"""The client, and how to get one."""

import asyncio
import builtins
import contextlib
import inspect
import json
import math
import os
import ssl
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import httpx

from .connection import Connection, Json, Settings
from .follow import Follower, Update
from .session import Session
from .token import Token, TokenSource
from .watch import Watch, encode_path

Path = str | os.PathLike[str]
OnProgress = Callable[[float, str | None], object]
Confirm = Callable[[str], bool | Awaitable[bool]]

# The server holds a call for news no longer.
LONGEST_WAIT = 50.0


@dataclass(frozen=True, slots=True)
class Resource:
    name: str
    description: str
    subscribable: bool


@dataclass(frozen=True, slots=True)
class File:
    content: bytes
    etag: str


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
    url: str, *, token: TokenSource = None, timeout: float = 30, heartbeat: float = 10
) -> AsyncIterator["Client"]:
    """Connects, and stays connected until the block ends.

    A function as `token` is called for each connection, and again when half of its token's time is up. `timeout` is
    how long a call waits for a server that is away or silent. A connection that answers no ping is given up within
    twice `heartbeat`.
    """
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "ws", "wss"):
        raise ValueError("write the URL as http://HOST:PORT")
    is_secure = parts.scheme in ("https", "wss")
    base = f"{'https' if is_secure else 'http'}://{parts.netloc}{parts.path.rstrip('/')}"
    token = token or parse_qs(parts.query.replace("+", "%2B")).get("tkn", [""])[0]
    tls = ssl.create_default_context() if is_secure else None
    session = Session(Settings(base, Token(token), timeout, heartbeat, tls))
    await session.start()
    try:
        yield Client(session)
    finally:
        await session.close()


class Client:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def _fetch(self, method: str, route: str, **options: Any) -> httpx.Response:
        return await (await self._session.connection_soon()).fetch(method, route, **options)

    async def list(self) -> builtins.list[Resource]:
        listed = (await self._fetch("GET", "/resources")).json()["resources"]
        return [Resource(item["name"], item["description"], item["subscribable"]) for item in listed]

    async def read(self, name: str) -> Any:
        return (await self._fetch("GET", route_of(name))).json()

    async def publish(self, name: str, value: Any, *, ttl: float | None = None, description: str | None = None) -> None:
        """With `ttl`, the resource is removed unless it is published again within so many seconds."""
        query = {} if description is None else {"description": description}
        if ttl is not None:
            query["ttl"] = f"{math.ceil(ttl * 1000)}ms"
        await self._fetch("PUT", route_of(name), params=query, content=json.dumps(value, allow_nan=False))

    async def remove(self, name: str) -> None:
        await self._fetch("DELETE", route_of(name))

    def follow(self, name: str | None = None, *, pattern: str | None = None) -> AsyncGenerator[Update, None]:
        """Gives the present values, and then each update. In a pattern, `*` stands for any text."""
        if (name is None) == (pattern is None):
            raise TypeError("give either a name or a pattern")
        target = {"pattern": pattern} if name is None else {"name": name, "follow": True, "removals": True}
        return Follower(name or "").updates(self._session, dict(target))

    def watch(
        self, path: Path, *, recursive: bool = False, include: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> Watch:
        """Use it with `async with`, which arms it. `path` is absolute, as the server has it."""
        return Watch(self._session, path, recursive, include, exclude)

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
            told = (await self._fetch("POST", "/news", json={**asked, "waitMs": int(held * 1000)}, wait=held)).json()
            is_fresh = is_fresh or told["fresh"]
            if told["text"] or held < longest:
                return News(reader, is_fresh, told["text"], told["files"], told["resources"])
            asked["seen"] = []

    async def read_file(self, path: Path) -> File:
        response = await self._fetch("GET", f"/files{encode_path(path)}")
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
        response = await self._fetch("PUT", f"/files{encode_path(path)}", content=content, headers=headers)
        return response.headers["etag"]


def route_of(name: str) -> str:
    return f"/resources/{quote(name, safe='')}"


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
