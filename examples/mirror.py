"""Keeps a local copy of a folder that Tidings serves. After a cut it fetches only what has changed.

Usage: TIDINGS_TOKEN=... python mirror.py http://127.0.0.1:7480 /workspace/app ./copy

It needs the package in clients/python. The local folder must be new or empty. A link is copied as what it leads to.
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from tidings_client import Client, ConnectionLost, Refused, connect


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


async def copy(tidings: Client, remote: str, local: Path) -> None:
    while True:
        try:
            content = (await tidings.read_file(remote)).content
        except IsADirectoryError:
            if not local.is_dir():
                remove(local)
                local.mkdir()
        except ConnectionLost:
            continue
        except Refused as refusal:
            if refusal.is_passing:
                await asyncio.sleep(1)
                continue
            # It has gone again, or is a link that leads out of what the token may read.
            remove(local)
        else:
            remove(local)
            local.write_bytes(content)
        return


async def mirror(tidings: Client, folder: str, target: Path) -> None:
    def local(path: str) -> Path:
        inside = Path(path).relative_to(folder)
        if ".." in inside.parts:
            raise ValueError(f"the server named a path outside the folder: {path}")
        return target / inside

    async with tidings.watch(folder, recursive=True, exclude=["**/.git", "**/node_modules", "**/target"]) as watch:
        for path in watch.paths:
            if local(path).parent.is_dir():
                await copy(tidings, path, local(path))
        async for batch in watch:
            for change in batch:
                print(change.type, ascii(change.path), flush=True)
                if change.type == "deleted":
                    remove(local(change.path))
                elif local(change.path).parent.is_dir():
                    await copy(tidings, change.path, local(change.path))


async def main(url: str, folder: str, target: Path) -> None:
    async with connect(url, token=os.environ.get("TIDINGS_TOKEN")) as tidings:
        await mirror(tidings, folder, target)


if __name__ == "__main__":
    copy_folder = Path(sys.argv[3])
    copy_folder.mkdir(parents=True, exist_ok=True)
    if any(copy_folder.iterdir()):
        sys.exit(f"{copy_folder} is not empty, and what the server lacks would be removed from it")
    asyncio.run(main(sys.argv[1], sys.argv[2], copy_folder))
