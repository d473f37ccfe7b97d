"""Keeps a local copy of a folder that Tidings serves, by listing it and then following its changes.

Usage: TIDINGS_TOKEN=... python mirror.py http://127.0.0.1:7480 /workspace/app ./copy

The local folder must be new or empty. Links are left out, and so is what the server's journal leaves out by default.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, unquote_to_bytes
from urllib.request import Request, urlopen

URL, REMOTE, LOCAL = sys.argv[1], f"file://{quote(sys.argv[2].rstrip('/'))}", Path(sys.argv[3])
UNFOLLOWED = "exclude=**/.git&exclude=**/node_modules&exclude=**/target"


def get(route: str) -> HTTPResponse:
    headers = {"Authorization": f"Bearer {os.environ.get('TIDINGS_TOKEN', '')}"}
    response: HTTPResponse = urlopen(Request(URL + route, headers=headers), timeout=60)
    return response


def route_of(uri: str) -> str:
    return "/files" + uri.removeprefix("file://")


def local_path(uri: str) -> Path:
    inside = Path(os.fsdecode(unquote_to_bytes(uri.removeprefix(REMOTE + "/"))))
    if inside.is_absolute() or ".." in inside.parts:
        raise ValueError(f"the server named a path outside the folder: {uri}")
    return LOCAL / inside


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def kinds_in(folder: str) -> dict[str, str]:
    """Empty for a folder that has gone. The change that says so is on its way."""
    try:
        with get(route_of(folder)) as listing:
            is_folder = "Tidings-Cursor" in listing.headers
            return {entry["uri"]: entry["type"] for entry in map(json.loads, listing)} if is_folder else {}
    except HTTPError as error:
        if error.code != 404:
            raise
        return {}


def update(uri: str, kind: str | None) -> None:
    path = local_path(uri)
    if kind != ("directory" if path.is_dir() else "file"):
        remove(path)
    if kind == "directory":
        path.mkdir(parents=True, exist_ok=True)
    elif kind == "file" and path.parent.is_dir():
        try:
            with get(route_of(uri)) as content, tempfile.NamedTemporaryFile(dir=LOCAL, delete=False) as copy:
                shutil.copyfileobj(content, copy)
            os.replace(copy.name, path)
            if content.length:
                raise ConnectionError(f"{uri} broke off")
        except HTTPError as error:
            if error.code not in (400, 403, 404):
                raise
            remove(path)


def copy_and_follow() -> None:
    with get(f"{route_of(REMOTE)}?recursive=true&{UNFOLLOWED}") as listing:
        cursor, entries = listing.headers["Tidings-Cursor"], [json.loads(line) for line in listing]
    for stale in set(LOCAL.rglob("*")) - {local_path(entry["uri"]) for entry in entries}:
        remove(stale)
    for entry in entries:
        update(entry["uri"], entry["type"])
    with get(f"/events?since={cursor}") as events:
        for page in (json.loads(line[5:]) for line in events if line.startswith(b"data:")):
            if page["reset"]:
                return
            uris = [change["uri"] for change in page["changes"] if change["uri"].startswith(REMOTE + "/")]
            folders = {uri.rpartition("/")[0] for uri in uris}
            kinds = {uri: kind for folder in folders for uri, kind in kinds_in(folder).items()}
            for uri in uris:
                update(uri, kinds.get(uri))


LOCAL.mkdir(parents=True, exist_ok=True)
if any(LOCAL.iterdir()):
    sys.exit(f"{LOCAL} is not empty, and all that the server lacks would be removed from it")
while True:
    try:
        copy_and_follow()
    except HTTPError as refusal:
        if refusal.code < 500:
            sys.exit(f"the server refused: {refusal.read().decode()}")
    except (OSError, HTTPException) as failure:
        print(f"{failure}; starting again", file=sys.stderr)
    time.sleep(1)
