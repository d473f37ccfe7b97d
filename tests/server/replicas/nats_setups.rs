//! NATS as operators set it up, and as it fails them.

use async_nats::jetstream::{self, stream};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::TryStreamExt;
use rustix::process::Signal;

use crate::support::{
    apps::attached,
    cluster::NatsCluster,
    nats::{Nats, bucket_config},
    *,
};

async fn configured(config: &str) -> (Nats, tempfile::NamedTempFile) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    (Nats::start(&["-c", file.path().to_str().unwrap()]).await, file)
}

async fn assert_cannot_start(url: &str, naming: &str) {
    let root = tempfile::tempdir().unwrap();
    let mut replica = Process::spawn(
        process::tidings(&["serve", "--listen", "127.0.0.1:0", "--nats", url]).current_dir(&root),
    );
    assert!(!replica.exit().await.success());
    assert!(replica.log().lines().any(|line| line.starts_with("error: ") && line.contains(naming)));
}

/// Uses each bucket, and the subjects for apps.
async fn assert_all_works(url: &str) {
    let one = Server::start(&["--nats", url]).await;
    let other = Server::start(&["--nats", url]).await;
    assert_eq!(
        [one.put("r", "1").await.status, other.delete("r").await.status, one.put("r", "2").await.status],
        [201, 204, 201]
    );
    assert_eq!(other.news(json!({"reader": "r"})).await["fresh"], true);
    let _app = attached(&one, "a").await;
    until("the app", async || other.names().await == ["r", "a__r"]).await;
    assert!(!(one.process.log() + &other.process.log()).contains("ERROR"));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn the_permissions_in_the_manual_are_enough_and_a_missing_one_is_named() {
    let manual = include_str!("../../../docs/scaling.md");
    let (_, rest) = manual.split_once("```text\npermissions").unwrap();
    let permissions = format!("permissions{}", rest.split_once("```").unwrap().0);
    let with_user = async |permissions: &str| {
        let (nats, file) =
            configured(&format!("authorization {{ users: [{{ user: u, password: p\n{permissions} }}] }}"))
                .await;
        (nats.url.replace("//", "//u:p@"), nats, file)
    };
    let (url, _nats, _file) = with_user(&permissions).await;
    assert_all_works(&url).await;
    for subject in ["$JS.API.", "$KV.tidings.", "_INBOX."] {
        assert!(permissions.contains(subject));
        let (url, _nats, _file) = with_user(&permissions.replace(subject, "other.")).await;
        assert_cannot_start(&url, subject).await;
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_account_that_demands_sizes_is_told_which_bucket_to_make() {
    let account =
        "accounts { A { jetstream { max_bytes_required: true }, users: [{ user: u, password: p }] } }";
    let (nats, _file) = configured(account).await;
    let url = nats.url.replace("//", "//u:p@");
    assert_cannot_start(&url, "nats kv add tidings --history 1 --max-bucket-size").await;
    let options = async_nats::ConnectOptions::with_user_and_password("u".into(), "p".into());
    let jetstream = jetstream::new(options.connect(&nats.url).await.unwrap());
    jetstream.create_stream(stream::Config { max_bytes: 1 << 20, ..bucket_config("tidings") }).await.unwrap();
    assert_all_works(&url).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn news_and_leases_outlive_a_nats_node() {
    let mut nats = NatsCluster::start().await;
    // One helper bucket is as an earlier release left it, and the other is new.
    until("a helper bucket", async || nats.make_bucket("tidings_readers", 1).await).await;
    let server = Server::start(&["--nats", &nats.urls()]).await;
    let has_news = async || server.ask_news(json!({"reader": "r"})).await.status == 200;
    until("news", has_news).await;
    until("three copies", async || nats.settled_leader("tidings_leases").await.is_some()).await;
    let mut leader = None;
    until("three copies", async || {
        leader = nats.settled_leader("tidings_readers").await;
        leader.is_some()
    })
    .await;
    let node = &mut nats.nodes[leader.unwrap()];
    node.process.signal(Signal::KILL);
    node.process.exit().await;
    until("news", has_news).await;
    assert_eq!(server.news(json!({"reader": "r"})).await["fresh"], false);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn values_that_nats_loses_are_counted_and_their_revisions_are_not_given_again() {
    let mut nats = Nats::start(&[]).await;
    let server = Server::start(&["--nats", &nats.url]).await;
    let is_back = async || server.get("/resources").await.status == 200;
    server.put("old", "0").await;
    nats.stop().await;
    sh(nats.store.path(), "cp -r jetstream backup");
    nats.start_again().await;
    until("NATS", is_back).await;
    assert!(!server.process.log().contains("ERROR"));

    for (loss, lost, left) in [("rm -r jetstream; mv backup jetstream", 23, 1), ("rm -r jetstream", 25, 0)] {
        for number in 0..23 {
            assert_eq!(server.put(&format!("n{number}"), "0").await.status, 201);
        }
        let before = server.revision("n22").await;
        nats.stop().await;
        sh(nats.store.path(), loss);
        nats.start_again().await;
        server.process.logs(&format!("ERROR NATS is back, but has lost {lost} of")).await;
        until("NATS", is_back).await;
        assert_eq!(server.names().await.len(), left);
        server.put("new", "0").await;
        assert!(server.revision("new").await > before);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_bucket_that_is_deleted_under_its_replicas_is_made_again() {
    let nats = Nats::start(&[]).await;
    let servers = [Server::start(&["--nats", &nats.url]).await, Server::start(&["--nats", &nats.url]).await];
    servers[0].put("r", "1").await;
    let before = servers[1].revision("r").await;
    jetstream::new(async_nats::connect(&nats.url).await.unwrap()).delete_stream("KV_tidings").await.unwrap();
    for server in &servers {
        assert_ne!(server.get("/resources/r").await.status, 200);
        server.process.logs("has lost 1 of").await;
    }
    servers[0].put("r", "2").await;
    assert!(servers[1].revision("r").await > before);
    assert_eq!(servers[0].revision("r").await, servers[1].revision("r").await);
}

/// Earlier releases write records just so, and pass over every key that is not base64url.
#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_bucket_is_shared_with_replicas_of_earlier_releases() {
    let nats = Nats::start(&[]).await;
    let jetstream = jetstream::new(async_nats::connect(&nats.url).await.unwrap());
    jetstream.create_stream(bucket_config("tidings")).await.unwrap();
    let bucket = jetstream.get_key_value("tidings").await.unwrap();
    let key = BASE64_URL_SAFE_NO_PAD.encode("r");
    bucket.put(&key, r#"{"format":1,"description":"d","value":1}"#.into()).await.unwrap();
    let options = ["--nats", &nats.url];
    let (one, other) = tokio::join!(Server::start(&options), Server::start(&options));
    let first = one.revision("r").await;
    assert_eq!(other.revision("r").await, first);

    bucket.put(&key, r#"{"format":1,"description":"d","place":1,"value":2}"#.into()).await.unwrap();
    assert_eq!(one.put(&format!("r?ifRevision={first}"), "3").await.status, 412);
    assert_eq!(other.put(&format!("r?ifRevision={}", one.revision("r").await), "4").await.status, 204);
    assert_eq!(
        bucket.get(&key).await.unwrap().unwrap(),
        r#"{"format":1,"description":"d","place":1,"value":4}"#
    );
    let mut keys: Vec<_> = bucket.keys().await.unwrap().try_collect().await.unwrap();
    keys.retain(|key| BASE64_URL_SAFE_NO_PAD.decode(key).is_ok());
    assert_eq!(keys, [key]);
}

/// Left to itself, a cluster of NATS 2.9 lets two writes pass that name the same revision.
#[tokio::test]
#[ignore = "needs nats-server"]
async fn of_writes_that_race_on_a_cluster_exactly_one_wins() {
    let nats = NatsCluster::start().await;
    let mut servers = Vec::new();
    for node in &nats.nodes {
        servers.push(Server::start(&["--nats", &node.address]).await);
    }
    servers[0].put("r", "0").await;
    for round in 0..100 {
        let route = format!("r?ifRevision={}", servers[0].revision("r").await);
        let answers =
            futures_util::future::join_all(servers.iter().map(|server| server.put(&route, "1"))).await;
        let winners = answers.iter().filter(|answer| answer.status == 204).count();
        let has_unknown_outcome = answers.iter().any(|answer| answer.status == 503);
        assert!(winners == 1 || (winners == 0 && has_unknown_outcome), "round {round}: {answers:?}");
    }
}
