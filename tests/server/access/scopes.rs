//! What a scoped token can and cannot learn or change.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use reqwest::Method;
use tidings::ScopedToken;

use crate::support::{cli::assert_fails, http::Answer, mcp::McpSession, news::files_of, *};

#[tokio::test]
async fn nothing_outside_a_grant_is_shown_to_exist() {
    let server = Server::start_signed(&[]).await;
    server.sh("mkdir -p a/in b; echo 1 | tee b/there >a/in/f; ln -s ../../b a/in/out; ln -s ../in/f a/in/round; ln -s ../a/in b/back; ln -s b link");
    let scoped = server
        .with_token(&token("a", |token| token.read(server.root.join("a/in")).read(server.root.join("link"))));
    let mut agent = scoped.unopened().await;
    assert_eq!(agent.initialize("id").await["defaultDirectory"], server.uri("a/in"));
    for path in [
        "",
        "a",
        "b/there",
        "b/missing",
        "a/in/out/there",
        "a/in/out/missing",
        "b/back/f",
        "b/../a/in/f",
        "none/../a/in/f",
        "a/in/%2e%2e/%2e%2e/b",
        "link/there",
    ] {
        assert_refused(
            agent.call("resourceResolve", json!({"uri": server.uri(path)})).await,
            -32009,
            "outside",
        );
    }
    assert_eq!(scoped.get(&server.file("a/in/round")).await.text, "1\n");
    assert_eq!(scoped.get(&server.file("a/in/missing")).await.status, 404);
}

#[tokio::test]
async fn news_stops_at_the_grant_and_what_has_an_id_belongs_to_its_subject() {
    let server = Server::start_signed(&["--token", "agent", "--reconnect-grace", "1m"]).await;
    server.sh(
        "mkdir -p a b .git/objects; echo 'ref: refs/heads/one' >.git/HEAD; echo 1 >a/leaves; echo 2 >b/comes",
    );
    let reading =
        |subject, path| server.with_token(&token(subject, |token| token.read(server.root.join(path))));
    let (own, same, other) = (reading("a", "a"), reading("a", "a"), reading("b", ""));
    for caller in [&own, &other] {
        assert_eq!(caller.news(json!({"reader": "r"})).await["fresh"], true);
    }
    server.sh("mv a/leaves b; mv b/comes a; echo 'ref: refs/heads/two' >.git/HEAD");
    let news = same.news(json!({"reader": "r"})).await;
    assert_eq!(
        (files_of(&news), &news["git"]),
        (vec!["added a/comes".into(), "deleted a/leaves".into()], &Value::Null)
    );
    assert_eq!(other.news(json!({"reader": "r"})).await["git"]["to"]["branch"], "two");
    own.ask_news(json!({"seen": ["b/leaves"]})).await.is_refusal(403, "outside");

    let (mut maker, mut session) = (own.agent_named("id").await, McpSession::open(&own, "*/*").await);
    let channel = json!({"channel": maker.create_watch(json!({"uri": server.uri("a")})).await});
    for (caller, is_owner) in [(other, false), (server.with_token("agent"), false), (same, true)] {
        assert_eq!(caller.agent().await.call("subscribe", channel.clone()).await.is_ok(), is_owner);
        session.endpoint = caller;
        let ping = session.request(Method::POST).json(&json!({"jsonrpc": "2.0", "id": 1, "method": "ping"}));
        assert_eq!(Answer::to(ping).await.status, if is_owner { 200 } else { 404 });
    }
}

#[tokio::test]
async fn at_its_expiry_a_tokens_sessions_streams_and_waits_end() {
    let server = Server::start_signed(&[]).await;
    let brief = server
        .with_token(&ScopedToken::new("a", Duration::from_secs(4)).read(&server.root).sign(KEY).unwrap());
    let mut agent = brief.agent().await;
    let (code, events, wait) =
        tokio::join!(agent.close_code(), brief.get("/events"), brief.ask_news(json!({"waitMs": 50_000})));
    assert_eq!((code, events.status), (1008, 200));
    wait.is_refusal(401, "expired");
    brief.get("/resources").await.is_refusal(401, "expired");
}

#[tokio::test]
async fn the_command_mints_with_any_of_the_servers_keys() {
    let keys = tempfile::tempdir().unwrap();
    sh(keys.path(), "seq 100 >old; echo short >short");
    let [old, short] =
        ["old", "short"].map(|name| format!("--signing-key-file={}/{name}", keys.path().display()));
    let server = Server::start_signed(&[&old]).await;
    let mint = |key| {
        process::tidings(&["token", key, "--sub", "a", "--ttl", "1h", "--publish", "a/*", "--follow", "a/x"])
    };
    let scoped = server.with_token(String::from_utf8(mint(&old).output().unwrap().stdout).unwrap().trim());
    assert_eq!(
        [
            scoped.put("a/x", "1").await.status,
            scoped.put("a/y", "1").await.status,
            scoped.put("b", "1").await.status
        ],
        [201, 201, 403]
    );
    assert_eq!(
        scoped.get("/resources/a/y").await.text,
        scoped.get("/resources/a/z").await.text.replace('z', "y")
    );
    assert_eq!((scoped.names().await, server.get("/resources").await.status), (vec!["a/x".into()], 401));
    assert_fails(mint(&short), "32 bytes").await;
    assert_fails(process::tidings(&["serve", keys.path().to_str().unwrap(), &old]), "signing key").await;
}

