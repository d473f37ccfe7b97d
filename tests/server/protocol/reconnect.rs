//! Replay within the grace, snapshots otherwise, and never a replay with a hole.

use std::fs;

use crate::support::*;

async fn start(options: &[&str]) -> (Server, Mirror) {
    let server = Server::start(options).await;
    let mirror = server.mirror_on(server.agent_named("client").await, json!({})).await;
    (server, mirror)
}

/// Returns the old connection too, which is cut if it is dropped.
async fn reconnect(server: &Server, mirror: &mut Mirror) -> (Result<Value, Value>, SocketSession) {
    let old = std::mem::replace(&mut mirror.agent, server.unopened().await);
    let subscriptions = json!([mirror.channel, "ahp-resource-watch:/gone", "ahp-root://"]);
    let params =
        json!({"clientId": "client", "lastSeenServerSeq": mirror.last_seq, "subscriptions": subscriptions});
    (mirror.agent.call("reconnect", params).await, old)
}

async fn cut(server: &Server, mirror: &mut Mirror) {
    tokio::io::AsyncWriteExt::shutdown(mirror.agent.socket.get_mut()).await.unwrap();
    server.metric_reaches("actors{kind=\"session\"}", 0).await;
}

fn snapshot_channels(result: Result<Value, Value>) -> Vec<Value> {
    let result = result.unwrap();
    assert_eq!(result["type"], "snapshot");
    result["snapshots"].as_array().unwrap().iter().map(|snapshot| snapshot["resource"].clone()).collect()
}

#[tokio::test]
async fn changes_from_just_before_and_during_a_drop_are_each_replayed_once() {
    let (server, mut mirror) = start(&["--reconnect-grace", "1m"]).await;
    for round in 0..3 {
        server.sh(&format!("mkdir seen{round}"));
        mirror.batch().await;
        server.sh(&format!("mkdir lost{round}"));
        mirror.agent.notification("action").await;
        server.sh(&format!("mkdir racing{round}"));
        cut(&server, &mut mirror).await;
        server.sh(&format!("mkdir then{round}"));
        let replay = reconnect(&server, &mut mirror).await.0.unwrap();
        assert_eq!(
            (&replay["type"], &replay["missing"]),
            (&json!("replay"), &json!(["ahp-resource-watch:/gone"]))
        );
        let replayed: Vec<_> =
            replay["actions"].as_array().unwrap().iter().flat_map(|action| mirror.apply(action)).collect();
        assert_eq!(replayed, ["lost", "racing", "then"].map(|name| ('A', format!("{name}{round}").into())));
    }
}

#[tokio::test]
async fn a_reconnect_closes_the_old_socket_and_takes_over_its_watch() {
    let (server, mut mirror) = start(&["--reconnect-grace", "1m"]).await;
    let (replay, mut old) = reconnect(&server, &mut mirror).await;
    assert_eq!((replay.unwrap()["actions"].take(), old.close_code().await), (json!([]), 1000));
    server.sh("touch f");
    assert_eq!(mirror.changes().await, ["A f"]);
}

#[tokio::test]
async fn without_a_grace_only_what_is_still_alive_comes_back() {
    let (server, mut mirror) = start(&[]).await;
    let (result, _old) = reconnect(&server, &mut mirror).await;
    assert_eq!(snapshot_channels(result), [mirror.channel.clone(), json!("ahp-root://")]);
    server.sh("touch f");
    assert_eq!(mirror.changes().await, ["A f"]);
    cut(&server, &mut mirror).await;
    assert_eq!(snapshot_channels(reconnect(&server, &mut mirror).await.0), ["ahp-root://"]);
}

#[tokio::test]
async fn after_the_grace_the_watch_is_released() {
    let (server, mut mirror) = start(&["--reconnect-grace", "100ms"]).await;
    cut(&server, &mut mirror).await;
    server.metric_reaches("watched_directories", 0).await;
    assert_eq!(snapshot_channels(reconnect(&server, &mut mirror).await.0), ["ahp-root://"]);
}

#[tokio::test]
async fn once_a_sent_action_is_discarded_there_is_no_replay() {
    let (server, mut mirror) = start(&["--reconnect-grace", "1m"]).await;
    fs::create_dir(server.outside.join("d")).unwrap();
    (0..6000).for_each(|number| fs::write(server.outside.join(format!("d/{number:é>120}")), "").unwrap());
    let before = mirror.last_seq;
    server.sh("mv $OUT/d d");
    mirror.equals_disk().await;
    // The second time stands for a client that never got the first answer.
    for _ in 0..2 {
        mirror.last_seq = before;
        assert_eq!(snapshot_channels(reconnect(&server, &mut mirror).await.0)[0], mirror.channel);
    }
}

#[tokio::test]
async fn after_a_restart_the_client_starts_again_and_server_seq_has_not_fallen() {
    let (mut server, mut mirror) = start(&["--reconnect-grace", "1m"]).await;
    server.sh("touch f");
    mirror.changes().await;
    server.restart(&["--reconnect-grace", "1m"]).await;
    assert_refused(reconnect(&server, &mut mirror).await.0, -32008, "initialize");
    assert!(mirror.agent.initialize("client").await["serverSeq"].as_u64().unwrap() > mirror.last_seq);
}
