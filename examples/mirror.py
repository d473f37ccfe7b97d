"""Keeps a local copy of a folder that Tidings serves. After a disconnect it fetches only what has changed.

Usage: TIDINGS_TOKEN=... python mirror.py http://127.0.0.1:7480 /workspace/app ./copy

It needs the package in clients/python. The local folder must be new or empty. Links are copied as links, and
permissions are kept, except that you can always write to a copied folder.
"""

import asyncio
import os
import shutil
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from tidings_client import Change, Client, ConnectionLost, FileEntry, Refused, connect

Result = TypeVar("Result")


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def remove(path: Path) -> None:
    if is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


async def fetch(read: Callable[[str], Awaitable[Result]], path: str) -> Result | None:
    """Gives `None` if the token may not read the path, or if the path has changed again, which the watch will report."""
    while True:
        try:
            return await read(path)
        except ConnectionLost:
            await asyncio.sleep(1)
        except (IsADirectoryError, NotADirectoryError):
            return None
        except Refused as refusal:
            if refusal.code == 401 or refusal.code >= 500:
                raise
            return None


async def copy(tidings: Client, entry: FileEntry, local: Path) -> None:
    if entry.type == "directory":
        if not is_folder(local):
            remove(local)
            local.mkdir()
        local.chmod(entry.mode & 0o777 | 0o700)
    elif entry.target:
        remove(local)
        local.symlink_to(entry.target)
    else:
        file = await fetch(tidings.read_file, entry.path)
        remove(local)
        if file:
            local.touch(0o600)
            local.write_bytes(file.content)
            local.chmod(entry.mode & 0o777)


async def mirror(tidings: Client, folder: str, target: Path) -> None:
    target = target.resolve()

    async def apply(batch: list[Change]) -> None:
        listings: dict[str, dict[str, FileEntry]] = {}
        for change in batch:
            inside = Path(change.path).relative_to(folder)
            if ".." in inside.parts:
                raise ValueError(f"the server named a path outside the folder: {change.path}")
            local = target / inside
            # A copied link may lead anywhere, so nothing is written through one.
            if local == target or os.path.realpath(local.parent) != str(local.parent) or not local.parent.is_dir():
                continue
            parent = os.path.dirname(change.path)
            if change.type != "deleted" and parent not in listings:
                listings[parent] = {entry.path: entry for entry in await fetch(tidings.list_files, parent) or []}
            if change.type != "deleted" and change.path in listings[parent]:
                await copy(tidings, listings[parent][change.path], local)
            else:
                remove(local)

    async with tidings.watch(folder, recursive=True, exclude=["**/.git", "**/node_modules", "**/target"]) as watch:
        await apply([Change("added", path, False) for path in watch.paths])
        async for batch in watch:
            for change in batch:
                print(change.type, ascii(change.path), flush=True)
            await apply(batch)


async def main(url: str, folder: str, target: Path) -> None:
    async with connect(url, token=os.environ.get("TIDINGS_TOKEN")) as tidings:
        await mirror(tidings, folder, target)


if __name__ == "__main__":
    copy_folder = Path(sys.argv[3])
    copy_folder.mkdir(parents=True, exist_ok=True)
    if any(copy_folder.iterdir()):
        sys.exit(f"{copy_folder} is not empty, and what the server lacks would be removed from it")
    asyncio.run(main(sys.argv[1], sys.argv[2], copy_folder))
