"""Patching JSON values, including those that Python cannot parse."""

import json
from typing import Any

Json = dict[str, Any]


def parse_leniently(frame: bytes) -> Any:
    """Python refuses an integer of over 4,300 digits. Here its error takes its place, so that the rest can be used."""

    def integer_or_error(digits: str) -> int | ValueError:
        try:
            return int(digits)
        except ValueError as error:
            return error

    return json.loads(frame, parse_int=integer_or_error)


def text_of(value: Any) -> str:
    """Raises the first error that `parse_leniently` has left in the value."""

    def fail(error: ValueError) -> None:
        raise ValueError(*error.args)

    return json.dumps(value, default=fail)


def is_same(one: Any, other: Any) -> bool:
    """`==` would take 1 for true."""
    return json.dumps(one, sort_keys=True, default=str) == json.dumps(other, sort_keys=True, default=str)


def apply_patch(document: Any, patch: list[Json]) -> Any:
    """Applies the part of JSON Patch (RFC 6902) that the server sends. It changes `document`, and returns it."""
    root = {"": document}
    for operation in patch:
        *steps, key = [step.replace("~1", "/").replace("~0", "~") for step in operation["path"].split("/")]
        parent: Any = root
        for step in steps:
            parent = parent[int(step) if isinstance(parent, list) else step]
        place = int(key) if isinstance(parent, list) else key
        if operation["op"] == "remove":
            del parent[place]
        elif operation["op"] == "add" and isinstance(parent, list):
            parent.insert(int(key), operation["value"])
        else:
            parent[place] = operation["value"]
    return root[""]
