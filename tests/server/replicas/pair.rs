//! Two servers on one real NATS.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::{cli::assert_fails, nats::Nats, *};

async fn pair(nats: &Nats) -> (Server, Server) {
    let options = ["--nats", &nats.url];
    tokio::join!(Server::start(&options), Server::start(&options))
}

async fn agree(one: &Server, other: &Server) -> Vec<String> {
    assert_eq!(one.get("/resources").await.text, other.get("/resources").await.text);
    one.names().await
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_publish_to_one_reaches_subscribers_on_the_other_in_order() {
    let nats = Nats::start(&[]).await;
    let (one, other) = pair(&nats).await;
    one.put("r?description=Kept", "0").await;
    agree(&one, &other).await;
    let (mut agent, mut last) = (other.follower("r").await, 0);
    for number in 1..=200 {
        assert_eq!([&one, &one, &other][number % 3].put("r", number.to_string()).await.status, 204);
    }
    while last < 200 {
        let value = agent.update().await.as_u64().unwrap();
        assert!(std::mem::replace(&mut last, value) < value);
    }
    one.put("big", format!("\"{}\"", "x".repeat(MIB))).await.is_refusal(413, "max_payload");
    one.put("big", format!("\"{}\"", "x".repeat(MIB - 10))).await.is_refusal(413, "max_payload");
    assert_eq!(one.put("big", format!("\"{}\"", "x".repeat(MIB - 200))).await.status, 201);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn replicas_agree_on_the_list_after_racing_creates_and_an_unseen_delete() {
    let nats = Nats::start(&[]).await;
    let (one, other) = pair(&nats).await;
    for number in 0..30 {
        let (left, right, both) =
            (format!("left{number}"), format!("right{number}"), format!("both{number}"));
        let (_, _, a, b) = tokio::join!(
            one.put(&left, "0"),
            other.put(&right, "0"),
            one.put(&both, "1"),
            other.put(&both, "2")
        );
        assert_eq!(a.status + b.status, 201 + 204);
    }
    assert_eq!(agree(&one, &other).await.len(), 90);
    let mut agent = other.follower("left0").await;
    other.process.signal(Signal::STOP);
    assert_eq!([one.delete("left0").await.status, one.put("left0", "1").await.status], [204, 201]);
    other.process.signal(Signal::CONT);
    let names = agree(&one, &other).await;
    assert_eq!(names.last().unwrap(), "left0");
    assert_eq!(agent.notification("resources/list_changed").await["ended"], json!(["s"]));
    assert_eq!(Server::start(&["--nats", &nats.url]).await.names().await, names);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn while_nats_is_away_watches_go_on_and_then_everyone_catches_up() {
    let mut nats = Nats::start(&[]).await;
    let (one, other) = pair(&nats).await;
    one.put("r", "1").await;
    one.put("doomed", "1").await;
    let before_last_read = Instant::now();
    agree(&one, &other).await;
    let mut agent = other.follower("r").await;
    let mut mirror = other.mirror(json!({})).await;
    nats.stop().await;
    until("503", async || other.get("/readyz").await.status == 503).await;
    other.put("r", "2").await.is_refusal(503, "NATS");
    other.sh("touch f");
    assert_eq!(other.get("/resources/r?stale=true").await.text, "1");
    assert_eq!(mirror.changes().await, ["A f"]);

    other.process.signal(Signal::STOP);
    nats.start_again().await;
    until("readiness", async || one.get("/readyz").await.status == 200).await;
    assert_eq!([one.put("r", "3").await.status, one.delete("doomed").await.status], [204, 204]);
    other.process.signal(Signal::CONT);
    loop {
        match agent.frame().await {
            Ok(message) if serde_json::from_str::<Value>(&message).unwrap()["params"]["value"] == 3 => break,
            Ok(_) => {}
            // On a busy machine the outage can last 5 s, and only then may the subscriber be closed.
            Err(code) => {
                assert_eq!(code, 1013);
                assert!(before_last_read.elapsed() >= Duration::from_secs(5));
                break;
            }
        }
    }
    until("readiness", async || other.get("/readyz").await.status == 200).await;
    assert_eq!(agree(&one, &other).await, ["r"]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn replicas_that_start_together_all_get_the_new_bucket() {
    let nats = Nats::start(&[]).await;
    for bucket in 0..10 {
        let start = async |_| listen(app().nats(&nats.url, bucket.to_string())).await;
        for (_host, endpoint) in futures_util::future::join_all((0..4).map(start)).await {
            assert!(endpoint.put("r", "1").await.status < 300);
        }
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_replica_that_starts_just_before_nats_waits_for_it() {
    let mut nats = Nats::start(&[]).await;
    nats.stop().await;
    let root = tempfile::TempDir::new().unwrap();
    let arguments = ["serve", "--listen", "127.0.0.1:0", "--nats", &nats.url, "--log-level", "debug"];
    let mut replica = process::Process::spawn(process::tidings(&arguments).current_dir(&root));
    replica.logs("waiting for NATS").await;
    nats.start_again().await;
    assert_eq!(replica.listening().await.put("r", "1").await.status, 201);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_nats_that_hangs_counts_as_away() {
    let nats = Nats::start(&[]).await;
    let server = Server::start(&["--nats", &nats.url]).await;
    nats.process.signal(Signal::STOP);
    until("503", async || server.get("/readyz").await.status == 503).await;
    server.put("r", "1").await.is_refusal(503, "NATS");
    nats.process.signal(Signal::CONT);
    until("readiness", async || server.get("/readyz").await.status == 200).await;
    assert_eq!(server.put("r", "1").await.status, 201);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn credentials_work_and_stay_out_of_the_logs() {
    let mut nats = Nats::start(&["--user", "me", "--pass", "p@ss-secret"]).await;
    let with = |credentials| nats.url.replace("//", &format!("//{credentials}@"));
    let server = Server::start(&["--nats", &with("me:p%40ss-secret"), "--log-level", "trace"]).await;
    let mut refused =
        process::tidings(&["serve", "--listen", "127.0.0.1:0", "--nats", &with("me:wrong-secret")]);
    refused.current_dir(&server.root);
    assert!(!assert_fails(refused, "authorization").await.contains("secret"));
    nats.stop().await;
    server.process.logs("NATS cannot be reached").await;
    assert!(!server.process.log().contains("secret"));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_record_of_format_1_is_read_and_a_newer_one_is_refused() {
    let nats = Nats::start(&[]).await;
    let server = Server::start(&["--nats", &nats.url, "--nats-bucket", "b"]).await;
    let bucket = async_nats::jetstream::new(async_nats::connect(&nats.url).await.unwrap())
        .get_key_value("b")
        .await
        .unwrap();
    bucket
        .put("YTovL2I", r#"{"format":1,"description":"d","place":7,"value":{"z":1,"a":2}}"#.into())
        .await
        .unwrap();
    until("the record", async || server.get("/resources/a%3A%2F%2Fb").await.text == r#"{"z":1,"a":2}"#).await;
    bucket.put("bmV3", r#"{"format":2}"#.into()).await.unwrap();
    server.put("new", "1").await.is_refusal(500, "format 2");
    let mut second =
        process::tidings(&["serve", "--listen", "127.0.0.1:0", "--nats", &nats.url, "--nats-bucket", "b"]);
    second.current_dir(&server.root);
    assert_fails(second, "format 2").await;
}
