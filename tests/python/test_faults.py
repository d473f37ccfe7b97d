"""Both clients give up only when waiting cannot help, and then with an error."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import KEY, mint, replace_text, until
from proxy import Proxy
from remote import Failure, Remote, at_both_sizes, in_both_languages

pytestmark = in_both_languages

NEW_KEY = "n" * 32
EVERYTHING = {"follow": ["*"], "publish": ["*"]}


def following(rig, language, server, url=None, token=None, **options):
    """With `token`, the client has a function that reads it from the file `rig.token`."""
    if token:
        rig.token = rig.folder / "token"
        replace_text(rig.token, token)
        options["token_file"] = rig.token
    client = Remote(rig, language, url or server.url, **options)
    client.loop = client.begin("follow", "*")
    client.follows(server, "v", 1)
    return client


def change_key(rig, server, key):
    replace_text(rig.folder / "key", key)
    server.process.send_signal(signal.SIGHUP)


def test_a_token_that_comes_before_its_key_leaves_the_session_and_the_old_token_in_use(rig, language):
    replace_text(rig.folder / "second-key", KEY)
    server = rig.serve("--signing-key-file=second-key")
    proxy = Proxy(server.port)
    client = following(rig, language, server, proxy.url, mint(12, **EVERYTHING))
    early = mint(key=NEW_KEY, **EVERYTHING)
    replace_text(rig.token, early)
    client.hears("token", early, times=2)
    assert client.read("v") == 1
    assert not any(early.encode() in sent for sent in proxy.requests)

    replace_text(rig.folder / "second-key", NEW_KEY)
    server.process.send_signal(signal.SIGHUP)
    until("the new token", lambda: client.read("v") and any(early.encode() in sent for sent in proxy.requests))
    change_key(rig, server, NEW_KEY)
    client.follows(server, "v", 2)
    assert client.heard["state"] == ["connected"]


def test_a_key_that_is_replaced_before_the_tokens_are_is_waited_out(rig, language):
    server = rig.serve()
    old = mint(**EVERYTHING)
    client = following(rig, language, server, token=old)
    change_key(rig, server, NEW_KEY)
    client.hears("token", old, times=4)
    read = client.begin("read", "v")
    assert client.state() == "reconnecting"
    replace_text(rig.token, mint(key=NEW_KEY, **EVERYTHING))
    assert read.result(60) == 1
    client.follows(server, "v", 2)
    assert client.heard["state"] == ["connected", "reconnecting", "connected"]


def test_a_401_from_another_replica_has_the_token_renewed_at_once(rig, language):
    replace_text(rig.folder / "second-key", NEW_KEY)
    with_both_keys = rig.serve("--signing-key-file=second-key")
    (rig.folder / "other").mkdir()
    replace_text(rig.folder / "other/key", NEW_KEY)
    with_new_key = rig.serve(cwd=rig.folder / "other")
    proxy = Proxy(with_both_keys.port)
    proxy.port_for_http = with_new_key.port
    with_new_key.http.put("/resources/v", json=1)
    client = following(rig, language, with_both_keys, proxy.url, mint(**EVERYTHING))
    replace_text(rig.token, mint(key=NEW_KEY, **EVERYTHING))
    assert client.read("v") == 1 and client.heard["state"] == ["connected"]


@pytest.mark.parametrize("trouble", ["hang", "block", "fail"])
def test_a_token_function_that_hangs_or_fails_is_called_again(rig, language, trouble):
    server = rig.serve()
    client = following(rig, language, server, token=mint(4, **EVERYTHING), timeout=1)
    replace_text(rig.token, trouble)
    client.hears("state", "reconnecting")
    client.hears("token", trouble, times=client.heard["token"].count(trouble) + 2)
    replace_text(rig.token, mint(**EVERYTHING))
    client.follows(server, "v", 2)
    client.program.process.stdin.close()
    assert client.program.process.wait(60) == 0
    client.hears("state", "closed")


def test_a_token_with_other_grants_gets_a_new_session_before_the_old_one_expires(rig, language):
    server = rig.serve()
    proxy = Proxy(server.port)
    client = following(rig, language, server, proxy.url, mint(4, **EVERYTHING))
    replace_text(rig.token, mint(follow=["v"]))
    client.hears("state", "connected", times=2)
    assert len(proxy.calls("tidings/renew")) == 1 and client.failure("publish", "v", 2).code == 403


@pytest.mark.parametrize("status", [200, 404, 429, 500, 502, 521])
def test_a_proxys_own_page_means_not_now_to_a_reconnect(rig, language, status):
    server = rig.serve()
    proxy = Proxy(server.port)
    client = following(rig, language, server, proxy.url)
    proxy.status = status
    proxy.reset()
    until("some attempts", lambda: proxy.pages >= 4)
    proxy.status = None
    client.follows(server, "v", 2)
    assert client.heard["state"] == ["connected", "reconnecting", "connected"]


@pytest.mark.parametrize("status", [404, 500, 503])
def test_a_read_waits_out_a_proxys_own_page_and_never_takes_it_for_an_unknown_name(rig, language, status):
    server = rig.serve()
    server.http.put("/resources/n", json={"count": 7})
    proxy = Proxy(server.port)
    client, impatient = Remote(rig, language, proxy.url), Remote(rig, language, proxy.url, timeout=1)
    proxy.status = status
    calls = [client.begin("count_up", "n"), client.begin("list_files", rig.root), client.begin("watch", rig.root)]
    failure = impatient.failure("count_up", "n")
    assert "ConnectionLost" in failure.kinds and not impatient.heard["change"]
    proxy.status = None
    assert [call.result(60) for call in calls] == [8, [], [str(rig.root)]]
    assert client.heard["change"] == [7]


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_that_waiting_cannot_cure_ends_every_loop_and_call(rig, language, status):
    server = rig.serve()
    proxy = Proxy(server.port)
    client = following(rig, language, server, proxy.url)
    proxy.status = status
    proxy.reset()
    for failure in [client.loop.exception(60), client.failure("read", "v"), client.failure("publish", "v", 2)]:
        assert (failure.kinds, failure.code) == ({"Refused"}, status)
    assert client.heard["state"] == ["connected", "reconnecting", "closed"]


def test_a_slow_link_carries_a_large_value_both_ways_and_a_dead_one_is_dropped(rig, language):
    server = rig.serve()
    proxy = Proxy(server.port)
    client = following(rig, language, server, proxy.url, heartbeat=1, timeout=2)
    proxy.bytes_per_second = 100_000
    for large, options in [("x" * 400_000, {}), ("y" * 400_000, {"if_revision": 0})]:
        client.publish(large[0], large, **options)
        # This answer waits behind the update, for longer than the timeout.
        client.publish("small", 1)
        client.hears("update", [large[0], large])
    assert client.read("y") == large
    assert client.heard["state"] == ["connected"]
    proxy.swallow(True)
    client.hears("state", "reconnecting")


def test_a_write_to_a_silent_server_fails_after_the_timeout(rig, language):
    proxy = Proxy(rig.serve().port)
    client = Remote(rig, language, proxy.url, timeout=1, heartbeat=600)
    proxy.swallow(True)
    assert client.failure("publish", "v", 1).kinds == {"ConnectionLost"}


def test_writes_that_keep_coming_do_not_keep_a_dead_link_in_use(rig, language):
    proxy = Proxy(rig.serve().port)
    client = Remote(rig, language, proxy.url, timeout=600, heartbeat=1)
    proxy.swallow(True)

    def has_dropped_it():
        client.begin("publish", "v", "x" * 20_000)
        return "reconnecting" in client.heard["state"]

    until("the drop", has_dropped_it)


def test_a_read_whose_answer_stalls_halfway_fails(rig, language):
    server = rig.serve()
    (rig.root / "large").write_text("x" * 10_000_000)
    slow = Proxy(server.port)
    slow.bytes_per_second = 100_000
    proxy = Proxy(server.port)
    proxy.port_for_http = slow.port
    client = Remote(rig, language, proxy.url, timeout=2)
    read = client.begin("read_file", rig.root / "large")
    until("the start of the answer", lambda: slow.answered > 20_000)
    slow.swallow(True)
    assert read.exception(60).kinds == {"ConnectionLost"} and client.heard["state"] == ["connected"]


@at_both_sizes
def test_a_write_whose_answer_is_lost_is_not_sent_again(rig, language, ballast):
    server = rig.serve()
    losing = Proxy(server.port)
    proxy = Proxy(int(rig.nginx(losing.port).rpartition(":")[2]))
    proxy.port_for_http = None if ballast else server.port
    client = Remote(rig, language, proxy.url)
    losing.loses_answers_to = b"PUT " if ballast else b"GET / "
    assert client.failure("count_up", "n", ballast=ballast).kinds == {"ConnectionLost"}
    losing.loses_answers_to = None
    assert client.read("n")["count"] == 1 and client.heard["change"] == [None]

    client.publish("n", 0)
    losing.loses_answers_to = b"PUT " if ballast else b"GET / "
    assert "ConnectionLost" in client.failure("publish", "n", ballast).kinds
    puts = sum(sent.startswith(b"PUT ") for sent in losing.requests)
    assert puts + len(losing.calls("resources/publish")) == 3


def test_a_name_that_was_removed_during_a_disconnect_is_reported_whatever_other_replicas_say(rig, language):
    server, behind = rig.serve(), rig.serve()
    behind.http.put("/resources/v", json=1)
    proxy = Proxy(server.port)
    proxy.port_for_http = behind.port
    client = following(rig, language, server, proxy.url)
    client.follows(server, "kept", 1)
    proxy.status = 502
    proxy.reset()
    server.http.delete("/resources/v")
    proxy.status = None
    client.hears("update", ["v", "removed"])
    assert client.heard["update"] == [["v", 1], ["kept", 1], ["v", "removed"]]


def test_reads_wait_out_a_nats_outage_and_writes_say_that_their_outcome_is_unknown(rig, language):
    nats = rig.nats()
    server = rig.serve("--nats", nats.url)
    client, impatient = Remote(rig, language, server.url, timeout=90), Remote(rig, language, server.url, timeout=2)
    client.publish("v", 1)
    nats.kill()
    until("the replica to notice", lambda: server.http.get("/resources/v").status_code == 503)
    reads = [client.begin("read", "v"), client.begin("list")]
    assert "ConnectionLost" in impatient.failure("read", "v").kinds
    failure = client.failure("publish", "w", 1)
    assert (failure.kinds, failure.code) == ({"Refused", "ConnectionLost", "Unavailable"}, 503)
    nats.start()
    assert reads[0].result(90) == 1 and reads[1].result(90)[0]["name"] == "v"


def test_a_client_that_only_writes_leaves_a_replica_that_has_lost_nats(rig, language):
    nats = rig.nats()
    link = Proxy(nats.port)
    cut_off, healthy = rig.serve("--nats", f"nats://127.0.0.1:{link.port}"), rig.serve("--nats", nats.url)
    proxy = Proxy(cut_off.port)
    client = Remote(rig, language, proxy.url)
    proxy.ports = [healthy.port]
    link.swallow(True)
    assert client.failure("publish", "v", 1).code == 503
    client.publish("v", 2)
    assert healthy.http.get("/resources/v").json() == 2


def test_no_update_counts_twice_or_is_refused_while_replicas_restart(rig, language):
    nats = rig.nats()
    replicas = [rig.serve("--nats", nats.url) for _ in range(3)]
    url = rig.nginx(*(replica.port for replica in replicas))
    counts, failures = [], []
    is_over = threading.Event()

    def keep_counting(client):
        while not is_over.is_set():
            try:
                counts.append(client.count_up("n"))
            except Failure as failure:
                failures.append(failure)

    with ThreadPoolExecutor(4) as threads:
        counting = [threads.submit(keep_counting, Remote(rig, language, url)) for _ in range(4)]
        try:
            for replica, how in zip(replicas * 2, [signal.SIGKILL] * 3 + [signal.SIGTERM] * 3, strict=True):
                enough = len(counts) + 50
                until("more updates", lambda enough=enough: len(counts) > enough)
                replica.process.send_signal(how)
                replica.process.wait()
                replica.start()
        finally:
            is_over.set()
    assert [each.result() for each in counting] == [None] * 4
    assert all(failure.kinds == {"ConnectionLost"} for failure in failures), failures
    assert len(set(counts)) == len(counts) <= replicas[0].http.get("/resources/n").json()["count"] <= len(counts) + len(failures)
