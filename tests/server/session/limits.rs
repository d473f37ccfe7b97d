//! Each limit, just inside and just beyond.

use std::fs;

use futures_util::{FutureExt, StreamExt, stream};

use super::endpoint::send_fragments;
use crate::support::*;

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

/// Sends the requests without waiting, and then checks that all succeeded.
async fn all_succeed(
    agent: &mut SocketSession,
    method: &str,
    count: usize,
    params: impl Fn(usize) -> Value,
) -> Value {
    let mut last = Value::Null;
    for start in (0..count).step_by(500) {
        let numbers = start..count.min(start + 500);
        for number in numbers.clone() {
            agent.ask(method, params(number)).await;
        }
        for _ in numbers {
            last = agent.next().await;
            assert!(last.get("result").is_some(), "{last}");
        }
    }
    last["result"].take()
}

#[tokio::test]
async fn an_inbound_message_is_at_most_4_mib() {
    let server = Server::start(&[]).await;
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    for fragment in [8 * MIB, MIB] {
        let mut agent = server.agent().await;
        send_fragments(
            &mut agent,
            format!("{ping}{}", " ".repeat(4 * MIB - ping.len())).as_bytes(),
            fragment,
        )
        .await;
        assert_eq!(agent.reply(1).await, Ok(Value::Null));
        send_fragments(&mut agent, &vec![b' '; 4 * MIB + 1], fragment).await;
        assert_eq!(agent.close_code().await, 1009);
    }
}

#[tokio::test]
async fn a_value_nests_at_most_100_deep() {
    let server = Server::start(&[]).await;
    assert_eq!(server.put("r", nested(100)).await.status, 201);
    server.put("r", nested(101)).await.is_refusal(400, "100");
    let mut agent = server.agent().await;
    for (depth, code) in [(100, Value::Null), (101, json!(-32600)), (1_000_000, json!(-32600))] {
        agent
            .send_frame(format!(
                r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{{"value":{}}}}}"#,
                nested(depth)
            ))
            .await;
        assert_eq!(agent.next().await["error"]["code"], code);
    }
}

#[tokio::test]
async fn a_published_value_is_at_most_8_mib() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let mut agent = server.follower("r").await;
    assert_eq!(server.put("r", string_of(8 * MIB)).await.status, 204);
    assert_eq!(agent.update().await.as_str().unwrap().len(), 8 * MIB - 2);
    assert_eq!(server.post("other", string_of(8 * MIB) + "\r\n").await.status, 204);
    server.put("r", string_of(8 * MIB + 1)).await.is_refusal(413, "8 MiB");
    server.post("r", string_of(8 * MIB + 1)).await.is_refusal(413, "8 MiB");
    let handle = app().resource(constant("r", json!(0))).unwrap();
    assert!(
        handle.publish(&"x".repeat(8 * MIB - 2)).is_ok() && handle.publish(&"x".repeat(8 * MIB - 1)).is_err()
    );
}

#[tokio::test]
async fn an_outbound_message_is_at_most_15_mib() {
    let server = Server::start(&[]).await;
    let (mut agent, file) = (server.agent().await, json!({"uri": server.uri("f")}));
    let envelope = r#"{"jsonrpc":"2.0","id":2,"result":{"data":"","encoding":"utf-8"}}"#.len();
    fs::write(server.root.join("f"), "x".repeat(15 * MIB - envelope)).unwrap();
    agent.ask("resourceRead", file.clone()).await;
    assert_eq!(agent.frame().await.unwrap().len(), 15 * MIB);
    for content in [vec![b'x'; 15 * MIB - envelope + 1], vec![0; 3 * MIB], vec![0xff; 12 * MIB]] {
        fs::write(server.root.join("f"), content).unwrap();
        assert_refused(agent.call("resourceRead", file.clone()).await, -32602, "15 MiB");
    }
}

