//! What a panic in each kind of actor comes to.

use crate::support::*;

async fn assert_one_restart(endpoint: &Endpoint) {
    endpoint.metric_reaches("actor_restarts_total", 1).await;
    assert_eq!(endpoint.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_tree_restarts_and_reports_each_change_once() {
    let server = Server::start(&[]).await;
    server.sh("touch old");
    let mut mirror = server.mirror(json!({})).await;
    server.cause("panic/tree/1").await;
    server.sh("rm old; mkdir d; touch d/f");
    assert_eq!(mirror.changes().await, ["D old", "A d", "A d/f"]);
    server.sh("touch d/g");
    assert_eq!(mirror.changes().await, ["A d/g"]);
    assert_one_restart(&server).await;
}

#[tokio::test]
async fn a_resource_keeps_its_subscribers_and_the_registry_its_list() {
    for kind in ["resource", "relay", "registry"] {
        let server = Server::start(&[]).await;
        server.put("r", "0").await;
        let mut agent = server.follower("r").await;
        server.cause(&format!("panic/{kind}/1")).await;
        for value in 1..3 {
            assert_eq!(server.put("r", value.to_string()).await.status, 204);
            assert_eq!(agent.update().await, value, "{kind}");
        }
        assert_eq!(server.names().await, ["r"]);
        assert_one_restart(&server).await;
    }
}

#[tokio::test]
async fn a_failed_session_or_subscription_closes_its_socket_and_runs_the_cleanup() {
    for kind in ["session", "subscription"] {
        let (cleanups, (host, endpoint)) = (Counter::default(), listen(app()).await);
        let handle = host.resource(with_cleanup("r", &cleanups)).await.unwrap();
        let (mut victim, mut bystander) = (endpoint.follower("r").await, endpoint.agent().await);
        endpoint.cause(&format!("panic/{kind}/1")).await;
        handle.publish(&1).unwrap();
        victim.ask("ping", json!({})).await;
        assert_eq!(victim.close_code().await, 1011, "{kind}");
        cleanups.reaches(1).await;
        bystander.assert_quiet().await;
        assert_one_restart(&endpoint).await;
    }
}

#[tokio::test]
async fn a_failed_watcher_or_watch_subscription_closes_its_sockets_and_allows_no_replay() {
    for kind in ["watcher", "subscription"] {
        let server = Server::start(&["--reconnect-grace", "1m"]).await;
        server.sh("mkdir a b");
        let mut victim =
            server.mirror_on(server.agent_named("victim").await, json!({"uri": server.uri("a")})).await;
        let mut bystander = server.mirror(json!({"uri": server.uri("b")})).await;
        server.cause(&format!("panic/{kind}/1")).await;
        server.sh("touch a/f");
        assert_eq!(victim.agent.close_code().await, 1011, "{kind}");
        server.sh("touch b/f");
        assert_eq!(bystander.changes_marked_in("b").await, ["A b/f"]);
        let again = json!({"clientId": "victim", "lastSeenServerSeq": victim.last_seq, "subscriptions": [victim.channel]});
        assert_eq!(server.unopened().await.ok("reconnect", again).await["type"], "snapshot");
        assert_one_restart(&server).await;
    }
}

#[tokio::test]
async fn the_journal_keeps_its_log_and_resets_cursors_if_it_lost_its_watch() {
    for (kind, reset) in [("journal", false), ("watcher", true)] {
        let server = Server::start(&[]).await;
        let cursor = server.get("/changes").await.json()["cursor"].take();
        server.cause(&format!("panic/{kind}/1")).await;
        server.sh("mkdir d");
        let page = server.get(&format!("/changes?since={}", cursor.as_str().unwrap())).await.json();
        assert_eq!(
            (&page["reset"], page["changes"].as_array().unwrap().is_empty()),
            (&json!(reset), reset),
            "{kind}"
        );
        assert_one_restart(&server).await;
    }
}

#[tokio::test]
async fn an_actor_that_keeps_failing_makes_the_server_unready_until_it_is_calm() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let mut agent = server.follower("r").await;
    server.cause("panic/resource/6").await;
    server.put("r", "1").await;
    assert_eq!(agent.update().await, 1);
    server.get("/readyz").await.is_refusal(503, "resource");
    assert_eq!((server.get("/healthz").await.status, server.metric("actor_restarts_total").await), (200, 6));
    until("readiness", async || server.get("/readyz").await.status == 200).await;
}

#[tokio::test]
async fn a_panic_while_changes_are_handed_out_fails_the_watch_and_not_in_silence() {
    let server = Server::start(&[]).await;
    let mut victim = server.mirror(json!({})).await;
    server.cause("panic/distribution/1").await;
    server.sh("mkdir lost");
    assert_eq!(victim.agent.close_code().await, 1011);
    let mut mirror = server.mirror(json!({})).await;
    server.sh("touch lost/f");
    assert_eq!(mirror.changes().await, ["A lost/f"]);
    assert_one_restart(&server).await;
}

#[tokio::test]
async fn a_store_that_panics_after_a_commit_still_delivers_it_and_goes_on() {
    let server = Server::start(&["--data", "data"]).await;
    server.put("r", "0").await;
    let mut agent = server.follower("r").await;
    server.cause("panic/store/1").await;
    server.put("r", "1").await.is_refusal(503, "may have stored");
    assert_eq!(agent.update().await, 1);
    assert_eq!(server.put("r", "2").await.status, 204);
    assert_eq!(agent.update().await, 2);
    assert_one_restart(&server).await;
}
