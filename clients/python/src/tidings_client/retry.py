"""When to try again, and when to give up."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from .errors import ConnectionLost, Refused

Result = TypeVar("Result")

# A new signing key may reach the server later than the first token that it signed.
UNAUTHORIZED_PATIENCE = 120.0
LONGEST_TIMER = 365 * 24 * 3600


async def within(seconds: float, work: Awaitable[Result], what: str, progress: Callable[[], int] = lambda: 0) -> Result:
    """Raises `ConnectionLost` after so many seconds in which the count that `progress` gives has not changed.

    Unlike `asyncio.wait_for` before Python 3.12, it never swallows the caller's cancellation.
    """
    task = asyncio.ensure_future(work)
    try:
        count = None
        while not task.done() and count != progress():
            count = progress()
            await asyncio.wait([task], timeout=seconds)
    finally:
        task.cancel()
    if not task.done():
        raise ConnectionLost(f"{what} took over {seconds:.3g} s")
    return task.result()


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Returns when the event is set, and sets it itself after so many seconds, which may be infinite."""
    timer = asyncio.get_running_loop().call_later(min(seconds, LONGEST_TIMER), event.set)
    try:
        await event.wait()
    finally:
        timer.cancel()


def backoff(first: float, longest: float) -> Iterator[float]:
    """Gives delays that double. Each is spread at random, so that a fleet does not try again all at once."""
    delay = first
    while True:
        yield delay * random.uniform(0.5, 1)
        delay = min(delay * 2, longest)


class Reconnecting:
    """Judges the failed attempts of one reconnection."""

    def __init__(self, can_renew_token: bool) -> None:
        self._can_renew_token = can_renew_token
        self._unauthorized_since: float | None = None

    def is_hopeless(self, failure: Exception, now: float) -> bool:
        code = failure.code if isinstance(failure, Refused) else 0
        if code == 401 and self._can_renew_token:
            if self._unauthorized_since is None:
                self._unauthorized_since = now
            return now - self._unauthorized_since >= UNAUTHORIZED_PATIENCE
        self._unauthorized_since = None
        if not isinstance(failure, Refused) or failure.is_passing or code == 404:
            return False
        return code < 0 or 400 <= code < 500
