"""Keeps a connection open, and its token fresh."""

import asyncio
import contextlib
import logging
import math
import random
import uuid

from .connection import Connection, Settings
from .errors import ConnectionLost, Refused, TidingsError

FIRST_DELAY = 0.05
LONGEST_DELAY = 5.0

log = logging.getLogger("tidings_client")


class Session:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._client_id = f"python-{uuid.uuid4()}"
        self._connection: Connection | None = None
        self._end: TidingsError | None = None
        self._changed = asyncio.Event()

    async def start(self) -> None:
        """A first connection that fails is an error, since the address is more likely wrong than early."""
        self._connection = await self._open()
        self._keeping = asyncio.create_task(self._keep_connected(self._connection))

    async def close(self) -> None:
        self._finish(TidingsError("the client is closed"))
        self._keeping.cancel()
        await asyncio.wait([self._keeping])
        if self._connection:
            await self._connection.close()

    async def connection(self) -> Connection:
        """Waits for as long as the server is away."""
        while True:
            if self._end:
                raise self._end
            if self._connection and self._connection.is_open:
                return self._connection
            self._changed.clear()
            await self._changed.wait()

    async def connection_soon(self) -> Connection:
        if self._connection and self._connection.is_open and not self._end:
            return self._connection
        try:
            return await asyncio.wait_for(self.connection(), self.settings.timeout)
        except asyncio.TimeoutError:
            raise ConnectionLost(f"{self.settings.url} is away, so nothing was sent") from None

    def _finish(self, end: TidingsError) -> None:
        self._end = end
        self._changed.set()

    async def _open(self) -> Connection:
        await self.settings.token.refresh()
        connection = await Connection.open(self.settings)
        try:
            await connection.call(
                "initialize", protocolVersions=["1.0.0"], clientId=self._client_id, capabilities={"elicitation": True}
            )
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _keep_connected(self, connection: Connection) -> None:
        while True:
            renewing = asyncio.create_task(self._keep_renewing(connection))
            try:
                await asyncio.wait([connection.reading])
            finally:
                renewing.cancel()
            try:
                connection = self._connection = await self._open_again()
            except Refused as refusal:
                return self._finish(refusal)
            self._changed.set()

    async def _open_again(self) -> Connection:
        delay = FIRST_DELAY
        while True:
            # The spread keeps a fleet from returning all at once.
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, LONGEST_DELAY)
            try:
                return await self._open()
            except Exception as failure:
                if isinstance(failure, Refused) and not failure.is_passing:
                    raise
                log.info("not connected: %s", failure)

    async def _keep_renewing(self, connection: Connection) -> None:
        token = self.settings.token
        while token.expiry < math.inf:
            await asyncio.sleep(token.seconds_to_renewal)
            try:
                await token.refresh()
            except Exception:
                log.warning("the function for the token failed, and is called again", exc_info=True)
                continue
            with contextlib.suppress(ConnectionLost):
                try:
                    await connection.call("tidings/renew", token=token.text)
                except Refused:
                    # Its grants are narrower, which takes a new session.
                    return await connection.close()
