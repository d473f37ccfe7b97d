//! Tokens that end, are renewed or are revoked, and what one subject may take of a server.

use std::time::{Duration, UNIX_EPOCH};

use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::Method;
use rustix::process::Signal;
use tidings::ScopedToken;

use crate::support::{
    apps::{attached, greet, hello},
    cli::assert_fails,
    process::tidings,
    *,
};

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// A token with these claims beside a subject and an expiry.
fn signed(header: &Header, key: &str, claims: Value) -> String {
    let mut all = json!({"sub": "a", "exp": now() + 3600});
    json_patch::merge(&mut all, &claims);
    jsonwebtoken::encode(header, &all, &EncodingKey::from_secret(key.as_bytes()).unwrap()).unwrap()
}

#[tokio::test]
async fn a_refusal_says_why_and_is_logged_with_the_subject() {
    let open = Server::start_signed(&[]).await;
    let strict = Server::start_signed(&["--audience", "tidings", "--issuer", "me"]).await;
    let usual = Header::default();
    let critical = Header { crit: Some(vec!["x".into()]), ..Header::default() };
    for (server, token, why) in [
        (&open, signed(&usual, KEY, json!({"exp": now() - 5})), "expired"),
        (&open, signed(&usual, KEY, json!({"nbf": now() + 600})), "not yet valid"),
        (&open, signed(&usual, KEY, json!({"aud": "billing"})), "audience"),
        (&open, signed(&usual, &KEY.to_uppercase(), json!({})), "signature"),
        (&open, signed(&Header::new(Algorithm::HS512), KEY, json!({})), "algorithm"),
        (&open, signed(&critical, KEY, json!({})), "crit"),
        (&strict, signed(&usual, KEY, json!({"iss": "me"})), "audience"),
        (&strict, signed(&usual, KEY, json!({"aud": "tidings", "iss": "you"})), "issuer"),
    ] {
        server.with_token(&token).get("/resources").await.is_refusal(401, why);
    }
    let typed = Header { typ: Some("at+jwt".into()), ..Header::default() };
    let good = signed(&typed, KEY, json!({"aud": ["billing", "tidings"], "iss": "me"}));
    assert_eq!(strict.with_token(&good).get("/resources").await.status, 200);
    assert!(open.process.log().lines().any(|line| line.contains("expired") && line.contains(r#"sub="a""#)));
}

#[tokio::test]
async fn what_cannot_be_a_secret_is_refused_and_a_stray_space_is_warned_of() {
    let server = Server::start_signed(&[]).await;
    let file = server.outside.join("other");
    let mint = || {
        let mut command = tidings(&["token", "--sub", "s", "--ttl", "1h", "--signing-key-file"]);
        command.arg(&file);
        command
    };
    for public in [
        format!("-----BEGIN PUBLIC KEY-----\n{KEY}\n"),
        json!({"keys": [{"kty": "OKP", "x": KEY}]}).to_string(),
    ] {
        std::fs::write(&file, public).unwrap();
        assert_fails(mint(), "--jwks-file").await;
    }
    assert_fails(tidings(&["serve", "--listen", "127.0.0.1:0", "--token", "pässwort"]), "ASCII").await;

    std::fs::write(&file, KEY).unwrap();
    let minted = mint().env("TIDINGS_WRITE", "/").env("TIDINGS_FOLLOW", "*").output().unwrap().stdout;
    let caller = server.with_token(String::from_utf8(minted).unwrap().trim());
    assert_eq!(caller.get(&server.file("")).await.status, 403);

    std::fs::write(&file, format!("{KEY} \n")).unwrap();
    Server::start(&["--signing-key-file", file.to_str().unwrap()])
        .await
        .process
        .logs("space or a blank line")
        .await;
}

#[tokio::test]
async fn a_renewed_session_keeps_its_subscriptions_beyond_its_first_token() {
    let server = Server::start_signed(&["--publish-token", "p"]).await;
    let publisher = server.with_token("p");
    publisher.put("r", "1").await;
    let brief =
        server.with_token(&ScopedToken::new("a", Duration::from_secs(3)).follow("r*").sign(KEY).unwrap());
    let mut agent = brief.follower("r").await;
    let mut not_renewed = brief.follower("r").await;
    for unfit in [token("a", |token| token.follow("r")), token("b", |token| token.follow("*")), "junk".into()]
    {
        assert_refused(agent.call("tidings/renew", json!({"token": unfit})).await, -32602, "token");
    }
    assert_eq!(
        agent.ok("tidings/renew", json!({"token": token("a", |token| token.follow("*"))})).await,
        Value::Null
    );
    assert_eq!(not_renewed.close_code().await, 1008);
    publisher.put("r", "2").await;
    assert_eq!(agent.update().await, 2);
}

#[tokio::test]
async fn a_changed_key_file_revokes_its_tokens_and_a_bad_one_changes_nothing() {
    let server = Server::start_signed(&[]).await;
    let caller = server.with_token(&token("a", |token| token.read(&server.root)));
    let mut agent = caller.agent().await;
    let stream = caller.request(Method::GET, "/events").send().await.unwrap();
    server.sh("echo short >$OUT/key");
    server.process.signal(Signal::HUP);
    server.process.logs("what it held before still holds").await;
    agent.assert_quiet().await;

    let next_key = KEY.to_uppercase();
    server.sh(&format!("echo '{next_key}' >$OUT/key"));
    assert_eq!(agent.close_code().await, 1008);
    let _ = soon("the stream's end", stream.bytes()).await;
    caller.get("/resources").await.is_refusal(401, "signature");
    assert_eq!(
        server.with_token(&signed(&Header::default(), &next_key, json!({}))).get("/resources").await.status,
        200
    );
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_session_ends_when_the_wall_clock_jumps_past_its_token() {
    let server = Server::start_with(&["--signing-key-file", "out/key"], |scratch| {
        sh(scratch, &format!("echo '{KEY}' >out/key; echo +0 >out/clock"));
        let mut command = tidings(&[]);
        let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", scratch.join("out/clock"));
        command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    })
    .await;
    let mut agent = server.with_token(&token("a", |token| token)).agent().await;
    server.sh("echo +2h >$OUT/next; mv $OUT/next $OUT/clock");
    assert_eq!(agent.close_code().await, 1008);
}

#[tokio::test]
async fn the_metrics_grant_opens_the_metrics_alone_and_they_count() {
    let server = Server::start_signed(&["--publish-token", "p", "--writable"]).await;
    let scraper = server.with_token(&token("scraper", ScopedToken::metrics));
    let publisher = server.with_token("p");
    assert_eq!(scraper.get("/status").await.status, 403);
    publisher.put("r", "1").await;
    let mut agent = publisher.follower("r").await;
    publisher.put("r", "2").await;
    agent.update().await;
    assert_eq!(scraper.metric("publishes_total").await, 2);
    assert_eq!(scraper.metric("deliveries_total").await, 1);
    assert_eq!(scraper.metric("refusals_total").await, 1);
    assert!(
        scraper.metric("sent_bytes_total").await > 0
            && scraper.metric("request_duration_seconds_count").await >= 3
    );

    let writer = server.with_token(&token("writer", |token| token.write(&server.root)));
    writer.request(Method::PUT, &server.file("a")).body("1").send().await.unwrap();
    server.process.logs(r#"sub="writer""#).await;
}

#[tokio::test]
async fn a_subject_at_its_share_is_refused_and_others_are_not() {
    let server =
        Server::start_signed(&["--max-share", "1", "--max-sessions", "300", "--max-stored", "10MiB"]).await;
    let [greedy, other] =
        ["x", "y"].map(|name| server.with_token(&token(name, |token| token.publish(format!("{name}*")))));

    let sessions = [greedy.agent().await, greedy.agent().await, greedy.agent().await];
    assert_eq!(greedy.dial("", &[]).await.err(), Some(429));
    other.agent().await;
    drop(sessions);
    until("its sessions to end", async || greedy.dial("", &[]).await.is_ok()).await;

    assert_eq!(greedy.put("x", string_of(100_000)).await.status, 201);
    greedy.put("x2", string_of(10_000)).await.is_refusal(507, "stored bytes (--max-share)");
    assert_eq!(other.put("y", string_of(100_000)).await.status, 201);
    assert_eq!(greedy.put("x", "1").await.status, 204);

    for number in 1..100 {
        assert_eq!(greedy.put(&format!("x{number}"), "1").await.status, 201);
    }
    greedy.put("x100", "1").await.is_refusal(507, "100 resources");
    assert_refused(greet(&greedy, hello("xapp")).await.1, -32602, "--max-share");
    attached(&other, "yapp").await;
}

#[tokio::test]
async fn only_a_subjects_own_readers_expire_at_its_share() {
    let server = Server::start_signed(&["--max-share", "1"]).await;
    let [greedy, other] =
        ["x", "y"].map(|name| server.with_token(&token(name, |token| token.read(&server.root))));
    other.told().await;
    greedy.told().await;
    for number in 0..100 {
        greedy.news(json!({"reader": number.to_string()})).await;
    }
    let missing = |call: usize| Vec::from_iter((0..5000).map(|number| format!("{call}-{number}")));
    greedy.news(json!({"reader": "a", "seen": missing(0)})).await;
    greedy.news(json!({"reader": "b", "seen": missing(1)})).await;
    greedy.ask_news(json!({"reader": "c", "seen": missing(2)})).await.is_refusal(429, "remembered paths");
    assert_eq!(greedy.news(json!({"reader": "r"})).await["fresh"], true);
    server.sh("echo 1 >a");
    assert_eq!(other.told().await, ["added a"]);
}

#[tokio::test]
async fn tokens_are_taken_as_other_issuers_write_them() {
    let server = Server::start_signed(&[]).await;
    let key = EncodingKey::from_secret(KEY.as_bytes()).unwrap();
    for mut claims in [
        json!({"tidings": null}),
        json!({"tidings": {"follow": ["*"], "read": null, "write": null, "publish": null, "invoke": null, "metrics": null}}),
        json!({"nbf": null, "aud": null, "iss": null}),
        json!({"nbf": now() + 10, "iat": now() + 10}),
    ] {
        json_patch::merge(&mut claims, &json!({"sub": "a", "exp": now() + 3600}));
        let token = jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap();
        assert_eq!(server.with_token(&token).get("/resources").await.status, 200, "{claims}");
    }
}

#[tokio::test]
async fn the_json_log_quotes_a_field_once() {
    let server = Server::start_signed(&["--log-format", "json", "--log-level", "debug"]).await;
    let expired = signed(&Header::default(), KEY, json!({"sub": "a \"b\"\n", "exp": 1}));
    server.with_token(&expired).get("/resources").await;
    server.process.logs("HTTP request").await;
    let lines =
        Vec::from_iter(server.process.log().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.iter().any(|line| line["cause"] == "it has expired" && line["sub"] == "a \"b\"\n"));
    assert!(lines.iter().any(|line| line["path"] == "/resources"));

    // A text that is logged with `?` gets quotes of its own.
    let source = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let debug_field = regex::Regex::new(r"field::debug|tracing::\w+!\(([^;]*[\s,])?\?[a-z]").unwrap();
    for path in mirror::on_disk(&source).keys().map(|path| source.join(path)).filter(|path| path.is_file()) {
        assert_eq!(debug_field.find(&std::fs::read_to_string(&path).unwrap()), None, "{path:?}");
    }
}
