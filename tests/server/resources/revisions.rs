//! Revisions, and writes over the WebSocket, MCP and the command line.

use reqwest::Method;

use crate::support::{
    cli::{assert_fails, client, stdout},
    http::Answer,
    mcp::McpSession,
    nats::Nats,
    *,
};

const DATA: [&str; 2] = ["--data", "out/data"];

async fn publish(agent: &mut SocketSession, params: Value) -> u64 {
    agent.ok("resources/publish", params).await["revision"].as_u64().unwrap()
}

async fn conditions_hold(server: &Server) {
    let mut agent = server.agent().await;
    let first = publish(&mut agent, json!({"name": "lock", "value": null, "ifRevision": 0})).await;
    assert!((1..1 << 53).contains(&first));
    assert_eq!(
        agent.ok("resources/read", json!({"name": "lock", "revision": true})).await,
        json!({"value": null, "revision": first})
    );
    assert_eq!(agent.ok("resources/read", json!({"name": "lock"})).await, json!({"value": null}));
    let second = publish(&mut agent, json!({"name": "lock", "value": null, "ifRevision": first})).await;
    assert!(second > first, "an equal value gets a new revision too");
    for (method, name, expected, current) in [
        ("resources/publish", "lock", 0, second),
        ("resources/publish", "lock", first, second),
        ("resources/remove", "lock", first, second),
        ("resources/publish", "other", second, 0),
        ("resources/remove", "other", second, 0),
    ] {
        let outcome = agent.call(method, json!({"name": name, "value": 1, "ifRevision": expected})).await;
        assert_eq!(assert_refused(outcome, -32011, "not changed")["data"], json!({"revision": current}));
    }
    assert_eq!(
        agent.ok("resources/remove", json!({"name": "lock", "ifRevision": second})).await,
        Value::Null
    );
    assert_refused(agent.call("resources/remove", json!({"name": "lock"})).await, -32003, "lock");

    let created = server.request(Method::PUT, "/resources/lock?ifRevision=0").body("1").send().await.unwrap();
    let third: u64 = created.headers()["tidings-revision"].to_str().unwrap().parse().unwrap();
    assert!(created.status() == 201 && third > second);
    assert_eq!(server.revision("lock").await, third);
    for refused in [
        server.put("lock?ifRevision=0", "2").await,
        server.delete(&format!("lock?ifRevision={second}")).await,
    ] {
        refused.is_refusal(412, &third.to_string());
        assert_eq!(refused.json()["revision"], third);
    }
    for unusable in ["", "-1", "x", "1.5"] {
        server.put(&format!("lock?ifRevision={unusable}"), "2").await.is_refusal(400, "ifRevision");
    }
    server.post(&format!("lock?ifRevision={third}"), "2").await.is_refusal(400, "use PUT");
    assert_eq!(server.delete(&format!("lock?ifRevision={third}")).await.status, 204);
}

/// Each name is also removed now and then, which takes a replica more round trips than its neighbour's write.
async fn writes_keep_their_order(server: &Server) {
    let mut agent = server.agent().await;
    let mut requests = Vec::new();
    for number in 0..1500 {
        let name = format!("n{}", number % 7);
        requests.push(agent.ask("resources/publish", json!({"name": name, "value": number})).await);
        if number % 50 == 0 {
            agent.notify("resources/remove", json!({"name": name})).await;
        }
    }
    let mut last = 0;
    for id in requests {
        let revision = agent.reply(id).await.unwrap()["revision"].as_u64().unwrap();
        assert!(revision > last, "request {id}");
        last = revision;
    }
    agent.assert_quiet().await;
    assert_eq!(server.get("/resources/n1").await.text, "1499");
}

async fn suite(options: &[&str]) {
    let mut server = Server::start(options).await;
    conditions_hold(&server).await;
    writes_keep_their_order(&server).await;
    let kept = server.revision("n1").await;
    let mut agent = server.agent().await;
    let removed = publish(&mut agent, json!({"name": "last", "value": 0})).await;
    agent.ok("resources/remove", json!({"name": "last"})).await;
    server.restart(options).await;
    if !options.is_empty() {
        assert_eq!(server.revision("n1").await, kept);
    }
    assert!(publish(&mut server.agent().await, json!({"name": "last", "value": 0})).await > removed);
}

#[tokio::test]
async fn in_memory() {
    suite(&[]).await;
}

