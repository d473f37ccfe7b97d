//! Full disks, missing folders, and a NATS that does not behave.

use std::fs;

use crate::support::{nats::Nats, *};

#[tokio::test]
#[ignore = "needs unshare and user namespaces"]
async fn on_a_full_disk_a_put_fails_alone_and_a_delete_frees_room() {
    let server = Server::start_unshared(&["--data", "out/data"], "mount -t tmpfs -o size=6m none out").await;
    server.put("kept", "1").await;
    let (refused, beside) = tokio::join!(server.put("big", string_of(7_000_000)), server.put("beside", "1"));
    refused.is_refusal(507, "full");
    let after =
        [beside, server.put("small", "1").await, server.delete("small").await, server.get("/readyz").await];
    assert_eq!(after.map(|answer| answer.status), [201, 201, 204, 200]);

    for round in 0..3 {
        let mut count = 0;
        while server.put(&count.to_string(), string_of(200_000)).await.status == 201 {
            count += 1;
        }
        assert!(count > 15, "only {count} fit in round {round}");
        server.sh_unshared("cat /dev/zero >../out/other 2>/dev/null || true");
        for name in 0..count {
            assert_eq!(server.delete(&name.to_string()).await.status, 204, "{name} in round {round}");
        }
        server.sh_unshared("rm ../out/other");
    }
    assert_eq!(server.names().await, ["kept", "beside"]);
}

#[tokio::test]
async fn without_its_data_folder_the_server_takes_no_write_and_is_not_ready() {
    let server = Server::start(&["--data", "out/data"]).await;
    server.sh("mv $OUT/data $OUT/away");
    server.put("r", "1").await.is_refusal(503, "data folder");
    assert_eq!(server.get("/readyz").await.status, 503);
    server.sh("mv $OUT/away $OUT/data");
    assert_eq!((server.put("r", "1").await.status, server.get("/readyz").await.status), (201, 200));
    server.sh("rm -r $OUT/data");
    server.delete("r").await.is_refusal(503, "data folder");
}

#[tokio::test]
async fn the_room_of_removed_values_is_given_back_by_the_next_start() {
    let mut server = Server::start(&["--data", "out/data"]).await;
    for name in 0..20 {
        server.put(&name.to_string(), string_of(MIB)).await;
    }
    for name in 0..19 {
        server.delete(&name.to_string()).await;
    }
    server.restart(&["--data", "out/data"]).await;
    let bytes = fs::metadata(server.outside.join("data/tidings.redb")).unwrap().len();
    assert!(bytes < 9 * MIB as u64, "{bytes}");
    assert_eq!(server.get("/resources/19").await.text.len(), MIB);
}

async fn stream_request(nats: &Nats, subject: &str, body: Value) -> Value {
    let client = async_nats::connect(&nats.url).await.unwrap();
    let answer =
        client.request(format!("$JS.API.STREAM.{subject}.KV_tidings"), body.to_string().into()).await;
    let answer: Value = serde_json::from_slice(&answer.unwrap().payload).unwrap();
    assert_eq!(answer.get("error"), None);
    answer
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_key_that_nats_has_dropped_can_be_removed_everywhere_and_made_again() {
    let nats = Nats::start(&[]).await;
    let (one, other) =
        (Server::start(&["--nats", &nats.url]).await, Server::start(&["--nats", &nats.url]).await);
    one.put("removed", "1").await;
    one.put("rewritten", "1").await;
    until("the other replica", async || other.names().await.len() == 2).await;
    stream_request(&nats, "PURGE", json!({})).await;
    assert_eq!((one.delete("removed").await.status, one.put("rewritten", "2").await.status), (204, 204));
    until("the other replica", async || other.get("/resources/rewritten").await.text == "2").await;
    assert_eq!([one.names().await, other.names().await], [["rewritten"]; 2]);
    assert_eq!(other.put("removed", "2").await.status, 201);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_value_over_the_buckets_own_limit_gives_413() {
    let nats = Nats::start(&[]).await;
    let server = Server::start(&["--nats", &nats.url]).await;
    let mut config = stream_request(&nats, "INFO", json!({})).await["config"].take();
    config["max_msg_size"] = json!(1000);
    stream_request(&nats, "UPDATE", config).await;
    server.put("r", string_of(2000)).await.is_refusal(413, "max_value_size");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_nats_that_returns_without_jetstream_is_explained() {
    let mut nats = Nats::start(&[]).await;
    let server = Server::start(&["--nats", &nats.url]).await;
    nats.stop().await;
    nats.options.clear();
    nats.start_again().await;
    server.process.logs("check that JetStream is on").await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_nkey_signs_in_from_a_seed_or_a_credentials_file() {
    let (user, scratch) = (nkeys::KeyPair::new_user(), tempfile::TempDir::new().unwrap());
    let file = |name: &str, text: String| {
        fs::write(scratch.path().join(name), text).unwrap();
        scratch.path().join(name).to_str().unwrap().to_owned()
    };
    let config =
        file("nats.conf", format!("authorization {{ users = [{{ nkey: {} }}] }}", user.public_key()));
    let nats = Nats::start(&["-c", &config]).await;
    let seed = user.seed().unwrap();
    let block = |kind: &str, text: &str| {
        format!("-----BEGIN {kind}-----\r\n{text}\r\n------END {kind}------\r\n\r\n")
    };
    let creds = block("NATS USER JWT", "a.b.c") + &block("USER NKEY SEED", &seed);
    let server =
        Server::start(&["--nats", &nats.url, "--nats-creds", &file("seed", format!("\u{feff}{seed}\r\n"))])
            .await;
    assert_eq!(server.put("r", "1").await.status, 201);
    // This NATS trusts no operator, so a credentials file gets as far as being turned down by it.
    for (text, naming) in [(creds, "authorization violation"), ("junk".into(), "--nats-creds")] {
        let mut command = process::tidings(&[
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--nats",
            &nats.url,
            "--nats-creds",
            &file("creds", text),
        ]);
        command.current_dir(&server.root);
        crate::support::cli::assert_fails(command, naming).await;
    }
}
