"""What a call can raise."""

import json
from typing import Any


class TidingsError(Exception):
    """The base of this package's errors."""


class Refused(TidingsError):
    """The server said no. `code` is an HTTP status, or a negative code of JSON-RPC."""

    def __init__(self, code: int, cause: str, data: Any = None) -> None:
        super().__init__(code, cause)
        self.code = code
        self.cause = cause
        self.data = data

    def __str__(self) -> str:
        return f"{self.cause} ({self.code})"

    @property
    def is_passing(self) -> bool:
        """Whether it says only that the server, or a proxy, is busy or away."""
        return self.code in (429, 502, 503, 504)


class ConnectionLost(TidingsError):
    """The server was not reached, or its answer did not arrive. The call may have taken effect."""


def http_refusal(status: int, body: bytes | bytearray) -> Refused:
    try:
        return Refused(status, json.loads(body)["error"])
    except (ValueError, KeyError, TypeError):
        # A proxy answers in its own words.
        return Refused(status, body[:200].decode(errors="replace"))