#[tokio::test]
async fn there_are_at_most_10_000_resources_with_names_of_1024_bytes() {
    let server = Server::start(&[]).await;
    server.put(&"n".repeat(1025), "0").await.is_refusal(400, "1024");
    let names = (1..10_000).map(|number| number.to_string()).chain(["n".repeat(1024)]);
    stream::iter(names)
        .for_each_concurrent(8, async |name| assert_eq!(server.put(&name, "0").await.status, 201))
        .await;
    server.put("more", "0").await.is_refusal(400, "10000");
    assert_eq!(
        [
            server.put("1", "1").await.status,
            server.delete("1").await.status,
            server.put("more", "0").await.status
        ],
        [204, 204, 201]
    );
}

#[tokio::test]
async fn a_session_has_at_most_10_000_subscriptions_with_ids_of_1024_bytes() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let (mut agent, with_id) =
        (server.agent().await, |id: String| json!({"name": "r", "subscriptionId": id}));
    assert_refused(agent.call("resources/subscribe", with_id("i".repeat(1025))).await, -32602, "1024");
    agent.subscribe("r", &"i".repeat(1024)).await;
    all_succeed(&mut agent, "resources/subscribe", 9_999, |number| with_id(number.to_string())).await;
    assert_refused(agent.call("resources/subscribe", with_id("more".into())).await, -32602, "10000");
    agent.subscribe("r", "0").await;
    agent.ask("resources/unsubscribe", with_id("0".into())).await;
    agent.subscribe("r", "more").await;
}

#[tokio::test]
async fn a_session_has_at_most_1024_watches() {
    let server = Server::start(&[]).await;
    let (mut agent, root) = (server.agent().await, json!({"uri": server.uri("")}));
    let last = all_succeed(&mut agent, "createResourceWatch", 1024, |_| root.clone()).await;
    assert_refused(agent.call("createResourceWatch", root.clone()).await, -32602, "1024");
    agent.notify("unsubscribe", last).await;
    agent.create_watch(root).await;
}

#[tokio::test]
async fn a_watch_has_at_most_1024_patterns_of_4_kib_and_a_session_4_mib_of_them() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    let mut create = async |includes: usize, excludes: usize, bytes: usize| {
        let items = |count| json!({"items": (0..count).map(|number| format!("{number:0bytes$}")).collect::<Vec<_>>()});
        agent
            .call(
                "createResourceWatch",
                json!({"uri": server.uri(""), "includes": items(includes), "excludes": items(excludes)}),
            )
            .await
    };
    assert_refused(create(1000, 25, 4).await, -32602, "1024");
    assert_refused(create(1, 0, 4097).await, -32602, "4096");
    for (includes, excludes, bytes) in [(1000, 24, 4), (512, 0, 4096), (0, 511, 4096)] {
        create(includes, excludes, bytes).await.unwrap();
    }
    assert_refused(create(1, 0, 1).await, -32602, "4 MiB");
}

#[tokio::test]
async fn a_clients_ids_have_at_most_1024_bytes_and_a_watchs_uri_16_kib() {
    let server = Server::start(&[]).await;
    let long_id = json!({"protocolVersions": ["1.0.0"], "clientId": "c".repeat(1025)});
    assert_refused(server.unopened().await.call("initialize", long_id).await, -32602, "1024");
    let mut agent = server.agent_named(&"c".repeat(1024)).await;
    for (bytes, code, naming) in [(1024, -32003, "not found"), (1025, -32602, "1024")] {
        let invocation = json!({"name": "none", "invocationId": "i".repeat(bytes)});
        assert_refused(agent.call("actions/invoke", invocation).await, code, naming);
    }
    let root = |bytes: usize| json!({"uri": format!("{:/<bytes$}", server.uri(""))});
    agent.create_watch(root(16 * 1024)).await;
    assert_refused(agent.call("createResourceWatch", root(16 * 1024 + 1)).await, -32602, "16384");
}

