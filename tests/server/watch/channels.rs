//! A watch channel's snapshot, batches and lifetime.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn the_snapshot_returns_the_descriptor_as_given() {
    let server = Server::start(&[]).await;
    let (mut agent, root) =
        (server.agent().await, format!("{}/", server.uri("")).replace("file://", "file://localhost"));
    let filter = json!({"items": ["./x/"]});
    for (descriptor, state) in [
        (json!({"uri": root}), json!({"root": root, "recursive": false})),
        (
            json!({"uri": root, "recursive": true, "excludes": filter}),
            json!({"root": root, "recursive": true, "excludes": filter}),
        ),
    ] {
        let channel = agent.create_watch(descriptor).await;
        assert!(channel.as_str().unwrap().starts_with("ahp-resource-watch:/"));
        let snapshot = agent.ok("subscribe", json!({"channel": channel})).await["snapshot"].take();
        assert_eq!((&snapshot["resource"], &snapshot["state"]), (&channel, &state));
    }
    server.sh("touch 'a b'");
    let change = &agent.notification("action").await["action"]["changes"]["items"][0];
    assert_eq!(change, &json!({"uri": format!("{root}a%20b"), "type": "added"}));
}

#[tokio::test]
async fn the_baseline_is_the_tree_when_subscribe_is_answered() {
    for options in [&[][..], &["--poll", "10m"]] {
        let server = Server::start(options).await;
        let mut agent = server.agent().await;
        for number in 0..20 {
            let channel = agent.create_watch(json!({"uri": server.uri("")})).await;
            fs::write(server.root.join(format!("before{number}")), "").unwrap();
            agent.ok("subscribe", json!({"channel": channel, "delivery": {"maxLatencyMs": 0}})).await;
            fs::create_dir(server.root.join(format!("after{number}"))).unwrap();
            // A second subscriber makes even a polled tree look now.
            server.agent().await.ok("subscribe", json!({"channel": channel})).await;
            let items = agent.notification("action").await["action"]["changes"]["items"].take();
            assert_eq!(items, json!([{"uri": server.uri(&format!("after{number}")), "type": "added"}]));
            agent.notify("unsubscribe", json!({"channel": channel})).await;
        }
    }
}

#[tokio::test]
async fn subscribing_twice_is_once() {
    let server = Server::start(&[]).await;
    let mut mirror = server.mirror(json!({})).await;
    mirror.agent.ok("subscribe", json!({"channel": mirror.channel})).await;
    server.sh("touch f");
    assert_eq!(mirror.changes().await, ["A f"]);
    assert_eq!(server.metric("subscriptions").await, 1);
}

#[tokio::test]
async fn a_long_sequence_is_cut_into_batches_of_at_most_512_kib() {
    let server = Server::start(&[]).await;
    fs::create_dir(server.outside.join("d")).unwrap();
    (0..6000).for_each(|number| fs::write(server.outside.join(format!("d/{number:0200}")), "").unwrap());
    let mut mirror = server.mirror(json!({})).await;
    server.sh("mv $OUT/d d");
    let mut paths = Vec::new();
    while paths.len() < 6001 {
        let frame = mirror.agent.frame().await.unwrap();
        assert!(frame.len() <= 512 * 1024);
        paths.extend(mirror.apply(&serde_json::from_str::<Value>(&frame).unwrap()["params"]));
    }
    assert!(paths.is_sorted());
}

