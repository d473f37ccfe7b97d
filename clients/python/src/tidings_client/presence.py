"""Presence: a value that expires unless its owner keeps publishing it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

from .errors import Refused, TidingsError
from .resources import Publication, write
from .retry import within
from .session import Session, log

# Two renewals in a row may fail, and the value still does not expire.
RENEWALS_PER_TTL = 4


class Presence:
    def __init__(self, session: Session, name: str, value: Any, ttl: float) -> None:
        self._session = session
        self._publication = Publication(name, value, ttl)
        self._interval = ttl / RENEWALS_PER_TTL
        self._refusal: Refused | None = None

    @contextlib.asynccontextmanager
    async def kept_alive(self) -> AsyncIterator[None]:
        await self._session.retry(self._publication.send)
        renewing = asyncio.create_task(self._keep_renewing())
        try:
            yield
        finally:
            renewing.cancel()
            # If the removal fails, the value expires by itself.
            with contextlib.suppress(TidingsError):
                await within(self._interval, self._remove(), "the removal")
        if self._refusal:
            raise self._refusal

    async def _keep_renewing(self) -> None:
        while self._session.state != "closed":
            await asyncio.sleep(self._interval)
            try:
                connection = await self._session.connection()
                await within(self._interval, self._publication.send(connection), "the renewal")
                self._refusal = None
            except TidingsError as failure:
                log.warning("%r was not renewed: %s", self._publication.name, failure)
                if isinstance(failure, Refused) and not failure.is_passing:
                    self._refusal = failure

    async def _remove(self) -> None:
        await write(await self._session.connection(), "resources/remove", {"name": self._publication.name})
