"""What a call can raise."""

import json
from typing import Any

RPC_UNAVAILABLE = -32013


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
        """Whether it is an `Unavailable`."""
        return isinstance(self, Unavailable)


class Conflict(Refused):
    """`if_revision` does not hold, so nothing was changed."""

    @property
    def revision(self) -> int:
        """The name's current revision, or 0 if the name does not exist."""
        return int(self.data["revision"])


class ConnectionLost(TidingsError):
    """The server was not reached, or its answer did not arrive. A write may have taken effect."""


class Unavailable(Refused, ConnectionLost):
    """The server or a proxy answered "not now". There is a `code`, but a write may have taken effect all the same."""


def refusal(code: int, cause: str, data: Any = None) -> Refused:
    """Gives the error for an answer of Tidings itself."""
    if code == 412 and data and "revision" in data:
        return Conflict(code, cause, data)
    # 500 means that a reader or the store failed, and 507 that the store is full.
    if code in (408, 429, RPC_UNAVAILABLE) or (code > 500 and code != 507):
        return Unavailable(code, cause, data)
    return Refused(code, cause, data)


def http_refusal(status: int, body: bytes | bytearray) -> Refused:
    try:
        data = json.loads(body)
        cause = data.pop("error")
    except (ValueError, KeyError, TypeError, AttributeError):
        # This is a proxy's own page. Its 404 means that it has no route, and not that a name is unknown.
        kind = Unavailable if status in (404, 408, 429) or status >= 500 else Refused
        return kind(status, f"a proxy answered {body[:200].decode(errors='replace')!r}")
    return refusal(status, str(cause), data or None)
