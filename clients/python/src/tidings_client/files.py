"""Paths as the server spells them, and listings of folders."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal
from urllib.parse import quote, unquote_to_bytes

from .connection import Connection
from .values import Json

Path = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class File:
    content: bytes
    etag: str


@dataclass(frozen=True, slots=True)
class FileEntry:
    path: str
    type: Literal["file", "directory", "symlink"]
    size: int
    etag: str | None
    """Only a file has one."""
    mode: int
    """The permission bits."""
    target: str | None
    """What a link points to."""

    @classmethod
    def of(cls, line: Json) -> "FileEntry":
        return cls(path_of(line["uri"]), line["type"], line["size"], line.get("etag"), line["mode"], line.get("target"))


def encode_path(path: Path) -> str:
    text = os.fspath(path)
    if not text.startswith("/"):
        raise ValueError(f"the path must be absolute, as the server has it: {text!r}")
    return quote(os.fsencode(os.path.normpath(text)))


def uri_of(path: Path) -> str:
    return f"file://{encode_path(path)}"


def path_of(uri: str) -> str:
    return os.fsdecode(unquote_to_bytes(uri.removeprefix("file://")))


async def list_folder(
    connection: Connection, path: Path, recursive: bool, include: Sequence[str] = (), exclude: Sequence[str] = ()
) -> list[Json]:
    query = {"recursive": recursive, "include": include, "exclude": exclude}
    response = await connection.fetch("GET", f"/files{encode_path(path)}", params=query)
    if "tidings-cursor" not in response.headers:
        raise NotADirectoryError(os.fspath(path))
    return [json.loads(line) for line in response.content.splitlines()]