#[tokio::test]
async fn a_busy_tree_does_not_keep_a_batch_open() {
    let server = Server::start(&[]).await;
    let mut mirror = server.mirror(json!({})).await;
    let writing = async {
        loop {
            fs::write(server.root.join("f"), "x").unwrap();
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        batch = mirror.batch() => assert_eq!(batch, [('A', "f".into())]),
        () = writing => {}
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn watches_share_kernel_watches_and_give_back_only_their_own() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p a/b c");
    let mut narrow = server.mirror(json!({"excludes": {"items": ["c"]}})).await;
    let wide = [server.mirror(json!({})).await, server.mirror(json!({})).await];
    assert_eq!(server.process.kernel_watches().len(), 4);
    drop(wide);
    until("c to be let go", async || server.process.kernel_watches().len() == 3).await;
    server.sh("touch a/b/f c/f");
    assert_eq!(narrow.changes().await, ["A a/b/f"]);
}

async fn assert_released(server: &Server) {
    #[cfg(target_os = "linux")]
    until("no kernel watch", async || server.process.kernel_watches().is_empty()).await;
    for gauge in ["watches", "watched_directories", "subscriptions", "actors{kind=\"watcher\"}"] {
        server.metric_reaches(gauge, 0).await;
    }
}

#[tokio::test]
async fn the_last_unsubscribe_releases_everything() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p a/b");
    let (mut creator, mut other) = (server.mirror(json!({})).await, server.agent().await);
    let channel = json!({"channel": creator.channel});
    other.ok("subscribe", channel.clone()).await;
    creator.agent.notify("unsubscribe", channel.clone()).await;
    creator.agent.assert_quiet().await;
    server.sh("mkdir c");
    other.notification("action").await;
    creator.agent.assert_quiet().await;
    other.notify("unsubscribe", channel.clone()).await;
    assert_refused(other.call("subscribe", channel).await, -32008, "ahp-resource-watch:/");
    assert_released(&server).await;
    server.metric_reaches("actors{kind=\"subscription\"}", 0).await;
}

#[tokio::test]
async fn a_cut_socket_releases_everything() {
    let server = Server::start(&[]).await;
    server.sh("mkdir -p a/b");
    let mut mirror = server.mirror(json!({})).await;
    mirror.agent.create_watch(json!({"uri": server.uri("a")})).await;
    mirror.agent.ask("createResourceWatch", json!({"uri": server.uri("a/b")})).await;
    socket2::SockRef::from(mirror.agent.socket.get_ref()).set_linger(Some(Default::default())).unwrap();
    drop(mirror);
    for gauge in ["sessions", "actors{kind=\"session\"}", "actors{kind=\"subscription\"}"] {
        server.metric_reaches(gauge, 0).await;
    }
    assert_released(&server).await;
}

#[tokio::test]
#[ignore = "waits half a minute"]
async fn a_watch_that_nobody_subscribes_to_expires() {
    let server = Server::start(&["--stall-timeout", "10m"]).await;
    let mut agent = server.agent().await;
    let channel = agent.create_watch(json!({"uri": server.uri("")})).await;
    assert_eq!(server.metric("watches").await, 1);
    #[cfg(target_os = "linux")]
    until("no kernel watch", async || server.process.kernel_watches().is_empty()).await;
    assert_refused(agent.call("subscribe", json!({"channel": channel})).await, -32008, "Unknown channel");
}

#[tokio::test]
async fn a_watch_that_cannot_be_made_is_refused_with_its_cause() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    for (params, code, naming) in [
        (json!({"uri": server.uri("missing")}), -32008, "missing"),
        (json!({"uri": "https://example.com/x"}), -32602, "https://example.com/x"),
        (json!({"uri": uri(&server.outside)}), -32009, &*server.uri("")),
        (json!({}), -32602, "uri"),
        (json!({"uri": server.uri(""), "recursive": "yes"}), -32602, "recursive"),
        (json!({"uri": server.uri(""), "excludes": ["x"]}), -32602, "excludes"),
        (json!({"uri": server.uri(""), "includes": {"items": [1]}}), -32602, "includes.items[0]"),
        (json!({"uri": server.uri(""), "channel": "other:"}), -32602, "channel"),
    ] {
        assert_refused(agent.call("createResourceWatch", params).await, code, naming);
    }
    assert_eq!(server.metric("watches").await, 0);
}
