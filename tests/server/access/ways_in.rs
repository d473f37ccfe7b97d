//! Every way in, crossed with every kind of caller.

use std::{collections::BTreeSet, path::Path, time::Duration};

use reqwest::Method;
use tidings::{Action, ScopedToken};

use crate::support::{http::Answer, mcp::McpSession, routes::routes, *};

/// Who gets what a way in offers. All others must get neither it nor a word of it.
#[derive(Clone, Copy, PartialEq)]
enum For {
    Anyone,
    AnyToken,
    /// The agents' token, the publishers', and the scoped token that grants it.
    Readers,
    /// The publishers' token, and the scoped token that grants it.
    Writers,
    Unscoped,
    Publishers,
}

/// The way, what is sent, what a caller that gets through sees, and who does.
/// `$F` is the granted folder's path, `$U` its URI, and `$C` a cursor from before its last change.
const WAYS: &[(&str, &str, &str, For)] = &[
    ("GET /", "/", "426", For::AnyToken),
    ("GET /apps", "/apps", "426", For::AnyToken),
    (
        "APP tesseron/hello",
        r#"{"protocolVersion": "1.2.0", "app": {"id": "secret"}}"#,
        "sessionId",
        For::Writers,
    ),
    ("GET /healthz", "/healthz", "200", For::Anyone),
    ("GET /readyz", "/readyz", "200", For::Anyone),
    ("GET /metrics", "/metrics", "tidings_", For::Unscoped),
    ("GET /metrics", "/%6detrics", "tidings_", For::Unscoped),
    ("GET /status", "/status", "roots", For::Unscoped),
    ("GET /explain", "/explain?path=$F/secret", "secret", For::Unscoped),
    ("GET /history", "/history", "404", For::Unscoped),
    ("GET /history/{id}", "/history/1", "404", For::Unscoped),
    ("GET /history/turns", "/history/turns", "404", For::Unscoped),
    ("GET /history/turns/{id}", "/history/turns/1", "404", For::Unscoped),
    ("GET /ui", "/ui", "200", For::Anyone),
    ("GET /ui/{file:.*}", "/ui/main.js", "200", For::Anyone),
    ("POST /ui/tickets", "/ui/tickets", "200", For::Unscoped),
    ("POST /ui/tickets", "/ui/%74ickets", "200", For::Unscoped),
    ("POST /ui/passes", "/ui/passes", "401", For::Anyone),
    ("GET /changes", "/changes?since=$C", "secret", For::Readers),
    ("GET /events", "/events?since=$C", "secret", For::Readers),
    ("GET /files/{path:.*}", "/files$F", "secret", For::Readers),
    ("GET /files/{path:.*}", "/files$F/secret", "200", For::Readers),
    ("PUT /files/{path:.*}", "/files$F/new", "201", For::Writers),
    ("DELETE /files/{path:.*}", "/files$F/secret", "204", For::Writers),
    ("GET /resources", "/resources", "secret", For::Readers),
    ("GET /resources/{name:.+}", "/resources/secret", "200", For::Readers),
    ("PUT /resources/{name:.+}", "/resources/secret", "204", For::Writers),
    ("POST /resources/{name:.+}", "/resources/secret", "204", For::Writers),
    ("DELETE /resources/{name:.+}", "/resources/secret", "204", For::Writers),
    ("POST /news", "/news", "secret", For::Readers),
    ("DELETE /news/{reader:.+}", "/news/r", "204", For::AnyToken),
    ("GET /explain/news", "/explain/news?path=$F/secret", "200", For::Unscoped),
    ("GET /openapi.json", "/openapi.json", "200", For::Anyone),
    ("GET /results/{name:.+}", "/results/secret-result", "200", For::Readers),
    ("POST /runs/{name:.+}", "/runs/secret-run", "200", For::Writers),
    ("PATCH /runs/{name:.+}", "/runs/secret-none", "200", For::Writers),
    ("PUT /runs/{name:.+}", "/runs/secret-run", "409", For::Writers),
    ("POST /hooks", "/hooks", "400", For::Publishers),
    ("POST /hooks/compare", "/hooks/compare", "404", For::Publishers),
    ("POST /hooks/confirm", "/hooks/confirm", "409", For::Publishers),
    ("WS initialize", "{}", "is already", For::AnyToken),
    ("WS reconnect", "{}", "is already", For::AnyToken),
    ("WS listSessions", "{}", "Ok", For::AnyToken),
    ("WS tidings/renew", "{}", "missing field", For::AnyToken),
    ("WS resources/list", "{}", "secret", For::Readers),
    ("WS resources/read", r#"{"name": "secret"}"#, "Ok", For::Readers),
    ("WS resources/subscribe", r#"{"name": "secret", "subscriptionId": "s"}"#, "Ok", For::Readers),
    ("WS resources/publish", r#"{"name": "secret", "value": "new"}"#, "Ok", For::Writers),
    ("WS resources/remove", r#"{"name": "secret"}"#, "Ok", For::Writers),
    ("WS resources/unsubscribe", r#"{"subscriptionId": "s"}"#, "Ok", For::AnyToken),
    ("WS actions/list", "{}", "secret", For::Readers),
    (
        "WS actions/invoke",
        r#"{"name": "secret_action", "invocationId": "i", "input": {}}"#,
        "Ok",
        For::Readers,
    ),
    ("WS createResourceWatch", r#"{"uri": "$U"}"#, "Ok", For::Readers),
    ("WS subscribe", r#"{"channel": "$W"}"#, "Ok", For::Unscoped),
    ("WS unsubscribe", r#"{"channel": "$W"}"#, "Ok", For::AnyToken),
    ("WS resourceRead", r#"{"uri": "$U/secret"}"#, "Ok", For::Readers),
    ("WS resourceList", r#"{"uri": "$U"}"#, "secret", For::Readers),
    ("WS resourceResolve", r#"{"uri": "$U/secret"}"#, "Ok", For::Readers),
    ("WS resourceRequest", r#"{"uri": "$U"}"#, "Ok", For::Readers),
    ("WS resourceRequest", r#"{"uri": "$U", "write": true}"#, "Ok", For::Writers),
    ("WS resourceWrite", r#"{"uri": "$U/new", "data": "", "encoding": "utf-8"}"#, "Ok", For::Writers),
    ("WS resourceCopy", r#"{"source": "$U/secret", "destination": "$U/new"}"#, "Ok", For::Writers),
    ("WS resourceMove", r#"{"source": "$U/secret", "destination": "$U/new"}"#, "Ok", For::Writers),
    ("WS resourceDelete", r#"{"uri": "$U/secret"}"#, "Ok", For::Writers),
    ("WS resourceMkdir", r#"{"uri": "$U/new"}"#, "Ok", For::Writers),
    ("Tesseron tesseron/claimed", "{}", "secret", For::Readers),
    ("MCP resources/list", "{}", "secret", For::Readers),
    ("MCP resources/read", r#"{"uri": "tidings://resources/secret"}"#, "contents", For::Readers),
    ("MCP resources/subscribe", r#"{"uri": "tidings://resources/secret"}"#, "{", For::Readers),
    ("MCP tools/list", "{}", "secret", For::Readers),
    ("TOOL what_changed", r#"{"reader": "r"}"#, "secret", For::Readers),
    ("TOOL changes_since", r#"{"cursor": "$C"}"#, "secret", For::Readers),
    ("TOOL list_resources", "{}", "secret", For::Readers),
    ("TOOL read_resource", r#"{"name": "secret"}"#, "\"value\"", For::Readers),
    ("TOOL publish_resource", r#"{"name": "secret", "value": "new"}"#, "\"revision\"", For::Writers),
    ("TOOL wait_for_result", r#"{"name": "secret-result", "waitMs": 0}"#, "`make`", For::Readers),
    ("TOOL secret_action", "{}", "done", For::Readers),
];

/// These only answer what the session itself was asked or has started.
const WITHIN_A_SESSION: [&str; 2] = ["action", "dispatchAction"];

async fn try_way(caller: &Endpoint, way: &str, sent: &str) -> String {
    let (kind, name) = way.split_once(' ').unwrap();
    let params = || serde_json::from_str::<Value>(sent).unwrap();
    match kind {
        "WS" | "Tesseron" if caller.dial("", &[]).await.err() == Some(401) => String::new(),
        "MCP" | "TOOL" if Answer::to(caller.request(Method::POST, "/mcp")).await.status == 401 => {
            String::new()
        }
        "WS" => match caller.agent().await.call(name, params()).await {
            Ok(result) => format!("Ok {result}"),
            Err(error) => error["message"].to_string(),
        },
        "APP" => match caller.dial("apps", &[]).await {
            Ok(mut app) => {
                let welcome = format!("{:?}", app.call(name, params()).await);
                // Its id is free again once the server has hung up.
                let _ = app.socket.close(None).await;
                while futures_util::StreamExt::next(&mut app.socket).await.is_some_and(|frame| frame.is_ok())
                {
                }
                welcome
            }
            Err(status) => status.to_string(),
        },
        "Tesseron" => caller.greeted("").await.1.to_string(),
        "MCP" => McpSession::open(caller, "*/*").await.call(name, params()).await.to_string(),
        "TOOL" => McpSession::open(caller, "*/*")
            .await
            .call("tools/call", json!({"name": name, "arguments": params()}))
            .await
            .to_string(),
        method => {
            let request = caller.request(method.parse().unwrap(), sent);
            let body = match way {
                "POST /runs/{name:.+}" => r#"{"command": ["make"]}"#,
                "PATCH /runs/{name:.+}" => "{}",
                "PUT /runs/{name:.+}" => r#"{"run": "r", "seconds": 1, "output": ""}"#,
                _ => r#"{"reader": "r"}"#,
            };
            let mut response =
                if method == "GET" { request } else { request.body(body) }.send().await.unwrap();
            let status = response.status();
            let start = response.chunk().await.unwrap().filter(|_| status.is_success()).unwrap_or_default();
            format!("{} {}", status.as_u16(), String::from_utf8_lossy(&start))
        }
    }
}

#[tokio::test]
async fn each_caller_gets_what_it_is_granted_and_nothing_else() {
    let root = tempfile::tempdir().unwrap();
    let (folder, elsewhere) = (root.path().join("granted"), root.path().join("granted-not"));
    let mut served =
        app().root(root.path()).signing_key(KEY).token("agent").publish_token("publisher").writable(true);
    served.action(Action::new("secret_action", async |_: Value, _| Ok("done"))).unwrap();
    let (_host, stranger) = listen(served).await;
    let grant = |token: ScopedToken, path: &Path, name: &str| {
        token.write(path).follow(name).publish(name).invoke(name)
    };
    let everything = |lifetime| grant(ScopedToken::new("a", Duration::from_secs(lifetime)), root.path(), "*");
    let expired = everything(0).sign(KEY).unwrap();
    until("the token to expire", async || {
        stranger.with_token(&expired).get("/resources").await.status == 401
    })
    .await;
    let publisher = stranger.with_token("publisher");
    let callers: [(&str, Endpoint, &[For]); 7] = [
        ("no token", stranger.clone(), &[]),
        ("an expired token", stranger.with_token(&expired), &[]),
        (
            "another key's token",
            stranger.with_token(&everything(3600).sign(KEY.to_uppercase()).unwrap()),
            &[],
        ),
        (
            "a token for something else",
            stranger.with_token(&token("b", |token| grant(token, &elsewhere, "other*"))),
            &[For::AnyToken],
        ),
        (
            "a token for this",
            stranger.with_token(&token("a", |token| grant(token, &folder, "secret*"))),
            &[For::AnyToken, For::Readers, For::Writers],
        ),
        ("the agents' token", stranger.with_token("agent"), &[For::AnyToken, For::Readers, For::Unscoped]),
        (
            "the publishers' token",
            publisher.clone(),
            &[For::AnyToken, For::Readers, For::Writers, For::Unscoped, For::Publishers],
        ),
    ];
    sh(root.path(), "mkdir granted granted-not");
    let ran = ["run", "secret-result", "--url", &publisher.url(""), "--token", "publisher", "--", "make"];
    let mut running = tokio::process::Command::from(process::tidings(&ran));
    running.env("PATH", "").output().await.unwrap();
    let mut watcher = publisher.agent().await;
    let channel = watcher.create_watch(json!({"uri": uri(&folder)})).await;
    watcher.ok("subscribe", json!({"channel": channel})).await;
    let mut wrong = Vec::new();
    for (round, ((way, sent, sign, audience), (name, caller, rights))) in
        WAYS.iter().flat_map(|way| callers.iter().map(move |caller| (way, caller))).enumerate()
    {
        let cursor = publisher.cursor().await;
        caller.ask_news(json!({"reader": "r"})).await;
        sh(&folder, &format!("rm -rf new; echo {round} >secret"));
        publisher.put("secret", round.to_string()).await;
        let values = [
            ("$F", folder.to_str().unwrap()),
            ("$U", &uri(&folder)),
            ("$C", &cursor),
            ("$W", channel.as_str().unwrap()),
        ];
        let seen = try_way(
            caller,
            way,
            &values.iter().fold(sent.to_string(), |sent, (name, value)| sent.replace(name, value)),
        )
        .await;
        let is_allowed = *audience == For::Anyone || rights.contains(audience);
        let is_untouched = std::fs::read_dir(&folder).unwrap().count() == 1
            && folder.join("secret").exists()
            && publisher.get("/resources/secret").await.text == round.to_string();
        if seen.contains(sign) != is_allowed || (!is_allowed && !is_untouched) {
            wrong.push(format!("{way} {sent}, with {name}: {seen:.200}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));

    let tools = McpSession::open(&publisher, "*/*").await.call("tools/list", json!({})).await;
    for tool in tools["tools"].as_array().unwrap() {
        assert!(
            WAYS.iter().any(|way| way.0.strip_prefix("TOOL ") == tool["name"].as_str()),
            "{tool} has no row"
        );
    }
}

#[test]
fn every_route_and_method_has_a_row() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let rows = BTreeSet::from_iter(WAYS.iter().map(|way| way.0));
    let mut ways = routes();
    let method = regex::Regex::new(r#"Method::\w+\(\s*"([^"]+)""#).unwrap();
    for path in mirror::on_disk(&source.join("protocol"))
        .keys()
        .map(|path| source.join("protocol").join(path))
        .filter(|path| path.is_file())
    {
        let text = std::fs::read_to_string(path).unwrap();
        let names = method.captures_iter(&text).filter(|name| !WITHIN_A_SESSION.contains(&&name[1]));
        ways.extend(names.map(|name| {
            format!("{} {}", if name[1].starts_with("tesseron/") { "Tesseron" } else { "WS" }, &name[1])
        }));
    }
    let missing = Vec::from_iter(ways.iter().filter(|way| !rows.contains(way.as_str())));
    assert!(ways.len() > 35 && missing.is_empty(), "{missing:?} of {ways:?}");
}
