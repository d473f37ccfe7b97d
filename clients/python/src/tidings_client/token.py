"""The token in use, and when it needs renewing."""

import asyncio
import base64
import concurrent.futures
import contextvars
import inspect
import json
import math
import threading
import time
from collections.abc import Awaitable, Callable

from .retry import wait_for_event, within

TokenFunction = Callable[[], str | Awaitable[str]]
TokenSource = str | TokenFunction | None

SHORTEST_RENEWAL = 0.1
# For a token that has expired by our clock, which may be ahead of the server's.
BLIND_RENEWAL = 5.0


class Token:
    def __init__(self, source: TokenSource) -> None:
        self._source = source
        self._text = ""
        self._expiry = math.inf
        self._is_due = asyncio.Event()
        self.can_renew = callable(source)

    async def fetch(self, timeout: float) -> str:
        """Gives the newest token, without putting it to use."""
        source = self._source or ""
        text = await within(timeout, result_of(source), "the token function") if callable(source) else source
        # A token that was read from a file may have a byte order mark and a line end.
        return text.removeprefix("\ufeff").strip()

    def use(self, text: str) -> None:
        self._text = text
        self._expiry = expiry_of(text) if self.can_renew else math.inf
        self._is_due.clear()

    def renew_now(self) -> None:
        self._is_due.set()

    async def renewal_is_due(self) -> None:
        await wait_for_event(self._is_due, self.seconds_to_renewal)

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self._text}"} if self._text else {}

    @property
    def seconds_to_renewal(self) -> float:
        left = self._expiry - time.time()
        return max(left / 2, SHORTEST_RENEWAL) if left > 0 else BLIND_RENEWAL


async def result_of(function: TokenFunction) -> str:
    """Calls it on a thread, so that a plain function that hangs cannot stop the event loop."""
    outcome: concurrent.futures.Future[str | Awaitable[str]] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function())
        except Exception as failure:
            outcome.set_exception(failure)

    # A thread of `asyncio.to_thread` that hangs would keep the program from exiting.
    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    given = await asyncio.wrap_future(outcome)
    return await given if inspect.isawaitable(given) else given


def expiry_of(token: str) -> float:
    """The `exp` of a JSON Web Token. Any other token lasts for ever."""
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    except (ValueError, KeyError, TypeError):
        return math.inf
