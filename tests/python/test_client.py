"""The Python client, as it is installed from its wheel."""

import asyncio
import contextlib
import os
import re
import subprocess
import sys
import textwrap
import tracemalloc

import pytest
from conftest import BINARY, CHECKOUT, Server, mint, until
from proxy import Proxy
from tidings_client import Change, ConnectionLost, Refused, Unavailable, Update, connect
from tidings_client.retry import Reconnecting


def with_client(url, test, **options):
    async def run():
        async with asyncio.timeout(120), connect(url, **{"token": "publisher", **options}) as tidings:
            await test(tidings)

    asyncio.run(run())


def test_the_examples_of_the_readme_run_as_pasted(rig):
    server = rig.run(BINARY, "serve", rig.root, "--listen=127.0.0.1:0", kind=Server, stdout=subprocess.PIPE)
    readme = (CHECKOUT / "clients/python/README.md").read_text().replace("http://127.0.0.1:7480", server.url)
    following, watching, sharing = re.findall(r"```python\n(.*?)```", readme, re.S)
    assert len(following.splitlines()) < 15

    def first_line(program):
        return rig.run(sys.executable, "-c", program, cwd=rig.root, stdout=subprocess.PIPE).process.stdout.readline()

    def inside_the_block(sample):
        return following.replace("        await ", textwrap.indent(sample, " " * 8) + "        await ", 1)

    assert first_line(following) == "build {'passing': True}\n"
    assert first_line(inside_the_block(sharing)) == "1\n"
    with_a_write = watching.replace("as watch:\n", "as watch:\n    os.mkdir('new')\n")
    assert first_line(inside_the_block(with_a_write)) == f"[('added', '{rig.root}/new')]\n"


def test_values_are_published_followed_patched_and_removed(rig):
    server = rig.serve()

    async def test(tidings):
        name = "todos://all"
        await tidings.publish(name, {"id": 10**30, "items": [1], "ballast": "x" * 500}, description="Things")
        assert [(item.name, item.description) for item in await tidings.list()] == [(name, "Things")]
        async for update in tidings.follow(name):
            if update.removed:
                break
            value = await tidings.read(name)
            assert update.value == value
            # What the consumer does to a value must not reach the next one.
            update.value.clear()
            value["items"].append(2)
            await (tidings.publish(name, value) if len(value["items"]) < 5 else tidings.remove(name))
        await asyncio.to_thread(until, "the unsubscribe", lambda: server.metric("subscriptions") == 0)
        agents = tidings.follow(pattern="agents/*")
        await tidings.publish("agents/7", None, ttl=1)
        assert [await anext(agents), await anext(agents)] == [Update("agents/7"), Update("agents/7", removed=True)]

    with_client(server.url, test)


def test_files_are_written_watched_and_told_as_news(rig):
    server = rig.serve()

    async def test(tidings):
        path = os.fsdecode(os.fsencode(rig.root) + b"/a b%\xff.txt")
        assert (await tidings.news("r")).fresh
        async with tidings.watch(rig.root, recursive=True, exclude=["*.log"]) as watch:
            rig.sh("touch a.log")
            etag = await tidings.write_file(path, "1", create_only=True)
            assert await anext(watch) == [Change("added", path, False)]
            assert (await tidings.read_file(path)).etag == etag
            await tidings.write_file(path, "2", if_match=etag)
            with pytest.raises(Refused) as refusal:
                await tidings.write_file(path, "3", if_match=etag)
            assert refusal.value.code == 412 and "etag" in refusal.value.cause
            assert await anext(watch) == [Change("updated", path, False)]
            rig.sh("mkdir ../many; cd ../many; seq 6000 | xargs touch; mv ../many ../root/")
            while len(watch.paths) < 6003:
                assert {change.type for change in await anext(watch)} == {"added"}
        assert "a.log" in (await tidings.news("r", wait=10)).text
        await asyncio.to_thread(
            until, "the watch's end", lambda: not server.http.get("/status").json()["sessions"]["items"][0]["watches"]["total"]
        )

    with_client(server.url, test)


