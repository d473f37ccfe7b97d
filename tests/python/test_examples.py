"""The examples that use the Python client, and the manual's recipes."""

import contextlib
import datetime
import itertools
import os
import re
import signal
import stat
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import httpx
import jwt
from conftest import BINARY, CHECKOUT, Server, mint, replace_text, until
from remote import Remote, in_both_languages


def tree_of(folder):
    def content(path):
        return os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes()

    try:
        paths = [Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files]
        return {path.relative_to(folder): (stat.filemode(path.lstat().st_mode), content(path)) for path in paths}
    except OSError:
        return None


def test_the_mirror_equals_its_source_with_links_and_permissions(rig):
    rig.sh("mkdir -p docs/a ../outside; echo 1 >AGENTS.md; echo 2 >docs/a/b; echo 3 >run; chmod 755 run; echo 4 >../outside/b")
    rig.sh("ln -s AGENTS.md CLAUDE.md; ln -s docs manual; ln -s nowhere dangling")
    environment = {**os.environ, "TIDINGS_TOKEN": "publisher"}
    script = CHECKOUT / "examples/mirror.py"
    rig.run(sys.executable, script, rig.serve().url, rig.root, "copy", env=environment, stdout=subprocess.DEVNULL)
    for change in [
        "true",
        "echo 5 >AGENTS.md; chmod 600 run; chmod 750 docs",
        "ln -sfn docs/a manual; rm CLAUDE.md; echo 6 >CLAUDE.md",
        f"rm -r docs/a; ln -s {rig.folder}/outside docs/a",
        "rm docs/a; mkdir docs/a; echo 7 >docs/a/b",
    ]:
        rig.sh(change)
        until(f"the copy after {change}", lambda: tree_of(rig.folder / "copy") == tree_of(rig.root))
    assert (rig.folder / "outside/b").read_text() == "4\n"


def turns_by_task(logs):
    """When each worker had each task. A turn that has no end is that of a worker that was killed."""
    turns = defaultdict(list)
    for worker, log in logs.items():
        for when, verb, task in re.findall(r"^(\S+ \S+) (starts|ends|drops) '(.*)'$", log.read_text(), re.M):
            moment = datetime.datetime.strptime(when, "%Y-%m-%d %H:%M:%S,%f")
            if verb == "starts":
                turns[task].append({"worker": worker, "start": moment, "end": moment})
            else:
                turns[task][-1]["end"] = moment
    return {task: sorted(found, key=lambda turn: turn["start"]) for task, found in turns.items()}


def test_twenty_workers_do_every_task_and_never_the_same_at_once_through_every_fault(rig):
    nats = rig.nats()
    replicas = [rig.serve("--nats", nats.url) for _ in range(3)]
    url = rig.nginx(*(replica.port for replica in replicas))
    rig.sh("mkdir in")
    grants = {"follow": ["*"], "publish": ["*"], "write": [str(rig.root)]}
    replace_text(rig.folder / "token", mint(**grants))
    logs = {name: rig.folder / f"{name}.log" for name in ["supervisor", "doomed", *(f"worker-{number}" for number in range(20))]}
    tasks = []

    def start(name):
        options = {"env": {**os.environ, "TOKEN_FILE": "token"}, "stdout": logs[name].open("w"), "stderr": subprocess.STDOUT}
        return rig.run(sys.executable, CHECKOUT / "examples/fleet.py", url, rig.root, name, **options)

    def waits_for(what, holds):
        def holds_with_all_alive():
            for name, program in fleet.items():
                assert program.process.poll() is None, logs[name].read_text()
            return holds()

        until(what, holds_with_all_alive, 180)

    def add_tasks(count):
        """It returns while they are being worked on."""
        added = [f"task {number}" for number in range(len(tasks), len(tasks) + count)]
        tasks.extend(added)
        for task in added:
            (rig.root / "in" / task).touch()
        started = [f"starts 'tasks/{task}'" for task in added]
        waits_for("work", lambda: any(line in log.read_text() for log in logs.values() if log.exists() for line in started))

    fleet = {"supervisor": start("supervisor")}
    doomed = start("doomed")
    add_tasks(1)
    doomed.kill()
    fleet |= {name: start(name) for name in logs if name.startswith("worker")}
    waits_for(
        "the workers", lambda: all(f"'workers/{name}' is here" in logs["supervisor"].read_text() for name in list(logs)[2:])
    )

    # The pauses are how long each trouble lasts.
    add_tasks(60)
    replicas[0].kill()
    time.sleep(2)
    replicas[0].start()

    add_tasks(60)
    for replica in replicas:
        replica.process.send_signal(signal.SIGTERM)
        replica.process.wait()
        replica.start()
        time.sleep(0.5)

    add_tasks(60)
    nats.kill()
    time.sleep(12)
    nats.start()

    add_tasks(60)
    replace_text(rig.folder / "key", "n" * 32)
    for replica in replicas:
        time.sleep(0.3)
        replica.process.send_signal(signal.SIGHUP)
    time.sleep(2)
    replace_text(rig.folder / "token", mint(key="n" * 32, **grants))

    def is_done(task):
        answer = replicas[0].http.get(f"/resources/tasks/{task}")
        return answer.is_success and answer.json()["state"] == "done"

    for task in tasks:
        waits_for(task, lambda task=task: is_done(task))
    assert sorted(path.name for path in (rig.root / "out").iterdir()) == sorted(tasks)
    turns = turns_by_task(logs)
    assert len(turns) == len(tasks) and turns["tasks/task 0"][0]["worker"] == "doomed"
    handovers = [(before, after) for found in turns.values() for before, after in itertools.pairwise(found)]
    assert handovers and all(before["end"] < after["start"] for before, after in handovers)
    assert "'workers/doomed' has left" in logs["supervisor"].read_text()
    assert all("reconnecting" in logs[name].read_text() for name in fleet)
    print(f"{len(tasks)} tasks, of which {len(handovers)} were started again")