#[tokio::test]
async fn the_last_10_000_clients_are_remembered() {
    let server = Server::start(&[]).await;
    for name in ["forgotten", "remembered"] {
        drop(server.agent_named(name).await);
        server.metric_reaches("sessions", 0).await;
    }
    stream::iter(1..10_000).for_each_concurrent(8, async |_| drop(server.agent().await)).await;
    server.metric_reaches("sessions", 0).await;
    let again = |name| json!({"clientId": name, "lastSeenServerSeq": 0, "subscriptions": []});
    let mut agent = server.unopened().await;
    assert_refused(agent.call("reconnect", again("forgotten")).await, -32008, "clientId");
    assert_eq!(agent.ok("reconnect", again("remembered")).await["type"], "snapshot");
}

#[tokio::test]
async fn sessions_beyond_the_limit_get_503() {
    let server = Server::start(&["--max-sessions", "2"]).await;
    let (first, _second) = (server.agent().await, server.gateway().await);
    assert_eq!(server.dial("", &[]).await.err(), Some(503));
    drop(first);
    until("a free place", async || server.dial("", &[]).await.is_ok()).await;
}

async fn start_with_few_descriptors(arguments: &[&str]) -> Server {
    Server::start_with(arguments, |_| {
        let mut limited = process::command("sh");
        limited.args(["-c", r#"ulimit -Sn 40; ulimit -Hn 130; exec "$0" "$@""#, process::BINARY]);
        limited
    })
    .await
}

#[tokio::test]
async fn a_low_descriptor_limit_is_raised_and_then_caps_the_sessions() {
    let server = start_with_few_descriptors(&["--workers", "1"]).await;
    let _agents = stream::iter(0..50).then(|_| server.agent()).collect::<Vec<_>>().await;
    assert_eq!(server.dial("", &[]).await.err(), Some(503));
}

#[tokio::test]
async fn the_descriptor_limit_gets_a_warning_only_if_the_user_asked_for_more_sessions() {
    let asked = start_with_few_descriptors(&["--workers", "1", "--max-sessions", "51"]).await;
    asked.process.logs("caps --max-sessions at 50").await;
    let mut by_default = start_with_few_descriptors(&["--workers", "1"]).await;
    by_default.process.signal(rustix::process::Signal::TERM);
    by_default.process.exit().await;
    by_default.process.logs("shutting down").await;
    assert!(!by_default.process.log().contains("WARN"));
}

#[tokio::test]
async fn over_32_mib_of_replies_that_cannot_wait_close_the_session() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    let ping = [&[0x89, 0x80 | 125, 0, 0, 0, 0][..], &[0; 125]].concat();
    tokio::io::AsyncWriteExt::write_all(agent.socket.get_mut(), &ping.repeat(36 * MIB / 127)).await.unwrap();
    server.metric_reaches("actors{kind=\"session\"}", 0).await;
    let mut rest = Vec::new();
    tokio::io::AsyncReadExt::read_to_end(agent.socket.get_mut(), &mut rest).await.unwrap();
    assert!(rest.ends_with(b"\x03\xf5over the limit of 32 MiB of unsent replies"), "1013 is 0x03f5");
}

#[tokio::test]
async fn names_and_descriptions_are_at_most_8_mib_in_all() {
    let (server, description) = (Server::start(&[]).await, "d".repeat(60_000));
    let mut count = 0;
    while server.put(&format!("{count}?description={description}"), "0").await.status == 201 {
        count += 1;
    }
    assert_eq!(count, 8 * MIB / 60_054);
    server.put(&format!("more?description={description}"), "0").await.is_refusal(400, "8 MiB");
    assert_eq!(server.put("0", "1").await.status, 204);
    assert_eq!(server.greeted("").await.1["params"]["resources"].as_array().unwrap().len(), count);
}

#[tokio::test]
async fn published_values_have_a_total_that_holds_only_for_new_writes() {
    let mut server = Server::start(&["--data", "data", "--max-stored", "3MiB"]).await;
    for name in ["a", "b", "c"] {
        assert_eq!(server.put(name, string_of(MIB)).await.status, 201);
    }
    server.put("d", "0").await.is_refusal(507, "--max-stored");
    server.restart(&["--data", "data", "--max-stored", "2MiB"]).await;
    assert_eq!(server.names().await, ["a", "b", "c"]);
    let writes = [
        server.put("a", "0").await,
        server.put("d", "0").await,
        server.delete("b").await,
        server.put("d", "0").await,
    ];
    assert_eq!(writes.map(|answer| answer.status), [204, 507, 204, 201]);
}

#[tokio::test]
async fn a_watch_has_at_most_16_384_wildcards_and_any_uri_16_kib() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    let excluding = |patterns: Vec<String>| json!({"uri": server.uri(""), "excludes": {"items": patterns}});
    agent.create_watch(excluding(vec!["*?".repeat(2048); 4])).await;
    assert_refused(
        agent.call("createResourceWatch", excluding(vec!["*?".repeat(2048); 256])).await,
        -32602,
        "16384",
    );
    assert_refused(
        agent.call("createResourceWatch", excluding(vec!["+(a*(b))".into()])).await,
        -32602,
        "+(a*(b))",
    );
    for method in ["resourceRead", "resourceList", "resourceResolve", "resourceRequest"] {
        let refusal = assert_refused(
            agent.call(method, json!({"uri": server.uri(&"a/".repeat(250_000))})).await,
            -32602,
            "16384",
        );
        assert!(refusal.to_string().len() < 200);
    }
}

