//! One suite for every store, and what is particular to the data folder.

use std::{collections::BTreeMap, fs, path::Path};

use crate::support::{cli::assert_fails, nats::Nats, *};

const DATA: [&str; 2] = ["--data", "out/data"];

async fn contents(endpoint: &Endpoint) -> Vec<(Value, String)> {
    let mut contents = Vec::new();
    for resource in endpoint.get("/resources").await.json()["resources"].as_array().unwrap() {
        let name = percent_encoding::utf8_percent_encode(
            resource["name"].as_str().unwrap(),
            percent_encoding::NON_ALPHANUMERIC,
        );
        contents.push((resource.clone(), endpoint.get(&format!("/resources/{name}")).await.text));
    }
    contents
}

async fn fill(endpoint: &Endpoint) {
    let statuses = [
        endpoint.put("first", "0").await,
        endpoint
            .put("z%3A%2F%2F%20*.%3E%C3%A9?description=Odd", r#"{"z": 12345678901234567890123, "a": null}"#)
            .await,
        endpoint.put("removed", "0").await,
        endpoint.put("a?description=Old", "0").await,
        endpoint.put("a?description=New", "1").await,
        endpoint.post("a", "2\n3").await,
        endpoint.delete("removed").await,
        endpoint.delete("removed").await,
        endpoint.delete("first").await,
        endpoint.put("first", "null").await,
    ];
    assert_eq!(statuses.map(|answer| answer.status), [201, 201, 201, 201, 204, 204, 204, 404, 204, 201]);
}

fn filled() -> Vec<(Value, String)> {
    let rows = [
        ("z:// *.>é", "Odd", r#"{"z":12345678901234567890123,"a":null}"#),
        ("a", "New", "3"),
        ("first", "", "null"),
    ];
    rows.map(|(name, description, value)| {
        (json!({"name": name, "description": description, "subscribable": true}), value.into())
    })
    .into()
}

async fn suite(options: &[&str]) {
    let mut server = Server::start(options).await;
    fill(&server).await;
    assert_eq!(contents(&server).await, filled());
    if !options.is_empty() {
        server.restart(options).await;
        assert_eq!(contents(&server).await, filled());
    }
    let mut agent = server.follower("a").await;
    server.post("a", (0..3000).map(|number| format!("{number}\n")).collect::<String>()).await;
    for number in 0..3000 {
        assert_eq!(agent.update().await, number);
    }
    let racing = futures_util::future::join_all((0..20).map(|_| server.put("raced", "0"))).await;
    assert_eq!(racing.iter().filter(|answer| answer.status == 201).count(), 1);
    assert_eq!(server.names().await.last().unwrap(), "raced");
    agent.notification("resources/list_changed").await;
    agent.assert_quiet().await;
    if !options.is_empty() {
        survives_kills(server, options).await;
    }
}

/// Each writer has a name of its own, and remembers what was acknowledged and what was in flight.
async fn survives_kills(mut server: Server, options: &[&str]) {
    let before = contents(&server).await;
    for round in 0..5 {
        let (endpoint, acknowledged) = (server.endpoint.clone(), Counter::default());
        let write = async |writer: usize| {
            let (route, mut stored) = (format!("/resources/{round}-{writer}"), None);
            for number in 0.. {
                let next = (number % 5 != 4).then(|| number.to_string());
                let method = if next.is_some() { reqwest::Method::PUT } else { reqwest::Method::DELETE };
                let query = if next.is_some() { "?description=d" } else { "" };
                match endpoint
                    .request(method, &format!("{route}{query}"))
                    .body(number.to_string())
                    .send()
                    .await
                {
                    Ok(response) => assert!(response.status().is_success()),
                    Err(_) => return (route, [stored, next]),
                }
                stored = next;
                acknowledged.add();
            }
            unreachable!()
        };
        let killing = async {
            until("writes", async || acknowledged.get() > 20 + 7 * round).await;
            server.process.signal(rustix::process::Signal::KILL);
        };
        let (writers, ()) = tokio::join!(futures_util::future::join_all((0..4).map(write)), killing);
        server.restart(options).await;
        for (route, allowed) in writers {
            let answer = server.get(&route).await;
            assert!(
                allowed.contains(&(answer.status == 200).then_some(answer.text.clone())),
                "{answer:?} is not in {allowed:?}"
            );
        }
        assert_eq!(contents(&server).await[..before.len()], before);
    }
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

/// The folders were written by releases 0.1 and 0.3, with `fill`. They are never to be written again.
#[tokio::test]
async fn a_data_folder_of_an_earlier_format_opens_whole_and_gets_revisions() {
    for folder in ["format-1", "format-2"] {
        let mut server = Server::start_with(&DATA, |scratch| {
            sh(scratch, &format!("cp -r '{}/tests/data/{folder}' out/data", env!("CARGO_MANIFEST_DIR")));
            process::command(process::BINARY)
        })
        .await;
        server.news(json!({})).await;
        assert_eq!(contents(&server).await, filled());
        let revision = server.revision("a").await;
        assert!(revision > 0 && revision != server.revision("first").await);
        server.restart(&DATA).await;
        assert_eq!(contents(&server).await, filled());
        assert_eq!(server.put(&format!("a?ifRevision={revision}"), "4").await.status, 204);
        assert!(server.revision("a").await > revision.max(server.revision("first").await));
    }
}

async fn assert_refused_untouched(server: &Server, naming: &str) {
    let files = || -> BTreeMap<_, _> { mirror::on_disk(&server.outside) };
    let (before, mut command) = (files(), process::tidings(&["serve", "root", "--listen", "127.0.0.1:0"]));
    command.args(DATA).current_dir(server.root.parent().unwrap());
    assert_fails(command, naming).await;
    assert!(files() == before, "the files were touched");
}

fn set_format(file: &Path, format: u64) {
    let database = redb::Database::open(file).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(redb::TableDefinition::<&str, u64>::new("meta"))
        .unwrap()
        .insert("format", format)
        .unwrap();
    transaction.commit().unwrap();
}

#[tokio::test]
async fn a_held_damaged_or_newer_data_folder_is_refused_and_left_untouched() {
    for signal in [rustix::process::Signal::TERM, rustix::process::Signal::KILL] {
        let mut server = Server::start(&DATA).await;
        server.put("r", "\"a value to find\"").await;
        assert_refused_untouched(&server, "in use").await;
        server.process.signal(signal);
        server.process.exit().await;
        let file = server.outside.join("data/tidings.redb");
        let (sound, mut flipped) = (fs::read(&file).unwrap(), fs::read(&file).unwrap());
        memchr::memmem::find_iter(&sound, "value to find").for_each(|at| flipped[at] ^= 1);
        for damaged in [&flipped[..], &sound[..sound.len() / 2], &sound[..100], &[7; 5000], &[]] {
            fs::write(&file, damaged).unwrap();
            assert_refused_untouched(&server, "damaged").await;
        }
        fs::write(&file, &sound).unwrap();
        set_format(&file, 4);
        assert_refused_untouched(&server, "newer format 4").await;
    }
}

#[tokio::test]
async fn a_data_folder_with_damaged_terms_is_refused_before_it_is_migrated() {
    let mut server = Server::start(&DATA).await;
    server.process.signal(rustix::process::Signal::TERM);
    server.process.exit().await;
    let file = server.outside.join("data/tidings.redb");
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/format-2/tidings.redb"), &file).unwrap();
    let database = redb::Database::open(&file).unwrap();
    let transaction = database.begin_write().unwrap();
    let terms = redb::TableDefinition::<&str, &[u8]>::new("terms");
    transaction.open_table(terms).unwrap().insert("a", &b"not JSON"[..]).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert_refused_untouched(&server, "damaged").await;
}

#[tokio::test]
async fn a_failed_write_is_neither_acknowledged_nor_pushed() {
    let mut server = Server::start_with(&DATA, |_| {
        let mut limited = process::command("sh");
        limited.args(["-c", r#"ulimit -f 6000; exec "$0" "$@""#, process::BINARY]);
        limited
    })
    .await;
    server.put("r", "1").await;
    let mut agent = server.follower("r").await;
    for name in ["r", "new"] {
        server.put(name, format!("\"{}\"", "x".repeat(7 * MIB))).await.is_refusal(500, "too large");
    }
    assert_eq!((agent.read("r").await, server.put("r", "2").await.status), (Ok(json!(1)), 204));
    assert_eq!(agent.update().await, 2);
    server.restart(&DATA).await;
    assert_eq!(server.names().await, ["r"]);
}

#[tokio::test]
async fn a_stored_resource_that_a_file_hides_is_not_lost() {
    let mut server = Server::start(&DATA).await;
    server.put("r", "1").await;
    server.restart(&["--data", "out/data", "--file", "r=missing"]).await;
    server.put("r", "2").await.is_refusal(409, "file");
    server.restart(&DATA).await;
    assert_eq!(server.get("/resources/r").await.text, "1");
}
