//! Framing, JSON-RPC and the AHP opening.

use std::collections::BTreeSet;

use futures_util::SinkExt;
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::frame::{
        Frame,
        coding::{Data, OpCode},
    },
};

use crate::support::*;

#[tokio::test]
async fn a_bad_message_gets_its_error_and_the_session_lives_on() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    for (frame, code, id) in [
        ("{", -32700, json!(null)),
        ("", -32700, json!(null)),
        (r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#, -32600, json!(null)),
        (r#"["2.0",1,"ping"]"#, -32600, json!(null)),
        ("7", -32600, json!(null)),
        (r#"{"id":1,"method":"ping"}"#, -32600, json!(1)),
        (r#"{"jsonrpc":"2.0","id":2,"method":5}"#, -32600, json!(2)),
        (r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#, -32600, json!(null)),
        (r#"{"jsonrpc":"2.0","id":"x","method":"nope"}"#, -32601, json!("x")),
        (r#"{"jsonrpc":"2.0","id":3,"method":"subscribe","params":["a"]}"#, -32602, json!(3)),
    ] {
        agent.send_frame(frame).await;
        let reply = agent.next().await;
        assert_eq!(
            (&reply["error"]["code"], &reply["id"], reply.get("result")),
            (&json!(code), &id, None),
            "{frame}"
        );
    }
    agent.notify("unknown/notification", json!({})).await;
    agent.send(json!({"id": 99, "result": "to nothing"})).await;
    agent.assert_quiet().await;
}

#[tokio::test]
async fn ids_are_echoed_as_given() {
    let server = Server::start(&[]).await;
    let mut agent = server.unopened().await;
    for id in ["123456789012345678901234567890", "-1.50", r#""\u0041\"""#] {
        agent.send_frame(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping","extra":1}}"#)).await;
        assert_eq!(agent.frame().await.unwrap(), format!(r#"{{"jsonrpc":"2.0","id":{id},"result":null}}"#));
    }
}

pub async fn send_fragments(agent: &mut SocketSession, message: &[u8], size: usize) {
    let count = message.chunks(size).count();
    for (index, part) in message.chunks(size).enumerate() {
        let opcode = OpCode::Data(if index == 0 { Data::Text } else { Data::Continue });
        agent.send_frame(Message::Frame(Frame::message(part.to_vec(), opcode, index + 1 == count))).await;
    }
}

#[tokio::test]
async fn binary_frames_and_fragments_are_read_as_text() {
    let server = Server::start(&[]).await;
    let (mut agent, ping) =
        (server.unopened().await, r#"{"jsonrpc":"2.0","id":"é","method":"ping"}"#.as_bytes());
    agent.send_frame(ping).await;
    send_fragments(&mut agent, ping, 1).await;
    assert_eq!([agent.next().await["id"].take(), agent.next().await["id"].take()], ["é", "é"]);
}

#[tokio::test]
async fn a_broken_frame_closes_the_socket_with_its_code() {
    let server = Server::start(&[]).await;
    for (bytes, code) in [
        (&b"\x81\x01a"[..], 1002),
        (b"\xc1\x81\0\0\0\0a", 1002),
        (b"\x91\x81\0\0\0\0a", 1002),
        (b"\x81\x81\0\0\0\0\xff", 1007),
        (b"\x88\x82\0\0\0\0\x03\xe8", 1000),
    ] {
        let mut agent = server.unopened().await;
        agent.socket.get_mut().write_all(bytes).await.unwrap();
        assert_eq!(agent.close_code().await, code);
    }
}

#[tokio::test]
async fn before_initialize_only_ping_is_answered() {
    let server = Server::start(&[]).await;
    let mut agent = server.unopened().await;
    for method in ["resources/list", "subscribe", "nope"] {
        assert_refused(agent.call(method, json!({})).await, -32600, "initialize");
    }
    assert_refused(
        agent.call("initialize", json!({"protocolVersions": ["1.0.0"]})).await,
        -32602,
        "clientId",
    );
    let opening = json!({"protocolVersions": ["1.0.0"], "clientId": "c", "initialSubscriptions": ["ahp-root://", "dead:/"]});
    agent.ask("initialize", opening.clone()).await;
    agent.ask("listSessions", json!({})).await;
    let snapshots = agent.next().await["result"]["snapshots"].take();
    assert_eq!((snapshots.as_array().unwrap().len(), &snapshots[0]["state"]), (1, &json!({"agents": []})));
    assert_eq!(agent.next().await["result"], json!({"items": []}));
    assert_refused(agent.call("initialize", opening).await, -32600, "already");
}

#[tokio::test]
async fn the_highest_spoken_version_is_picked() {
    let server = Server::start(&[]).await;
    for (offered, picked) in [
        (json!(["0.9.3", "1.2.0", "1.10.1", "2.0.0"]), "1.10.1"),
        (json!(["x", 7, "1.1.0-rc.1", "0.9.0"]), "0.9.0"),
        (json!(["0.10.0"]), "0.10.0"),
        (json!(["0.10.0", "0.9.1"]), "0.9.1"),
    ] {
        let opened = server
            .unopened()
            .await
            .ok("initialize", json!({"protocolVersions": offered, "clientId": "c"}))
            .await;
        assert_eq!(opened["protocolVersion"], picked);
    }
    let mut agent = server.unopened().await;
    let refused = agent.call("initialize", json!({"protocolVersions": ["0.8.0"], "clientId": "c"})).await;
    assert_eq!(
        assert_refused(refused, -32005, "version")["data"]["supportedVersions"],
        json!(["1.0.0", "0.9.0"])
    );
    assert_eq!(agent.close_code().await, 1002);
}

#[tokio::test]
async fn a_session_that_does_not_open_is_closed() {
    let server = Server::start(&[]).await;
    let (mut opened, mut silent, (mut unwelcoming, _)) =
        (server.agent().await, server.unopened().await, server.greeted("").await);
    assert_eq!((silent.close_code().await, unwelcoming.close_code().await), (1008, 1008));
    opened.assert_quiet().await;
}

#[tokio::test]
async fn sessions_spread_over_the_workers() {
    let server = Server::start(&["--workers", "3"]).await;
    server.put("r", "0").await;
    let _followers = [server.follower("r").await, server.follower("r").await, server.follower("r").await];
    assert_eq!(server.metric("actors{kind=\"relay\"}").await, 3);
}

fn arbitrary_value(random: &mut fastrand::Rng, words: &[&str], depth: u8) -> Value {
    match random.u8(..if depth == 0 { 8 } else { 10 }) {
        0 => Value::Null,
        1 => json!(random.bool()),
        2 => json!(random.i64(..)),
        3..8 => json!(random.choice(words)),
        8 => (0..random.u8(..3)).map(|_| arbitrary_value(random, words, depth - 1)).collect(),
        _ => arbitrary_params(random, words, depth - 1),
    }
}

/// Mostly the fields that methods require, so that many requests get past the parser.
fn arbitrary_params(random: &mut fastrand::Rng, words: &[&str], depth: u8) -> Value {
    let mut fields = vec!["name", "subscriptionId", "channel", "uri", "invocationId"];
    fields.retain(|_| random.u8(..8) > 0);
    fields.extend(random.choice([
        "items",
        "excludes",
        "recursive",
        "input",
        "delivery",
        "clientId",
        "action",
    ]));
    fields.into_iter().map(|field| (field, arbitrary_value(random, words, depth))).collect()
}

#[tokio::test]
async fn each_request_among_arbitrary_frames_is_answered_exactly_once() {
    const METHODS: &str = "ping initialize reconnect subscribe unsubscribe createResourceWatch resourceRead resourceList \
        resourceResolve resourceRequest resources/read resources/list resources/subscribe resources/unsubscribe \
        actions/invoke actions/cancel actions/list action tesseron/claimed nope";
    let (server, methods) = (Server::start(&[]).await, Vec::from_iter(METHODS.split_whitespace()));
    server.put("r", "0").await;
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut agent = if seed % 3 == 0 { server.gateway().await } else { server.agent().await };
        let channel = agent
            .call("createResourceWatch", json!({"uri": server.uri("")}))
            .await
            .unwrap_or_default()["channel"]
            .take();
        let words = [
            "r",
            "s",
            "",
            "ahp-root://",
            &server.uri(""),
            &server.uri("%ff/.."),
            "{a,[",
            channel.as_str().unwrap_or("c"),
        ];
        let mut open = BTreeSet::new();
        for id in 1000..1300 {
            let params = arbitrary_params(&mut random, &words, 2);
            let message = json!({"jsonrpc": "2.0", "method": random.choice(&methods), "params": params});
            let frame = match random.u8(..10) {
                0 => Message::binary((0..random.u8(..)).map(|_| random.u8(..)).collect::<Vec<_>>()),
                1 => Message::text(arbitrary_value(&mut random, &words, 3).to_string()),
                2 => Message::Ping(vec![0; random.usize(..126)].into()),
                3 => Message::text(message.to_string()),
                _ => {
                    open.insert(id);
                    Message::text(message.to_string().replacen('{', &format!(r#"{{"id":{id},"#), 1))
                }
            };
            agent.socket.feed(frame).await.unwrap();
        }
        agent.socket.flush().await.unwrap();
        while !open.is_empty() {
            if let Some(id) = agent.next().await["id"].as_u64() {
                assert!(open.remove(&id), "seed {seed}: {id} was answered twice");
            }
        }
        agent.ok("ping", json!({})).await;
        assert!(agent.unread.iter().all(|message| message["id"].is_null()), "seed {seed}");
        let noise: Vec<u8> = (0..1000).map(|_| random.u8(..)).collect();
        agent.socket.get_mut().write_all(&noise).await.unwrap();
    }
    for gauge in ["sessions", "subscriptions", "watches", "actor_restarts_total"] {
        server.metric_reaches(gauge, 0).await;
    }
}

#[tokio::test]
async fn fragmented_text_that_is_not_utf_8_closes_with_1007() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    let fragments = b"\x01\x81\0\0\0\0\"\x80\x82\0\0\0\0\xff\"";
    tokio::io::AsyncWriteExt::write_all(agent.socket.get_mut(), fragments).await.unwrap();
    assert_eq!(agent.close_code().await, 1007);
}

#[tokio::test]
async fn metrics_are_in_the_format_that_their_content_type_names() {
    let text = Server::start(&[]).await.get("/metrics").await.text;
    assert!(text.contains("# HELP tidings_rescans_total ") && !text.contains("# EOF"), "{text}");
}