def samples_of(rig, heading):
    """The recipe's blocks of code, with this test's folder in place of the workspace."""
    section = (CHECKOUT / "docs/recipes.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section.replace("/workspace", str(rig.root)), re.S)


def environment_of(rig, **more):
    return {
        "HOME": str(rig.folder),
        "PATH": f"{Path(BINARY).parent}:{os.environ['PATH']}",
        "TIDINGS_LISTEN": "127.0.0.1:0",
        **more,
    }


def serve_by(rig, script):
    return rig.run("sh", "-ec", script, kind=Server, stdout=subprocess.PIPE, env=environment_of(rig))


def lines_of(rig, server, program):
    program = program.replace("http://127.0.0.1:7480", server.url)
    return subprocess.check_output([sys.executable, "-c", program], cwd=rig.folder, text=True, timeout=60).splitlines()


def test_the_recipe_for_a_task_queue(rig):
    [program] = samples_of(rig, "A task queue")
    server = serve_by(rig, "tidings serve root")
    assert sorted(line.split()[-1] for line in lines_of(rig, server, program)) == ["build", "deploy", "lint", "test"]
    assert server.http.get("/resources/queue").json() == {"waiting": [], "taken": {}}


@in_both_languages
def test_the_recipe_for_a_key_rotation_closes_no_session(rig, language):
    serving, rotating = samples_of(rig, "Rotating a signing key")
    server = serve_by(rig, serving)

    def issue(seconds):
        return mint(seconds, key=(rig.folder / "issuer-key").read_text().strip(), follow=["*"], publish=["*"])

    old = {"authorization": f"Bearer {issue(600)}"}
    replace_text(rig.folder / "token", issue(6))
    client = Remote(rig, language, server.url, token_file=rig.folder / "token")
    rig.run("sh", "-ec", rotating, env=environment_of(rig, TOKEN_SECONDS="6"))

    def is_revoked():
        # The copy empties the file before it fills it.
        with contextlib.suppress(jwt.InvalidKeyError):
            replace_text(rig.folder / "token", issue(6))
        client.count_up("n")
        return httpx.get(f"{server.url}/resources", headers=old, trust_env=False).status_code == 401

    until("the old key's end", is_revoked)
    client.count_up("n")
    assert client.heard["state"] == ["connected"]


def test_the_recipe_for_a_sidecar_that_writes(rig):
    serving, program = samples_of(rig, "A sidecar that writes")
    rig.sh("echo one two three >README.md")
    report = rig.root / "out/report-1"
    listed = lines_of(rig, serve_by(rig, serving), program)
    assert listed == [f"directory {report}", f"file {report}/source.etag", f"file {report}/words.txt"]
    assert (report / "words.txt").read_text() == "3" and (report / "words.txt").stat().st_mode & stat.S_IWGRP
