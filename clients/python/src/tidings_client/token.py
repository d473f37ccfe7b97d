"""The token in use, and when it needs renewing."""

import base64
import inspect
import json
import math
import time
from collections.abc import Awaitable, Callable

TokenSource = str | Callable[[], str | Awaitable[str]] | None

SHORTEST_RENEWAL = 0.1
# For a token that has expired by our clock, which may be ahead of the server's.
BLIND_RENEWAL = 5.0


class Token:
    def __init__(self, source: TokenSource) -> None:
        self._source = source
        self._expiry = math.inf
        self.text = source.strip() if isinstance(source, str) else ""

    async def refresh(self) -> None:
        if not callable(self._source):
            return
        given = self._source()
        self.text = (await given if inspect.isawaitable(given) else given).strip()
        self._expiry = expiry_of(self.text)

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.text}"} if self.text else {}

    @property
    def expiry(self) -> float:
        """It is infinite unless a newer token can be had."""
        return self._expiry

    @property
    def seconds_to_renewal(self) -> float:
        left = self._expiry - time.time()
        return max(left / 2, SHORTEST_RENEWAL) if left > 0 else BLIND_RENEWAL


def expiry_of(token: str) -> float:
    """The `exp` of a JSON Web Token. Any other token lasts for ever."""
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(base64.urlsafe_b64decode(claims + "=="))["exp"])
    except (ValueError, KeyError, TypeError):
        return math.inf
