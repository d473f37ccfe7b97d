"""What each call of both clients does while nothing fails."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

from conftest import mint, until
from proxy import Proxy
from remote import Remote, at_both_sizes, in_both_languages

pytestmark = in_both_languages


@at_both_sizes
def test_a_write_with_a_revision_happens_only_at_that_revision(rig, language, ballast):
    client = Remote(rig, language, rig.serve().url)
    first = client.publish("a/b c", [1, ballast], if_revision=0, description="A lock")
    assert client.get("a/b c") == {"value": [1, ballast], "revision": first}
    second = client.publish("a/b c", [2, ballast], if_revision=first)
    assert second > first and client.list()[0]["description"] == "A lock"
    for failure in [
        client.failure("publish", "a/b c", [3, ballast], if_revision=0),
        client.failure("publish", "a/b c", [3, ballast], if_revision=first),
        client.failure("remove", "a/b c", if_revision=first),
    ]:
        assert (failure.kinds, failure.code, failure.revision) == ({"Refused", "Conflict"}, 412, second)
    client.remove("a/b c", if_revision=second)
    assert client.failure("publish", "a/b c", [3, ballast], if_revision=second).revision == 0
    client.publish("brief", ballast, ttl=0.01)
    until("the expiry", lambda: not client.list())


@at_both_sizes
def test_a_refusal_has_the_same_status_at_any_size(rig, language, ballast):
    rig.sh("""echo '{"count": 1}' >owned.json""")
    server = rig.serve("--file=p/owned=root/owned.json", "--max-stored=1000")
    client = Remote(rig, language, server.url, token=mint(follow=["*"], publish=["p/*"]))
    deep = ballast
    for _ in range(110):
        deep = [deep]
    for code, failure in [
        (404, client.failure("get", "p/unknown")),
        (404, client.failure("remove", "p/unknown")),
        (403, client.failure("publish", "other", ballast)),
        (409, client.failure("publish", "p/owned", ballast)),
        (409, client.failure("count_up", "p/owned", ballast=ballast)),
        (400, client.failure("publish", "p/a", ballast, ttl=0)),
        (400, client.failure("publish", "p/a", deep)),
        (507, client.failure("publish", "p/a", ballast + "x" * 2000)),
    ]:
        assert (failure.kinds, failure.code) == ({"Refused"}, code), failure.text
    assert client.get("p/owned") == {"value": {"count": 1}, "revision": None}


def test_updates_of_one_counter_through_three_replicas_all_count(rig, language):
    nats = rig.nats()
    url = rig.nginx(*(rig.serve("--nats", nats.url).port for _ in range(3)))
    clients = [Remote(rig, language, url) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        counts = threads.map(lambda client: [client.count_up("n") for _ in range(25)], clients)
    assert sorted(sum(counts, [])) == list(range(1, 101))
    assert sum(len(client.heard["change"]) for client in clients) > 100, "no update met a conflict"


def test_an_update_of_a_name_that_the_token_cannot_read_fails(rig, language):
    client = Remote(rig, language, rig.serve().url, token=mint(publish=["n"]))
    assert client.count_up("n") == 1
    assert client.failure("count_up", "n").code == 403


def test_a_token_from_a_file_may_have_a_byte_order_mark_and_a_line_end(rig, language):
    (rig.folder / "token").write_bytes(b"\xef\xbb\xbfpublisher\r\n")
    assert Remote(rig, language, rig.serve().url, token_file=rig.folder / "token").list() == []


def test_presence_outlives_its_ttl_and_a_restart_and_ends_with_its_owner(rig, language):
    server = rig.serve()
    owner, doomed, onlooker = (Remote(rig, language, server.url) for _ in range(3))
    onlooker.begin("follow", "agents/*")
    doomed.keep_alive("agents/doomed", 2, ttl=3)
    owner.keep_alive("agents/owner", 1, ttl=3)
    onlooker.hears("update", ["agents/owner", 1], times=6)
    doomed.program.kill()
    onlooker.hears("update", ["agents/doomed", "removed"])
    assert ["agents/owner", "removed"] not in onlooker.heard["update"]
    server.kill()
    server.start()
    until("a renewal", lambda: server.http.get("/resources/agents/owner").is_success)
    owner.end_presence()
    assert server.http.get("/resources").json() == {"resources": []}


def test_a_presence_that_the_server_refuses_raises_on_entry_or_on_exit(rig, language):
    server = rig.serve("--max-stored=1000")
    proxy = Proxy(server.port)
    client = Remote(rig, language, proxy.url)
    assert client.failure("keep_alive", "me", "x" * 2000).code == 507
    client.keep_alive("me", "x" * 600, ttl=2)

    def takes_the_room():
        server.http.delete("/resources/me")
        return server.http.put("/resources/other", json="x" * 600).is_success

    until("the store to be full", takes_the_room)
    renewals = len(proxy.calls("resources/publish"))
    until("two more renewals", lambda: len(proxy.calls("resources/publish")) > renewals + 1)
    assert client.failure("end_presence").code == 507


def test_files_are_made_listed_moved_and_removed(rig, language):
    client, root = Remote(rig, language, rig.serve().url), rig.root
    client.make_dir(root / "d/e")
    client.make_dir(root / "d/e")
    etag = client.write_file(root / "d/old", "old")
    client.write_file(root / "a", "new!")
    rig.sh("ln -s d link; chmod 751 a")
    entries = client.list_files(root, recursive=True)
    assert [(entry["path"], entry["type"], entry["size"]) for entry in entries] == [
        (f"{root}/a", "file", 4),
        (f"{root}/d", "directory", 0),
        (f"{root}/d/e", "directory", 0),
        (f"{root}/d/old", "file", 3),
        (f"{root}/link", "symlink", 1),
    ]
    assert (entries[0]["mode"], entries[4]["target"]) == (0o751, "d")
    assert len(client.list_files(root)) == 3 and client.failure("list_files", root / "a")
    client.write_file(root / "d/old", "older", if_match=entries[3]["etag"])
    assert client.failure("write_file", root / "d/old", "oldest", if_match=etag).code == 412

    client.move_file(root / "a", root / "d/old")
    client.move_file(root / "d/old", root / "d/é #1 %41?")
    assert client.read_file(root / "d/é #1 %41?") == "new!"
    assert client.failure("move_file", root / "a", root / "b").code == -32008
    client.remove_file(root / "link")
    assert "not empty" in client.failure("remove_file", root / "d").text
    client.remove_file(root / "d", recursive=True)
    assert list(root.iterdir()) == []


def test_a_watch_passes_on_its_latency_and_no_url_holds_the_token(rig, language):
    proxy = Proxy(rig.serve().port)
    client = Remote(rig, language, f"{proxy.url}/?tkn=publisher", token=None)
    for options in [{"max_latency": 1.5}, {"max_latency": 0}, {}]:
        assert client.watch(rig.root, **options) == [str(rig.root)]
    assert [params["delivery"] for params in proxy.calls("subscribe")] == [{"maxLatencyMs": 1500}, {"maxLatencyMs": 0}, {}]
    first_lines = [bytes(sent).split(b"\r\n")[0] for sent in proxy.requests]
    assert len(first_lines) > 1 and not any(b"publisher" in line for line in first_lines)


def random_value(dice, depth):
    match dice.randrange(5 if depth else 1):
        case 1 | 2:
            return [random_value(dice, depth - 1) for _ in range(dice.randrange(4))]
        case 3 | 4:
            return {key: random_value(dice, depth - 1) for key in dice.sample(["-", "b/c", "~1", "", "0", "__proto__"], 4)}
    return dice.choice([None, True, 1, "x"])


def test_patches_with_any_key_give_the_values_that_were_published(rig, language):
    server, dice = rig.serve(), random.Random(1)
    client = Remote(rig, language, server.url)
    client.begin("follow", "r")
    values = [{"-": random_value(dice, 3), "number": number, "ballast": "x" * 5000} for number in range(300)]
    client.follows(server, "r", values[0])
    server.http.post("/resources/r", content="\n".join(map(json.dumps, values[1:]))).raise_for_status()
    client.hears("update", ["r", values[-1]])
    heard = [value for _, value in client.heard["update"]]
    assert json.dumps(heard, sort_keys=True) == json.dumps(values, sort_keys=True)
    assert client.heard["state"] == ["connected"]


def test_a_value_that_the_language_cannot_parse_affects_no_other_name(rig, language):
    server = rig.serve()
    client = Remote(rig, language, server.url)
    client.begin("follow", "*")
    client.follows(server, "good", 1)
    ballast = "x" * 20_000
    # The first comes whole, and the others as patches.
    for number, other in [("9" * 4301, 1), ("9" * 4301, 2), ("3", 2), ("8" * 4301, 2), ("4", 2)]:
        server.http.put("/resources/odd", content=f'[{number}, {other}, "{ballast}"]').raise_for_status()
    client.hears("update", ["odd", [4, 2, ballast]])
    client.follows(server, "good", 2)
    assert client.heard["state"] == ["connected"]
    if language == "python":
        heard = [value for name, value in client.heard["update"] if name == "odd"]
        assert heard == ["error", "error", [3, 2, ballast], "error", [4, 2, ballast]]
