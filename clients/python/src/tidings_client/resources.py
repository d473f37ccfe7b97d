"""Writing a published value."""

import json
import math
from typing import Any
from urllib.parse import quote

from .connection import Connection
from .errors import Refused, refusal
from .values import Json

# A larger value goes over HTTP, so that it holds up nothing else on a slow link.
MAX_SOCKET_BYTES = 64 * 1024
# A conditional write takes the WebSocket whenever it fits. A proxy may repeat an HTTP request whose answer was lost,
# and a write that worked would then look like a conflict.
MAX_CONDITIONAL_SOCKET_BYTES = 4_000_000

# For the refusals that name no status of their own.
STATUS_OF_CODE = {-32003: 404, -32011: 412, -32600: 400, -32602: 400}


def route_of(name: str) -> str:
    return f"/resources/{quote(name, safe='')}"


class Publication:
    """A value as it was when the caller gave it, however long the connection then takes."""

    def __init__(self, name: str, value: Any, ttl: float | None, description: str | None = None) -> None:
        self.name = name
        self._text = json.dumps(value, allow_nan=False)
        self._ttl_ms = None if ttl is None else math.ceil(ttl * 1000)
        self._description = description

    async def send(self, connection: Connection, if_revision: int | None = None) -> int:
        """Returns the new revision."""
        options = {"description": self._description, "ifRevision": if_revision}
        size = len(self._text)
        if size <= (MAX_SOCKET_BYTES if if_revision is None else MAX_CONDITIONAL_SOCKET_BYTES):
            params = {"name": self.name, "value": json.loads(self._text), "ttlMs": self._ttl_ms, **options}
            return int((await write(connection, "resources/publish", params, size))["revision"])
        options["ttl"] = None if self._ttl_ms is None else f"{self._ttl_ms}ms"
        query = {key: option for key, option in options.items() if option is not None}
        response = await connection.fetch("PUT", route_of(self.name), params=query, content=self._text)
        return int(response.headers["tidings-revision"])


async def write(connection: Connection, method: str, params: Json, size: int = 0) -> Any:
    """A refusal has its HTTP status as its code, so that the code does not depend on the value's size."""
    try:
        return await connection.write(method, params, size)
    except Refused as refused:
        status = (refused.data or {}).get("status") or STATUS_OF_CODE.get(refused.code, refused.code)
        raise refusal(status, refused.cause, refused.data) from None