#[tokio::test]
async fn what_can_run_code_is_written_only_if_a_grant_names_it() {
    let server = Server::start_signed(&["--writable"]).await;
    server.sh("mkdir -p w/repo/.git w/.claude; ln -s repo/.git w/link");
    let scoped = server.with_token(&token("a", |token| {
        token
            .write(server.root.join("w"))
            .write(server.root.join("w/.claude"))
            .write(server.root.join("no/parent"))
    }));
    for (path, status) in [
        ("w/.git/hooks/x", 403),
        ("w/a/.Gemini/s", 403),
        ("w/link/config", 403),
        ("no/parent/f", 403),
        ("w/.claude/s", 201),
        ("w/.gitignore", 201),
    ] {
        assert_eq!(
            Answer::to(scoped.request(Method::PUT, &server.file(path))).await.status,
            status,
            "{path}"
        );
    }
    let mut agent = scoped.agent().await;
    for (method, source) in [
        ("resourceMove", "w/repo"),
        ("resourceCopy", "w/repo"),
        ("resourceDelete", "w/repo"),
        ("resourceDelete", "w"),
    ] {
        let params = json!({"uri": server.uri(source), "recursive": true, "source": server.uri(source), "destination": server.uri("w/other")});
        assert_refused(agent.call(method, params).await, -32009, "Permission denied");
    }
    server.sh("test -d w/repo/.git -a ! -e no -a ! -e w/other");
}

#[tokio::test]
async fn a_writer_that_races_with_links_and_renames_stays_in_its_grant() {
    for seed in 0..3 {
        let server = Server::start_signed(&["--writable"]).await;
        server.sh("mkdir -p own/a own/b other/a; echo SECRET | tee other/f other/a/f other/SECRET $OUT/f >/dev/null");
        let scoped = server.with_token(&token("a", |token| token.write(server.root.join("own"))));
        let outside =
            || [server.root.join("other"), server.outside.clone()].map(|folder| mirror::on_disk(&folder));
        let (before, is_over, own) =
            (outside(), std::sync::Arc::new(AtomicBool::new(false)), server.root.join("own"));
        let stop = is_over.clone();
        let racer = std::thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(seed);
            while !stop.load(Ordering::Relaxed) {
                let [one, other] =
                    [(); 2].map(|()| own.join(random.choice(["a", "b", "f", "spare"]).unwrap()));
                let _ = match random.u8(..5) {
                    0 => std::os::unix::fs::symlink(
                        random.choice(["../other", "../other/a", "../other/f", "../../out"]).unwrap(),
                        one,
                    ),
                    1 => fs::create_dir(one),
                    2 => fs::remove_file(one),
                    _ => rustix::fs::renameat_with(
                        rustix::fs::CWD,
                        one,
                        rustix::fs::CWD,
                        other,
                        rustix::fs::RenameFlags::EXCHANGE,
                    )
                    .map_err(Into::into),
                };
                std::thread::sleep(Duration::from_micros(50));
            }
        });
        let (mut random, mut agent, cursor, mut successes) =
            (fastrand::Rng::with_seed(seed), scoped.agent().await, scoped.cursor().await, 0);
        for _ in 0..400 {
            let [path, other] = [(); 2].map(|()| {
                format!("own/{}", random.choice(["a", "b", "f", "a/f", "b/f", "a/a", "a/a/f"]).unwrap())
            });
            let params = json!({"uri": server.uri(&path), "source": server.uri(&other), "destination": server.uri(&path), "data": "x", "encoding": "utf-8", "mode": "append", "recursive": true});
            let way = random
                .choice([
                    "resourceWrite",
                    "resourceCopy",
                    "resourceMove",
                    "resourceDelete",
                    "resourceMkdir",
                    "resourceRead",
                    "resourceList",
                    "PUT",
                    "GET",
                ])
                .unwrap();
            let answer = match way.starts_with("resource") {
                true => agent
                    .call(way, params)
                    .await
                    .inspect(|_| successes += 1)
                    .unwrap_or_else(|error| error)
                    .to_string(),
                false => Answer::to(scoped.request(way.parse().unwrap(), &server.file(&path))).await.text,
            };
            assert!(!answer.contains("SECRET"), "seed {seed}: {way} {path}: {answer}");
        }
        is_over.store(true, Ordering::Relaxed);
        racer.join().unwrap();
        assert!(outside() == before && successes > 20, "seed {seed}: {successes} successes");
        server.sh("test -z \"$(grep -rl SECRET own)\"; test $(ls | wc -l) = 2");
        // A link that was moved into `own/a` leads to `own/other`, which the token may write and see.
        let page = scoped.page_since(&cursor).await;
        let is_own = |change: &Value| change["uri"].as_str().unwrap().starts_with(&server.uri("own"));
        assert!(page["changes"].as_array().unwrap().iter().all(is_own), "seed {seed}: {page}");
    }
}