def test_an_action_reports_asks_is_cancelled_and_is_never_sent_twice(rig):
    rig.run(sys.executable, CHECKOUT / "examples/deploys.py", stdout=subprocess.DEVNULL)
    server = rig.serve("--attach=Deploys")
    proxy = Proxy(server.port)

    async def test(tidings):
        states, percents, questions = tidings.follow("deploys__state"), [], []

        async def reaches(rolling_out):
            while (await anext(states)).value["rollingOut"] != rolling_out:
                pass

        def deploy(tag, seconds):
            options = {
                "on_progress": lambda percent, _: percents.append(percent),
                "confirm": lambda asked: not questions.append(asked),
            }
            return asyncio.create_task(tidings.invoke("deploys__deploy", {"tag": tag, "seconds": seconds}, **options))

        await reaches(None)
        assert (await deploy("v1", 0.1))["live"] == "v1" and percents == [0, 50]
        with pytest.raises(Refused, match="Declined"):
            await tidings.invoke("deploys__deploy", {"tag": "unasked"})
        cancelled = deploy("v2", 3600)
        await reaches("v2")
        cancelled.cancel()
        await reaches(None)
        cut = deploy("v3", 3600)
        await reaches("v3")
        proxy.reset()
        with pytest.raises(ConnectionLost):
            await cut
        await reaches(None)
        assert questions == ["Roll out v1?", "Roll out v2?", "Roll out v3?"]

    with_client(proxy.url, test)


def test_a_token_of_two_seconds_is_renewed_with_no_gap(rig):
    server = rig.serve()
    tokens = []

    async def get_token():
        tokens.append(mint(2, follow=["n"], publish=["n"]))
        return tokens[-1]

    async def test(tidings):
        await tidings.publish("n", 0)
        assert not (await tidings.news("r", wait=3)).text
        async for update in tidings.follow("n"):
            assert update.value == await tidings.read("n")
            if len(tokens) > 6:
                break
            await tidings.publish("n", update.value + 1)

    proxy = Proxy(server.port)
    with_client(proxy.url, test, token=get_token)
    # One WebSocket, and one connection for HTTP, each with its two ends.
    assert len(proxy.links) == 4


def test_a_refusal_is_typed_and_final(rig):
    server = rig.serve()
    with pytest.raises(Refused, match="expired") as refusal:
        with_client(server.url, None, token=mint(-5))
    assert refusal.value.code == 401

    async def test(tidings):
        with pytest.raises(Refused) as refusal:
            async with tidings.watch(rig.root):
                pass
        assert refusal.value.code == -32009
        with pytest.raises(Refused, match="expired"):
            await anext(tidings.follow("never"))

    with_client(server.url, test, token=mint(2))


def test_a_consumer_that_is_slow_costs_bounded_memory_and_ends_on_the_newest(rig):
    server = rig.serve()

    async def test(tidings):
        await tidings.publish("n", 0)
        slow, quick = tidings.follow("n"), tidings.follow("n")
        assert [(await anext(updates)).value for updates in (slow, quick)] == [0, 0]
        tracemalloc.start()
        for number in range(1, 101):
            await tidings.publish("n", [number, "x" * 1_000_000])
            await anext(quick)
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        counted = 0
        while counted < 100:
            update = await anext(slow)
            counted += 1 + update.skipped
        assert update.value[0] == 100 and held < 50_000_000

    with_client(server.url, test)


@pytest.mark.parametrize("seconds", [0, 0.001, 0.2])
def test_a_timeout_around_a_step_ends_no_loop_and_loses_nothing(rig, seconds):
    server = rig.serve()

    async def test(tidings):
        async with contextlib.aclosing(tidings.follow("order")) as orders, tidings.watch(rig.root) as watch:
            for steps in [orders, orders, watch]:
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(steps), seconds)
            await tidings.publish("order", "stop")
            rig.sh("touch a")
            assert (await anext(orders)).value == "stop"
            assert (await anext(watch))[0].path == str(rig.root / "a")
        assert await anext(orders, None) is None
        await asyncio.to_thread(until, "the unsubscribe", lambda: server.metric("subscriptions") == 0)
        assert (await anext(tidings.follow("order"))).value == "stop"

    with_client(server.url, test)


def test_a_401_is_waited_out_for_two_minutes_and_only_with_a_token_function():
    unauthorized = Refused(401, "")
    assert Reconnecting(can_renew_token=False).is_hopeless(unauthorized, 0)
    reconnecting = Reconnecting(can_renew_token=True)
    for now, failure, is_hopeless in [
        (0, unauthorized, False),
        (119, unauthorized, False),
        (500, ConnectionLost(), False),
        (501, Unavailable(-32013, ""), False),
        (502, Refused(404, ""), False),
        (503, Refused(500, ""), False),
        (600, unauthorized, False),
        (719, unauthorized, False),
        (720, unauthorized, True),
        (721, Refused(403, ""), True),
        (722, Refused(-32005, ""), True),
    ]:
        assert reconnecting.is_hopeless(failure, now) == is_hopeless, now
