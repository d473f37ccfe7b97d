"""Both clients behind a proxy that resets, swallows and delays, with replicas that are killed."""

import contextlib
import json
import random
import shutil
import subprocess
import sys
import threading
import time

import pytest
from conftest import CHECKOUT, until
from proxy import Proxy

DRIVERS = {
    "python": [sys.executable, CHECKOUT / "tests/python/driver.py"],
    "typescript": ["node", CHECKOUT / "clients/typescript/test/driver.js"],
}


def change_a_file(root, dice, number):
    path = root.joinpath("busy", *dice.choices(["a", "b (1)", "é"], k=dice.randint(1, 3)))
    with contextlib.suppress(OSError):
        match dice.randrange(8):
            case 0:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            case 1:
                path.rename(path.with_name(dice.choice(["a", "b (1)", "é"])))
            case 2:
                path.mkdir(parents=True)
            case _:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(str(number))


@pytest.mark.parametrize("language", DRIVERS)
def test_the_mirror_and_the_values_end_right_and_nothing_unchanged_is_reported(rig, language):
    nats = rig.nats()
    replicas = [rig.serve("--nats", nats.url) for _ in range(2)]
    publisher = rig.serve("--nats", nats.url)
    proxy = Proxy(*(replica.port for replica in replicas))
    rig.sh("mkdir busy still; cd still; touch $(seq 50); echo 1 >../once; echo 1 >../doomed")
    copy, log = rig.folder / "copy", rig.folder / "log"
    copy.mkdir()
    published = {"v/still": 1, "v/doomed": 1}
    for name, value in published.items():
        publisher.http.put(f"/resources/{name}", json=value)
    driver = rig.run(*DRIVERS[language], proxy.url, rig.root, copy, stdout=log.open("w"))

    def values():
        lines = [line for line in log.read_text().splitlines(keepends=True) if line.startswith("value ") and line.endswith("\n")]
        return {name: value for name, value in dict(json.loads(line[6:]) for line in lines).items() if value is not None}

    def agrees():
        assert driver.process.poll() is None
        return values() == published and not subprocess.run(["diff", "-r", rig.root, copy], capture_output=True).returncode

    until("the first copy", agrees)
    rig.sh("echo 2 >next; mv next once")
    until("a change", agrees)
    is_over = threading.Event()

    def keep_changing():
        dice = random.Random(1)
        for number in range(100_000):
            change_a_file(rig.root, dice, number)
            name = f"v/{dice.randrange(3)}"
            published[name] = {"number": number, "items": list(range(dice.randrange(5))), "ballast": "x" * 500}
            publisher.http.put(f"/resources/{name}", json=published[name]).raise_for_status()
            if is_over.wait(0.01):
                return

    changing = threading.Thread(target=keep_changing, daemon=True)
    changing.start()
    # The pauses are how long each trouble lasts.
    for _ in range(3):
        time.sleep(0.4)
        proxy.reset()
    proxy.delay = 0.1
    time.sleep(2)
    proxy.delay = 0
    for replica in replicas:
        replica.kill()
        time.sleep(1)
        replica.start()
    time.sleep(1)
    proxy.swallow(True)
    rig.sh("rm doomed")
    publisher.http.delete("/resources/v/doomed")
    del published["v/doomed"]
    time.sleep(2)
    is_over.set()
    changing.join()
    proxy.swallow(False)
    until("the copy and the values to agree", agrees)

    lines = log.read_text().splitlines()
    counts = {name: sum(name in line for line in lines) for name in ["root/still", "v/still", "root/once"]}
    assert counts == {"root/still": 0, "v/still": 1, "root/once": 1}