#[tokio::test]
async fn an_actions_input_has_at_most_100_000_objects_and_arrays() {
    let (host, endpoint) = listen(app()).await;
    host.action(tidings::Action::new("a", async |_: Value, _| Ok(0))).await.unwrap();
    let (mut agent, with) = (
        endpoint.agent().await,
        |count| json!({"name": "a", "invocationId": "i", "input": {"x": vec![[0]; count]}}),
    );
    agent.ok("actions/invoke", with(99_998)).await;
    assert_refused(agent.call("actions/invoke", with(99_999)).await, -32602, "100000");
}

#[tokio::test]
async fn a_peer_that_answers_no_ping_or_takes_no_bytes_is_reset() {
    let server = Server::start(&["--stall-timeout", "2s"]).await;
    server.put("r", string_of(4 * MIB)).await;
    let (mut healthy, _deaf, mut choked) = (server.agent().await, server.agent().await, server.agent().await);
    for _ in 0..4 {
        choked.ask("resources/read", json!({"name": "r"})).await;
    }
    let talking = async {
        // It is heard from all the time, so only its not reading can count against it.
        while futures_util::SinkExt::send(&mut choked.socket, "{".into()).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        server.metric_reaches("sessions", 1).await;
    };
    tokio::select! {
        code = healthy.close_code() => panic!("a peer that answers pings was closed with {code}"),
        () = soon("the reset", talking) => healthy.assert_quiet().await,
    }
}

#[tokio::test]
#[ignore = "takes a minute"]
async fn a_reader_has_at_most_60_seconds() {
    let (host, endpoint) = listen(app().stall_timeout(10 * TIMEOUT)).await;
    for seconds in [58, 62] {
        let read = move || tokio::time::sleep(std::time::Duration::from_secs(seconds)).map(Ok);
        host.resource(tidings::Resource::new(seconds.to_string(), read)).await.unwrap();
    }
    let mut agent = endpoint.agent().await;
    let late = agent.ask("resources/read", json!({"name": "62"})).await;
    assert_eq!(endpoint.get("/resources/58").await.text, "null");
    assert_refused(agent.reply(late).await, -32002, "60s");
}

