//! The official `ahp` client, unchanged.

use ahp::{ClientError, SubscriptionEvent};
use ahp_types::{
    actions::StateAction,
    commands::{ContentEncoding, ListSessionsResult, ReconnectResult, ResourceType},
    state::SnapshotState,
};

use crate::support::{
    ahp_client::{connect, params},
    *,
};

#[tokio::test]
async fn it_follows_a_folder_and_reconnects() {
    let server = Server::start(&["--reconnect-grace", "1m"]).await;
    let client = connect(&server).await;
    let opened =
        client.initialize("official".into(), vec!["1.0.0".into()], vec!["ahp-root://".into()]).await.unwrap();
    assert_eq!(opened.default_directory, Some(server.uri("")));
    assert!(matches!(opened.snapshots[0].state, SnapshotState::Root(_)));
    assert!(
        client.request::<_, ListSessionsResult>("listSessions", json!({})).await.unwrap().items.is_empty()
    );
    client.ping().await.unwrap();

    let channel = client
        .create_resource_watch(params(json!({"uri": server.uri(""), "recursive": true})))
        .await
        .unwrap()
        .channel;
    let (subscribed, mut events) = client.subscribe(channel.clone()).await.unwrap();
    assert!(
        matches!(subscribed.snapshot.unwrap().state, SnapshotState::ResourceWatch(state) if state.recursive)
    );
    let mut last_seen = 0;
    for (script, kind) in [("mv $OUT/1 f", "added"), ("mv $OUT/2 f", "updated"), ("rm f", "deleted")] {
        server.sh(&format!("touch $OUT/1 $OUT/2; {script}"));
        let Some(SubscriptionEvent::Action(envelope)) = soon("an action", events.recv()).await else {
            panic!()
        };
        let StateAction::ResourceWatchChanged(action) = envelope.action else { panic!() };
        assert_eq!(action.changes, json!({"items": [{"uri": server.uri("f"), "type": kind}]}));
        last_seen = envelope.server_seq as i64;
    }

    client.shutdown().await;
    server.metric_reaches("sessions", 0).await;
    server.sh("mkdir meanwhile");
    let client = connect(&server).await;
    let resumed = client.reconnect("official".into(), last_seen, vec![channel.clone()]).await.unwrap();
    assert!(
        matches!(resumed, ReconnectResult::Replay(replay) if replay.actions.len() == 1 && replay.missing.is_empty())
    );
    client.unsubscribe(channel).await.unwrap();
    server.metric_reaches("watches", 0).await;
}

#[tokio::test]
async fn it_reads_lists_and_resolves_but_cannot_write() {
    let server = Server::start(&[]).await;
    server.sh(r"mkdir d; printf hi >a.txt; printf '\377\000' >b; ln -s a.txt link; mkfifo pipe");
    let client = connect(&server).await;
    client.initialize("official".into(), vec!["1.0.0".into()], vec![]).await.unwrap();
    let at = |path| json!({"uri": server.uri(path)});

    for (path, asked, data, encoding) in [
        ("a.txt", None, "hi", ContentEncoding::Utf8),
        ("a.txt", Some("base64"), "aGk=", ContentEncoding::Base64),
        ("b", Some("utf-8"), "/wA=", ContentEncoding::Base64),
    ] {
        let read =
            client.resource_read(params(json!({"uri": server.uri(path), "encoding": asked}))).await.unwrap();
        assert_eq!((&*read.data, read.encoding), (data, encoding));
    }
    let listed = client.resource_list(params(at(""))).await.unwrap().entries;
    let listed: Vec<_> = listed.iter().map(|entry| format!("{} {}", entry.name, entry.r#type)).collect();
    assert_eq!(listed, ["a.txt file", "b file", "d directory", "link file", "pipe file"]);

    let followed = client.resource_resolve(params(at("link"))).await.unwrap();
    assert_eq!(
        (followed.uri, followed.r#type, followed.size),
        (server.uri("a.txt"), ResourceType::File, Some(2))
    );
    assert!(followed.mtime.unwrap().parse::<jiff::Timestamp>().is_ok());
    let link = client
        .resource_resolve(params(json!({"uri": server.uri("link"), "followSymlinks": false})))
        .await
        .unwrap();
    assert_eq!((link.uri, link.r#type), (server.uri("link"), ResourceType::Symlink));
    client.resource_request(params(at("not-yet"))).await.unwrap();

    let writing = json!({"uri": server.uri("a.txt"), "write": true, "data": "x", "encoding": "utf-8"});
    let writes = [
        "resourceRequest",
        "resourceWrite",
        "resourceCopy",
        "resourceMove",
        "resourceDelete",
        "resourceMkdir",
    ];
    let mistakes = [
        ("resourceRead", at("pipe"), -32602),
        ("resourceRead", at("d"), -32602),
        ("resourceList", at("b"), -32602),
        ("resourceResolve", at("b/c"), -32008),
    ];
    for (method, params, code) in
        writes.map(|method| (method, writing.clone(), -32009)).into_iter().chain(mistakes)
    {
        let refusal = client.request::<_, Value>(method, params).await.unwrap_err();
        assert!(matches!(&refusal, ClientError::Rpc(error) if error.code == code), "{method}: {refusal}");
    }
}