#[tokio::test]
async fn in_a_data_folder() {
    suite(&DATA).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn in_nats() {
    let nats = Nats::start(&[]).await;
    suite(&["--nats", &nats.url]).await;
}

#[tokio::test]
async fn a_data_folder_that_is_lost_or_restored_repeats_no_revision() {
    let mut server = Server::start(&DATA).await;
    server.put("r", "0").await;
    server.sh("cp -r $OUT/data $OUT/backup");
    for loss in ["rm -r $OUT/data; mv $OUT/backup $OUT/data", "rm -r $OUT/data"] {
        server.put("r", "1").await;
        let before = server.revision("r").await;
        server.sh(loss);
        server.restart(&DATA).await;
        server.put("r", "2").await;
        assert!(server.revision("r").await > before, "{loss}");
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_clock_that_is_set_back_repeats_no_revision() {
    let mut server = Server::start_with(&DATA, |_| {
        let mut ahead = process::command(process::BINARY);
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        ahead.env("LD_PRELOAD", library).env("FAKETIME", "+2d").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        ahead
    })
    .await;
    server.put("r", "1").await;
    let before = server.revision("r").await;
    assert!(u128::from(before) > std::time::UNIX_EPOCH.elapsed().unwrap().as_micros());
    server.delete("r").await;
    server.restart(&DATA).await;
    server.put("r", "2").await;
    assert!(server.revision("r").await > before);
}

#[tokio::test]
async fn a_write_on_the_socket_has_the_fields_and_the_limits_of_a_put() {
    let server = Server::start(&["--file", "owned=out/file.json", "--max-stored", "1KB"]).await;
    server.sh("echo 1 >$OUT/file.json");
    let mut agent = server.agent().await;
    let frame = r#"{"jsonrpc": "2.0", "id": 9, "method": "resources/publish",
        "params": {"name": "r", "description": "D", "value": {"z": 12345678901234567890123, "a": 1}}}"#;
    agent.send_frame(frame).await;
    agent.reply(9).await.unwrap();
    assert_eq!(server.get("/resources/r").await.text, r#"{"z":12345678901234567890123,"a":1}"#);
    assert_eq!(server.get("/resources").await.json()["resources"][1]["description"], "D");
    publish(&mut agent, json!({"name": "brief", "value": 1, "ttlMs": 1})).await;
    until("the expiry", async || server.get("/resources/brief").await.status == 404).await;
    for (params, code, naming) in [
        (json!({"name": "r"}), -32602, "value"),
        (json!({"name": "r", "value": 1, "ttlMs": 0}), -32602, "ttlMs"),
        (json!({"name": "r", "value": 1, "ttlMs": u64::MAX}), -32602, "ttlMs"),
        (json!({"name": "r", "value": 1, "ifRevision": -1}), -32602, "ifRevision"),
        (json!({"name": "r", "value": "x".repeat(2000)}), -32602, "--max-stored"),
        (json!({"name": "x".repeat(1025), "value": 1}), -32602, "1024"),
        (json!({"name": "", "value": 1}), -32602, "empty"),
        (json!({"name": ".", "value": 1}), -32602, "URL"),
        (json!({"name": "..", "value": 1}), -32602, "URL"),
        (json!({"name": "owned", "value": 1}), -32009, "file"),
    ] {
        assert_refused(agent.call("resources/publish", params).await, code, naming);
    }
    assert_fails(client(&server, &["publish", "..", "1"]), "URL").await;
    let read = agent.ok("resources/read", json!({"name": "owned", "revision": true})).await;
    assert_eq!(read, json!({"value": 1, "revision": null}));
}

#[tokio::test]
async fn a_write_on_the_socket_counts_against_its_subjects_share() {
    let server = Server::start_signed(&["--max-stored", "1KB"]).await;
    let mut agent = server.with_token(&token("a", |token| token.publish("*"))).agent().await;
    let outcome = agent.call("resources/publish", json!({"name": "r", "value": "x".repeat(600)})).await;
    assert_refused(outcome, -32602, "--max-share");
}

#[tokio::test]
async fn mcp_offers_publishing_only_to_a_token_that_may_publish() {
    let open = Server::start(&[]).await;
    let server = Server::start_signed(&["--token", "agent", "--publish-token", "publisher"]).await;
    for (endpoint, is_offered) in [
        (open.endpoint.clone(), false),
        (server.with_token("agent"), false),
        (server.with_token(&token("a", |token| token.follow("*"))), false),
        (server.with_token(&token("a", |token| token.publish("mine"))), true),
        (server.with_token("publisher"), true),
    ] {
        let tools = McpSession::open(&endpoint, "*/*").await.call("tools/list", json!({})).await;
        assert_eq!(tools.to_string().contains(r#""name":"publish_resource""#), is_offered);
    }
    let session = McpSession::open(&server.with_token("publisher"), "*/*").await;
    let first = session.tool("publish_resource", json!({"name": "r", "value": [1], "ifRevision": 0})).await["revision"].take();
    assert_eq!(
        session.tool("read_resource", json!({"name": "r"})).await,
        json!({"value": [1], "revision": first})
    );
    // Models often put a number in quotes.
    let again = json!({"name": "r", "value": 2, "ifRevision": first.to_string()});
    assert!(session.tool("publish_resource", again.clone()).await["revision"].as_u64() > first.as_u64());
    for (arguments, naming) in
        [(again, "its revision is"), (json!({"name": "r", "value": 3, "if_revision": 0}), "if_revision")]
    {
        let refusal =
            session.call("tools/call", json!({"name": "publish_resource", "arguments": arguments})).await;
        assert!(refusal["isError"] == true && refusal.to_string().contains(naming), "{refusal}");
    }
}

#[tokio::test]
async fn the_commands_take_and_give_revisions() {
    let server = Server::start(&[]).await;
    let printed =
        stdout(&server, &["publish", "lock", "12345678901234567890123", "--if-revision", "0"]).await;
    let revision = printed.trim();
    assert_eq!(
        stdout(&server, &["read", "lock", "--revision"]).await,
        format!("{{\"value\":12345678901234567890123,\"revision\":{revision}}}\n")
    );
    assert_fails(client(&server, &["publish", "lock", "2", "--if-revision", "0"]), revision).await;
    assert_fails(client(&server, &["remove", "lock", "--if-revision", "1"]), revision).await;
    assert_eq!(stdout(&server, &["remove", "lock", "--if-revision", revision]).await, "");
    assert_eq!(Answer::to(server.request(Method::GET, "/resources/lock")).await.status, 404);
}
