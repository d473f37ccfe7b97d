"""Keeps a connection open, and its token fresh."""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from typing import Literal

from .connection import Connection
from .errors import ConnectionLost, Refused, TidingsError
from .retry import Reconnecting, Result, backoff, within
from .settings import Settings

State = Literal["connected", "reconnecting", "closed"]
OnState = Callable[[State], object]

FIRST_DELAY = 0.05
LONGEST_DELAY = 5.0
LONGEST_READ_DELAY = 1.0
# A server that closes each session at once must not be dialled in a tight loop.
SHORTEST_GOOD_CONNECTION = 1.0

log = logging.getLogger("tidings_client")


class Session:
    def __init__(self, settings: Settings, on_state: OnState | None) -> None:
        self.settings = settings
        self.state: State = "closed"
        self._on_state = on_state
        self._client_id = f"python-{uuid.uuid4()}"
        self._end: TidingsError | None = None
        self._changed = asyncio.Event()

    async def start(self) -> None:
        """A first connection that fails is an error, since the address is more likely wrong than early."""
        self._connection = await self._open()
        self._keeping = asyncio.create_task(self._keep_connected())
        self._enter("connected")

    async def close(self) -> None:
        self._finish(TidingsError("the client is closed"))
        self._keeping.cancel()
        await asyncio.wait([self._keeping])
        await self._connection.close()

    async def connection(self) -> Connection:
        """Waits for as long as the server is away."""
        while not self._end:
            if self._connection.is_open:
                return self._connection
            self._changed.clear()
            await self._changed.wait()
        raise self._end

    async def connection_soon(self, timeout: float | None = None) -> Connection:
        if self._connection.is_open and not self._end:
            return self._connection
        what = f"nothing was sent, because reconnecting to {self.settings.url}"
        return await within(self.settings.timeout if timeout is None else timeout, self.connection(), what)

    async def retry(self, attempt: Callable[[Connection], Awaitable[Result]]) -> Result:
        """Repeats what is safe to repeat. No attempt begins after the timeout."""
        deadline = time.monotonic() + self.settings.timeout
        delays = backoff(FIRST_DELAY, LONGEST_READ_DELAY)
        while True:
            try:
                return await attempt(await self.connection_soon(deadline - time.monotonic()))
            except ConnectionLost:
                delay = next(delays)
                if time.monotonic() + delay >= deadline:
                    raise
            await asyncio.sleep(delay)

    def _enter(self, state: State) -> None:
        is_new = state != self.state
        self.state = state
        self._changed.set()
        if is_new and self._on_state:
            try:
                self._on_state(state)
            except Exception:
                log.exception("on_state failed")

    def _finish(self, end: TidingsError) -> None:
        self._end = end
        self._enter("closed")

    async def _open(self) -> Connection:
        token = self.settings.token
        token.use(await token.fetch(self.settings.timeout))
        connection = await Connection.open(self.settings)
        try:
            await connection.call(
                "initialize", protocolVersions=["1.0.0"], clientId=self._client_id, capabilities={"elicitation": True}
            )
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _keep_connected(self) -> None:
        delays = backoff(FIRST_DELAY, LONGEST_DELAY)
        while True:
            opened_at = time.monotonic()
            self._connection.spawn(lambda: self._keep_renewing(self._connection))
            await asyncio.wait([self._connection.reading])
            self._enter("reconnecting")
            if time.monotonic() - opened_at >= SHORTEST_GOOD_CONNECTION:
                delays = backoff(FIRST_DELAY, LONGEST_DELAY)
            try:
                self._connection = await self._open_again(delays)
            except Refused as refusal:
                return self._finish(refusal)
            self._enter("connected")

    async def _open_again(self, delays: Iterator[float]) -> Connection:
        reconnecting = Reconnecting(self.settings.token.can_renew)
        while True:
            await asyncio.sleep(next(delays))
            try:
                return await self._open()
            except Exception as failure:
                if reconnecting.is_hopeless(failure, time.monotonic()):
                    raise
                log.info("not connected: %s", failure)

    async def _keep_renewing(self, connection: Connection) -> None:
        token = self.settings.token
        while True:
            await token.renewal_is_due()
            for delay in backoff(2 * FIRST_DELAY, LONGEST_DELAY):
                try:
                    await self._renew(connection)
                    break
                except Exception as failure:
                    if isinstance(failure, Refused) and failure.data == {"reconnect": True}:
                        return await connection.close()
                    log.warning("the token was not renewed, so the old one stays in use: %r", failure)
                await asyncio.sleep(min(delay, token.seconds_to_renewal))

    async def _renew(self, connection: Connection) -> None:
        token = self.settings.token
        text = await token.fetch(self.settings.timeout)
        # On a slow link the answer waits behind updates, and the next renewal must not wait with it.
        with contextlib.suppress(ConnectionLost):
            await within(token.seconds_to_renewal, connection.call("tidings/renew", token=text), "the renewal")
        token.use(text)
