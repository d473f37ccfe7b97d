"""A supervisor and any number of workers share a task list.

Each file in WORKSPACE/in becomes a task, and a worker writes its report to WORKSPACE/out. Every task gets done, and no
two workers have the same one at once, even if workers, replicas or NATS die.

    mkdir -p /tmp/work/in && tidings serve /tmp/work --writable
    python fleet.py http://127.0.0.1:7480 /tmp/work supervisor
    python fleet.py http://127.0.0.1:7480 /tmp/work ann    # and likewise for more workers
    touch /tmp/work/in/first /tmp/work/in/second

It needs the package in clients/python. If the server needs a token, name a file that holds it in TOKEN_FILE.
"""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from tidings_client import Client, ConnectionLost, connect

# A worker must finish within this many seconds. After them, the supervisor offers the task again.
LEASE = 10


async def until_answered(call: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
    while True:
        try:
            return await call(*arguments)
        except ConnectionLost:
            await asyncio.sleep(0.5)


async def swap(tidings: Client, name: str, old: Any, new: Any) -> bool:
    """Compare-and-set. After a lost answer it reads again, and finds `new` there if the first try worked."""
    return bool(await until_answered(tidings.update, name, lambda task: new if task == old else task) == new)


async def add_tasks(tidings: Client, workspace: str) -> None:
    async with tidings.watch(f"{workspace}/in") as watch:
        paths = watch.paths[1:]  # The first path is the folder itself.
        while True:
            for path in paths:
                await swap(tidings, f"tasks/{Path(path).name}", None, {"state": "open", "attempt": 1})
            paths = [change.path for change in await anext(watch) if change.type == "added" and not change.is_folder]


async def end_leases(tidings: Client) -> None:
    async def reopen_later(name: str, claim: dict[str, Any]) -> None:
        await asyncio.sleep(LEASE)
        logging.info("reopens %r", name)
        await swap(tidings, name, claim, {"state": "open", "attempt": claim["attempt"] + 1})

    timers: dict[str, asyncio.Task[None]] = {}
    async for task in tidings.follow(pattern="tasks/*"):
        if timer := timers.pop(task.name, None):
            timer.cancel()
        if task.value and task.value["state"] == "claimed":
            timers[task.name] = asyncio.create_task(reopen_later(task.name, task.value))


async def show_workers(tidings: Client) -> None:
    present: set[str] = set()
    async for worker in tidings.follow(pattern="workers/*"):
        if worker.removed:
            present.discard(worker.name)
            logging.info("%r has left", worker.name)
        elif worker.name not in present:
            present.add(worker.name)
            logging.info("%r is here", worker.name)


async def do_task(tidings: Client, workspace: str, name: str, claim: dict[str, Any]) -> None:
    await asyncio.sleep(1)  # A real agent would call its model here.
    report = f"{workspace}/out/{name.removeprefix('tasks/')}"
    await until_answered(tidings.write_file, report, f"done by {claim['worker']}\n")
    await swap(tidings, name, claim, {**claim, "state": "done"})


async def work(tidings: Client, workspace: str, me: str) -> None:
    async with tidings.keep_alive(f"workers/{me}", {"pid": os.getpid()}):
        async for task in tidings.follow(pattern="tasks/*"):
            is_open = task.value and task.value["state"] == "open"
            # Updates queue up while this worker is busy, so the task may have been taken since.
            if not is_open or await until_answered(tidings.read, task.name) != task.value:
                continue
            # This clock starts before the claim and the supervisor's after it, so the worker always stops first.
            deadline = time.monotonic() + LEASE - 1
            claim = {**task.value, "state": "claimed", "worker": me}
            if await swap(tidings, task.name, task.value, claim) and time.monotonic() < deadline:
                logging.info("starts %r", task.name)
                job = asyncio.create_task(do_task(tidings, workspace, task.name, claim))
                await asyncio.wait([job], timeout=deadline - time.monotonic())
                if job.cancel():
                    logging.info("drops %r", task.name)
                else:
                    await job
                    logging.info("ends %r", task.name)


async def main(url: str, workspace: str, me: str) -> None:
    token = Path(os.environ["TOKEN_FILE"]).read_text if "TOKEN_FILE" in os.environ else None
    async with connect(url, token=token, on_state=logging.info) as tidings:
        if me == "supervisor":
            await asyncio.gather(add_tasks(tidings, workspace), end_leases(tidings), show_workers(tidings))
        else:
            await work(tidings, workspace, me)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", stream=sys.stdout)
    logging.getLogger("httpx").setLevel(logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
