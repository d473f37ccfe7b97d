//! What real MCP clients send and expect, whatever the specification says.

use reqwest::Method;
use tidings::Action;

use crate::support::{http::Answer, mcp::McpSession, *};

const BOTH: &str = "application/json, text/event-stream";

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[expect(dead_code, reason = "only the schema is used")]
struct Tricky {
    count: Option<u64>,
    colour: Option<Colour>,
    children: Vec<Tricky>,
    anything: Value,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
enum Colour {
    /// With a comment, this becomes a `oneOf`.
    Red,
    Blue,
}

#[tokio::test]
async fn listed_schemas_are_plain() {
    let (host, endpoint) = listen(app()).await;
    host.action(Action::new("tricky", async |_: Tricky, _| Ok(0))).await.unwrap();
    host.action(Action::new("free", async |_: Value, _| Ok(0))).await.unwrap();
    let tools = McpSession::open(&endpoint, BOTH).await.call("tools/list", json!({})).await["tools"].take();
    for unwanted in [r#""null""#, "anyOf", "oneOf", "$ref", "$defs", "format", r#""type":["#, ":null"] {
        assert!(!tools.to_string().contains(unwanted), "{unwanted} in {tools}");
    }
    for tool in tools.as_array().unwrap() {
        for (name, argument) in tool["inputSchema"]["properties"].as_object().unwrap() {
            assert!(
                argument["type"].is_string() || (name == "anything" && *argument == json!({})),
                "{name} in {tool}"
            );
        }
    }
    let tricky = tools.as_array().unwrap().iter().find(|tool| tool["name"] == "tricky").unwrap();
    assert_eq!(
        tricky["inputSchema"]["properties"]["colour"],
        json!({"type": "string", "enum": ["Blue", "Red"]})
    );
}

#[tokio::test]
async fn loose_arguments_and_the_cursors_other_name_are_understood() {
    let server = Server::start(&[]).await;
    let session = McpSession::open(&server, BOTH).await;
    let first = session.tool("changes_since", json!({"cursor": "", "limit": null, "waitMs": ""})).await;
    assert_eq!(first["reset"], false);
    server.sh("touch $(seq 150)");
    for (name, limit) in [("cursor", json!("100")), ("since", json!(100.0))] {
        let page = session
            .tool("changes_since", json!({name: first["cursor"], "limit": limit, "waitMs": 600_000}))
            .await;
        assert_eq!((page["changes"].as_array().unwrap().len(), &page["more"]), (100, &json!(true)));
    }
    let page = server.get(&format!("/changes?cursor={}", first["cursor"].as_str().unwrap())).await.json();
    assert_eq!(page["changes"].as_array().unwrap().len(), 150);
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_wait_of_a_minute_is_answered_before_a_client_gives_up() {
    let server = Server::start(&[]).await;
    let (session, cursor) = (McpSession::open(&server, BOTH).await, server.cursor().await);
    let just_under_a_minute = format!("/changes?since={cursor}&waitMs=59000");
    tokio::select! {
        page = session.tool("changes_since", json!({"cursor": cursor, "waitMs": 60_000})) => assert_eq!(page["changes"], json!([])),
        _ = server.get(&just_under_a_minute) => panic!("it still waits"),
    }
}

#[tokio::test]
async fn each_answer_is_of_a_type_that_the_client_accepts() {
    let server = Server::start(&[]).await;
    for accept in ["*/*", "application/json", "text/event-stream"] {
        let session = McpSession::open(&server, accept).await;
        assert_eq!(session.tool("list_resources", json!({})).await, json!({"resources": []}));
        let stream = session.request(Method::GET).send().await.unwrap();
        assert_eq!(stream.status(), if accept == "application/json" { 405 } else { 200 });
    }
}

#[tokio::test]
async fn pages_are_short_enough_for_a_model_whatever_their_paths() {
    let server = Server::start(&[]).await;
    let (session, mut cursor) = (McpSession::open(&server, BOTH).await, json!(server.cursor().await));
    server.sh(&format!("mkdir -p a/b/c/{0}; cd a/b/c/{0}; touch $(seq 1500)", "é".repeat(60)));
    let mut changes = 0;
    loop {
        let call = json!({"name": "changes_since", "arguments": {"cursor": cursor}});
        let (mut result, bytes) = session.call_sized("tools/call", call).await;
        assert!(bytes <= 75_000, "{bytes}");
        changes += result["structuredContent"]["changes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|change| change["type"] == "added")
            .count();
        cursor = result["structuredContent"]["cursor"].take();
        if result["structuredContent"]["more"] == false {
            break;
        }
    }
    assert_eq!(changes, 1504);
}

#[tokio::test]
async fn the_text_copy_of_a_value_is_cut_only_where_both_cannot_fit() {
    let server = Server::start(&[]).await;
    let session = McpSession::open(&server, BOTH).await;
    for (bytes, limit, is_cut) in
        [(400_000, MIB, false), (600_000, MIB, true), (2 * MIB, 15 * MIB, false), (8 * MIB, 15 * MIB, true)]
    {
        server.put("r", string_of(bytes)).await;
        let (result, size) = session
            .call_sized("tools/call", json!({"name": "read_resource", "arguments": {"name": "r"}}))
            .await;
        assert_eq!(result["structuredContent"]["value"].as_str().unwrap().len(), bytes - 2);
        assert!(
            size <= limit && (result["content"][0]["text"].as_str().unwrap().len() < bytes) == is_cut,
            "{bytes}"
        );
    }
}

#[tokio::test]
async fn large_arguments_reach_an_action_whole() {
    let (host, endpoint) = listen(app()).await;
    host.action(Action::new("echo", async |input: Value, _| Ok(input))).await.unwrap();
    let (session, input) =
        (McpSession::open(&endpoint, BOTH).await, json!({"numbers": vec![7; 100_000], "text": "\"é\\"}));
    assert_eq!(session.tool("echo", input.clone()).await, input);
    let padded = json!({"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"_meta": input}});
    Answer::to(session.request(Method::POST).json(&padded)).await.is_refusal(413, "20000");
}

#[tokio::test]
async fn a_session_that_went_quiet_is_restored_with_its_subscriptions_and_a_deleted_one_is_not() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let session = McpSession::open(&server, BOTH).await;
    session.call("resources/subscribe", json!({"uri": "tidings://resources/r"})).await;
    drop(session.request(Method::GET).send().await.unwrap());
    server.metric_reaches("mcp_sessions", 0).await;
    assert_eq!(session.tool("read_resource", json!({"name": "r"})).await["value"], 0);
    server.metric_reaches("subscriptions", 1).await;
    assert_eq!(Answer::to(session.request(Method::DELETE)).await.status, 200);
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
    assert_eq!(Answer::to(session.request(Method::POST).json(&ping)).await.status, 404);
}

#[tokio::test]
async fn beyond_the_limit_on_sessions_the_answer_is_503() {
    let server = Server::start(&["--max-sessions", "1"]).await;
    let first = McpSession::open(&server, BOTH).await;
    Answer::to(server.request(Method::POST, "/mcp").json(&json!({}))).await.is_refusal(503, "--max-sessions");
    assert_eq!(first.call("ping", json!({})).await, json!({}));
}

#[tokio::test]
async fn on_stdio_a_tilde_is_the_home_folder_and_a_missing_root_only_a_warning() {
    let home = tempfile::TempDir::new().unwrap();
    sh(home.path(), "mkdir project");
    let mut process = Process::spawn(
        process::tidings(&["mcp", "~/project", "unplugged", "--listen", "127.0.0.1:0"])
            .env("HOME", home.path()),
    );
    process.logs("listening on").await;
    let log = process.log();
    assert!(log.contains("WARN") && log.contains("unplugged"), "{log}");
    let endpoint = Endpoint::new(log.split("http://").nth(1).unwrap().trim().into());
    assert_eq!(
        endpoint.unopened().await.initialize("c").await["defaultDirectory"],
        uri(&home.path().join("project"))
    );
    drop(process.child.stdin.take());
    assert!(process.exit().await.success());
}
