//! Slow clients are waited for, and greedy ones harm nobody else.

use std::fs;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::support::*;

async fn raw_request(endpoint: &Endpoint, head: &str, rest: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&endpoint.address).await.unwrap();
    stream.write_all(format!("{head} HTTP/1.1\r\nHost: localhost\r\n{rest}").as_bytes()).await.unwrap();
    stream
}

async fn status_of(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    soon("a response", stream.read_exact(&mut start)).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

#[tokio::test]
async fn reads_that_are_pipelined_far_ahead_of_a_slow_client_are_all_answered() {
    let (root, value) = (tempfile::TempDir::new().unwrap(), "x".repeat(MIB));
    fs::write(root.path().join("f"), &value).unwrap();
    let (host, endpoint) = listen(app().root(root.path())).await;
    let (for_action, reads) = (value.clone(), Counter::default());
    let (counted, for_reader) = (reads.clone(), value.clone());
    let read = move || std::future::ready(Ok((counted.add(), for_reader.clone()).1));
    host.resource(tidings::Resource::new("reader", read)).await.unwrap();
    host.action(tidings::Action::new("big", move |_: Value, _| std::future::ready(Ok(for_action.clone()))))
        .await
        .unwrap();
    endpoint.put("published", string_of(MIB)).await;
    for (method, params) in [
        ("resources/read", json!({"name": "reader"})),
        ("resources/read", json!({"name": "published"})),
        ("resourceRead", json!({"uri": uri(&root.path().join("f"))})),
        ("actions/invoke", json!({"name": "big"})),
    ] {
        let mut agent = endpoint.agent().await;
        for number in 0..60 {
            let mut params = params.clone();
            params["invocationId"] = json!(number.to_string());
            agent.ask(method, params).await;
        }
        until("the server to get ahead", async || reads.get() >= 17).await;
        for _ in 0..60 {
            assert!(agent.frame().await.unwrap().len() > MIB, "{method}");
        }
    }
}

#[tokio::test]
async fn a_session_that_lags_gets_the_newest_list_with_all_that_ended() {
    let (host, endpoint) = listen(app()).await;
    let described = |name: &str| constant(name, json!(0)).description("d".repeat(10_000)).subscribable();
    host.resource(described("early")).await.unwrap();
    let mut slow = endpoint.follower("early").await;
    for number in 0..150 {
        host.resource(described(&number.to_string())).await.unwrap();
        if number == 140 {
            host.remove_resource("early").await;
        }
    }
    let (mut lists, mut ended) = (0, Vec::new());
    loop {
        let list = slow.notification("resources/list_changed").await;
        lists += 1;
        ended.extend(list["ended"].as_array().cloned().unwrap_or_default());
        if list["resources"][149]["name"] == "149" {
            break;
        }
    }
    assert!(lists < 100 && ended == ["s"], "{lists} {ended:?}");
}

#[tokio::test]
async fn a_client_that_sits_on_the_total_of_replies_is_reset_for_one_that_reads() {
    let server = Server::start(&["--max-unsent", "10MiB", "--stall-timeout", "10m"]).await;
    server.put("r", string_of(8 * MIB)).await;
    let mut sitter = server.agent().await;
    sitter.ask("resources/read", json!({"name": "r"})).await;
    sitter.socket.get_ref().readable().await.unwrap();
    assert_eq!(server.agent().await.read("r").await.unwrap().as_str().unwrap().len(), 8 * MIB - 2);
    assert_eq!(sitter.close_code().await, 1006);

    let mut sitter = raw_request(&server, "GET /resources/r", "\r\n").await;
    assert_eq!(status_of(&mut sitter).await, "200");
    assert_eq!(server.get("/resources/r").await.text.len(), 8 * MIB);
    assert!(sitter.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn an_unread_response_and_a_stalled_body_are_cut_off() {
    let server = Server::start(&["--stall-timeout", "300ms"]).await;
    server.put("r", string_of(8 * MIB)).await;
    let mut unread = raw_request(&server, "GET /resources/r", "\r\n").await;
    let mut stalled = raw_request(&server, "POST /mcp", "Content-Length: 100\r\n\r\n{").await;
    assert_eq!(status_of(&mut stalled).await, "408");
    server.metric_reaches("http_connections", 1).await;
    assert!(unread.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn idle_connections_and_waiting_calls_leave_descriptors_for_watches_and_probes() {
    let server = Server::start_with(&["--workers", "2"], |_| {
        let mut limited = process::command("sh");
        limited.args(["-c", r#"ulimit -n 256; exec "$0" "$@""#, process::BINARY]);
        limited
    })
    .await;
    let (mut mirror, cursor, mut connections) =
        (server.mirror(json!({"excludes": {"items": ["target"]}})).await, server.cursor().await, Vec::new());
    for _ in 0..300 {
        connections.push(raw_request(&server, "GET /resources", "\r\n").await);
        assert_eq!(status_of(connections.last_mut().unwrap()).await, "200");
    }
    server.process.logs("at the limit of 160 connections").await;
    for waiting in 0..163 {
        connections
            .push(raw_request(&server, &format!("GET /changes?waitMs=60000&since={cursor}"), "\r\n").await);
        let probe = Endpoint::new(server.address.clone());
        until("the call to wait", async || probe.metric("waiting_calls").await > waiting).await;
    }
    let fresh = Endpoint::new(server.address.clone());
    fresh.get("/changes").await.is_refusal(503, "connections");
    assert_eq!(fresh.get("/healthz").await.status, 200);
    server.sh("mkdir -p a/b; touch a/b/f");
    assert_eq!(mirror.changes().await, ["A a", "A a/b", "A a/b/f"]);
}

#[tokio::test]
async fn a_session_whose_unread_watches_hold_too_much_is_told_so() {
    let server = Server::start(&["--stall-timeout", "10m"]).await;
    let mut hoarder = server.agent().await;
    let mut last = Value::Null;
    for _ in 0..1000 {
        last = hoarder.create_watch(json!({"uri": server.uri(""), "recursive": true})).await;
        hoarder.ok("subscribe", json!({"channel": last})).await;
    }
    let mut bystander = server.mirror(json!({})).await;
    for round in 0..15 {
        // Too few at a time to be shared among the watches.
        server.sh(&format!("mkdir $OUT/d; cd $OUT/d; touch $(seq 100); mv $OUT/d ../../root/{round}"));
        bystander.equals_disk().await;
    }
    let close = hoarder.close_code().await;
    assert_eq!(close, 1013, "{last}");
}

#[tokio::test]
async fn a_folder_deeper_than_the_kernel_takes_is_resolved_and_watched() {
    let server = Server::start(&[]).await;
    let deep = "folder/".repeat(700);
    server.sh(&format!("mkdir -p {deep}"));
    let mut agent = server.agent().await;
    assert_eq!(agent.ok("resourceResolve", json!({"uri": server.uri(&deep)})).await["type"], "directory");
    let cursor = server.cursor().await;
    server.sh(&format!("mkdir -p {deep}new"));
    assert_eq!(
        server.page_since(&cursor).await["changes"],
        json!([{"uri": server.uri(&format!("{deep}new")), "type": "added"}])
    );
    let turning = format!("{deep}{}", "../../folder/folder/".repeat(500));
    assert_refused(
        agent.call("resourceResolve", json!({"uri": server.uri(&turning)})).await,
        -32008,
        "too many levels",
    );
}