#[test]
fn the_kubernetes_manifest_leaves_half_of_its_memory_beyond_values_and_replies() {
    let manifest = include_str!("../../../docker/kubernetes.yaml");
    let size_after = |label: &str| {
        let (_, rest) = manifest.split_once(label).expect(label);
        rest.split_whitespace().next().unwrap().parse::<bytesize::ByteSize>().unwrap()
    };
    let held = size_after("TIDINGS_MAX_STORED, value:") + size_after("TIDINGS_MAX_UNSENT, value:");
    assert!(held + held <= size_after("limits: { memory:"));
}

#[tokio::test]
async fn the_patterns_of_a_session_match_at_most_20_000_names() {
    let server = Server::start(&[]).await;
    for number in 0..400 {
        server.put(&number.to_string(), "0").await;
    }
    let mut agent = server.agent().await;
    let pattern = |id: usize| json!({"pattern": "*", "subscriptionId": id.to_string()});
    for id in 0..50 {
        agent.ok("resources/subscribe", pattern(id)).await;
        for _ in 0..400 {
            agent.update().await;
        }
    }
    assert_refused(agent.call("resources/subscribe", pattern(50)).await, -32602, "20,000 names");
    server.put("more", "0").await;
    assert_eq!(agent.close_code().await, 1008);
}

#[tokio::test]
async fn a_requests_body_is_at_most_4_mib() {
    let server = Server::start(&[]).await;
    let post = async |bytes: usize| {
        let request =
            server.request(reqwest::Method::POST, "/news").header("content-type", "application/json");
        http::Answer::to(request.body(format!("{{{}}}", " ".repeat(bytes - 2)))).await
    };
    assert_eq!(post(4 * MIB).await.status, 200);
    assert_eq!(post(4 * MIB + 1).await.status, 413);
}

#[tokio::test]
async fn a_ttl_is_from_1_ms_to_365_days() {
    let server = Server::start(&[]).await;
    for (name, ttl) in [("short", "1ms"), ("long", "365d")] {
        assert_eq!(server.put(&format!("{name}?ttl={ttl}"), "0").await.status, 201);
    }
    for ttl in ["999us", "366d"] {
        server.put(&format!("r?ttl={ttl}"), "0").await.is_refusal(400, "365d");
    }
}

#[tokio::test]
async fn a_token_has_at_most_256_grants() {
    let server = Server::start_signed(&[]).await;
    let list_with = async |grants: usize| {
        let follow = Vec::from_iter((0..grants).map(|number| number.to_string()));
        let claims = json!({"sub": "s", "exp": u32::MAX, "tidings": {"follow": follow}});
        let key = jsonwebtoken::EncodingKey::from_secret(KEY.as_bytes()).unwrap();
        server
            .with_token(&jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap())
            .get("/resources")
            .await
    };
    assert_eq!(list_with(256).await.status, 200);
    list_with(257).await.is_refusal(401, "256 grants");
}

#[tokio::test]
async fn a_path_leads_through_at_most_40_links() {
    let server = Server::start(&[]).await;
    fs::write(server.root.join("0"), "text").unwrap();
    for number in 1..=41 {
        std::os::unix::fs::symlink((number - 1).to_string(), server.root.join(number.to_string())).unwrap();
    }
    let mut agent = server.agent().await;
    agent.ok("resourceRead", json!({"uri": server.uri("40")})).await;
    assert_refused(agent.call("resourceRead", json!({"uri": server.uri("41")})).await, -32008, "link");
}

#[tokio::test]
async fn the_last_1024_resume_keys_are_remembered() {
    let server = Server::start(&[]).await;
    for key in 0..=1024 {
        let (mut gateway, hello) = server.greeted(&format!("?agent={key}")).await;
        gateway.welcome(&hello, "token").await;
    }
    assert_eq!(server.greeted("?agent=1").await.1["method"], "tesseron/resume");
    assert_eq!(server.greeted("?agent=0").await.1["method"], "tesseron/hello");
}
