//! What one client's legal requests cost the server, and the other clients.

use std::{
    fs,
    path::Path,
    time::{Duration, Instant},
};

use crate::{
    common::{Samples, cpu_time, mebibytes, millis, wire::Wire},
    support::{MIB, Server, SocketSession, Value, http::Answer, json, soon, string_of},
};

fn make_files(folder: &Path, count: usize, a_folder: usize) {
    for number in 0..count {
        let parent = folder.join(format!("d{}", number / a_folder));
        if number % a_folder == 0 {
            fs::create_dir_all(&parent).unwrap();
        }
        fs::File::create(parent.join(format!("file{number}.log"))).unwrap();
    }
}

fn peak(server: &Server) -> f64 {
    mebibytes(&server.process, "VmHWM")
}

/// Another client, whose watch is on the folder `quiet`.
struct Bystander(Wire, std::path::PathBuf, usize);

impl Bystander {
    async fn of(server: &Server) -> Self {
        server.sh("mkdir -p quiet");
        let mut wire = Wire::agent(&server.address).await;
        wire.watch(json!({"uri": server.uri("quiet"), "recursive": true})).await;
        Self(wire, server.root.join("quiet"), 0)
    }

    /// The longest that a change took to reach it, over this long.
    async fn longest_wait(&mut self, window: Duration) -> f64 {
        let mut waits = Samples::default();
        let began = Instant::now();
        while began.elapsed() < window {
            self.2 += 1;
            let started = Instant::now();
            fs::create_dir(self.1.join(self.2.to_string())).unwrap();
            soon("the change", self.0.until(&format!("/{}\"", self.2))).await;
            waits.push(millis(started.elapsed()));
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        waits.quantile(1.0)
    }
}

async fn watch_with(agent: &mut SocketSession, server: &Server, excludes: Vec<String>) {
    let descriptor = json!({"uri": server.uri("busy"), "recursive": true, "excludes": {"items": excludes}});
    let channel = agent.create_watch(descriptor).await;
    agent.ok("subscribe", json!({"channel": channel})).await;
}

pub async fn push_after_reply() {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let mut wire = Wire::agent(&server.address).await;
    let mut delays = Samples::default();
    wire.subscribe("r").await;
    for _ in 0..200 {
        wire.call("ping", json!({})).await;
        let started = Instant::now();
        server.put("r", "1").await;
        wire.until("resources/updated").await;
        delays.push(millis(started.elapsed()));
    }
    println!("from a PUT to its push, just after a reply: {delays} ms");
    assert!(delays.median() < 1.0);
}

pub async fn filters() {
    type Excludes = fn(usize) -> Vec<String>;
    let cases: [(&str, usize, Excludes, usize, f64, f64); 4] = [
        (
            "1,000 globs in a watch",
            1,
            |_| (0..1000).map(|n| format!("**/*{n}*.log")).collect(),
            2000,
            200.0,
            400.0,
        ),
        (
            "16,384 wildcards in a watch",
            1,
            |_| (0..1024).map(|_| "**/*?*?*?*?*?*?*?[z]".into()).collect(),
            2000,
            200.0,
            400.0,
        ),
        ("1,000 watches that differ", 1000, |n| vec![format!("**/*.tmp{n}")], 20_000, 150.0, 500.0),
        ("500 equal watches, unread", 500, |_| Vec::new(), 20_000, 150.0, 500.0),
    ];
    for (what, watches, excludes, files, max_mebibytes, longest_ms) in cases {
        let server = Server::start(&["--workers", "1", "--stall-timeout", "10m"]).await;
        server.sh("mkdir busy");
        make_files(&server.outside.join("tree"), files, 100);
        let mut greedy = server.agent().await;
        let mut bystander = Bystander::of(&server).await;
        for number in 0..watches {
            watch_with(&mut greedy, &server, excludes(number)).await;
        }
        fs::rename(server.outside.join("tree"), server.root.join("busy/tree")).unwrap();
        let wait = bystander.longest_wait(Duration::from_secs(4)).await;
        let peak = peak(&server);
        println!(
            "{what}, {files} files move in: {peak:.1} MiB; another's change waited at most {wait:.0} ms"
        );
        assert!(peak < max_mebibytes && wait < longest_ms);
        assert_eq!(server.metric("sessions").await, 2);
    }
}

pub async fn large_tree() {
    let mut server = Server::start(&[]).await;
    make_files(&server.root.join("busy"), 200_000, 100);
    let mut agent = server.agent().await;
    let mut bystander = Bystander::of(&server).await;
    let started = Instant::now();
    let arming = async { (watch_with(&mut agent, &server, Vec::new()).await, millis(started.elapsed())).1 };
    let (armed, wait) = tokio::join!(arming, bystander.longest_wait(Duration::from_secs(1)));
    println!("arming 200,000 files took {armed:.0} ms; another's change waited at most {wait:.0} ms");
    assert!(wait < armed / 3.0);

    server.restart(&["--poll", "200ms"]).await;
    let cursor = server.cursor().await;
    let mut calls = Samples::default();
    for _ in 0..5 {
        let started = Instant::now();
        server.page_since(&cursor).await;
        calls.push(millis(started.elapsed()));
    }
    println!("/changes on them with --poll 200ms: {calls} ms");
    assert!(calls.quantile(1.0) < 6.0 * armed);
}

pub async fn deep_paths() {
    let server = Server::start(&[]).await;
    let mut agent = server.agent().await;
    let mut costs = Vec::new();
    server.sh(&format!("mkdir -p {}", "d/".repeat(3000)));
    for depth in [300, 3000] {
        let before = cpu_time(&server.process);
        for _ in 0..20 {
            agent.ok("resourceResolve", json!({"uri": server.uri(&"d/".repeat(depth))})).await;
        }
        costs.push(millis(cpu_time(&server.process) - before));
    }
    println!("resolving a path ten times as deep takes {:.1} times the CPU", costs[1] / costs[0]);
    assert!(costs[1] < 20.0 * costs[0]);
    agent.create_watch(json!({"uri": server.uri(""), "recursive": true})).await;
    let started = Instant::now();
    let mut bystander = Bystander::of(&server).await;
    let subscribed = millis(started.elapsed());
    let wait = bystander.longest_wait(Duration::from_secs(3)).await;
    println!(
        "beside a watch 3,000 folders deep, a subscribe took {subscribed:.0} ms, and a change at most {wait:.0} ms"
    );
    assert!(subscribed.max(wait) < 400.0);
    server.sh("rm -r d");
}

pub async fn paging() {
    let mut costs = Vec::new();
    for count in [10_000, 100_000] {
        let server = Server::start(&[]).await;
        make_files(&server.root.join("d"), count, 1000);
        let mut cursor = server.cursor().await;
        server.sh("mv d $OUT");
        server.cursor().await;
        let before = cpu_time(&server.process);
        loop {
            let page = server.page_since(&cursor).await;
            cursor = page["cursor"].as_str().unwrap().into();
            if page["more"] == false {
                break;
            }
        }
        costs.push(millis(cpu_time(&server.process) - before));
    }
    println!("paging through ten times the deletes takes {:.1} times the CPU", costs[1] / costs[0]);
    assert!(costs[1] < 20.0 * costs[0]);
}

pub async fn mcp() {
    let server = Server::start(&[]).await;
    server.put("r", string_of(1_000_000)).await;
    let post = |message: Value| server.request(reqwest::Method::POST, "/mcp").json(&message);
    let client = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "soak", "version": "1"}});
    let opened = post(json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": client}))
        .send()
        .await
        .unwrap();
    let send =
        |message| Answer::to(post(message).header("mcp-session-id", &opened.headers()["mcp-session-id"]));
    send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
    let read = |id: usize, padding: usize| {
        let params =
            json!({"name": "read_resource", "arguments": {"name": "r", "padding": vec![0; padding]}});
        send(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}))
    };
    for id in 0..300 {
        assert!(read(id, 0).await.text.len() > 1_000_000);
    }
    let after_reads = peak(&server);
    assert!(read(300, 2_000_000).await.text.len() > 1_000_000);
    println!("300 MCP reads of 1 MB: {after_reads:.1} MiB; then a request of 4 MB: {:.1} MiB", peak(&server));
    assert!(after_reads < 60.0 && peak(&server) < 150.0);
}

pub async fn unsent() {
    let server = Server::start(&[]).await;
    fs::write(server.root.join("f"), "x".repeat(4 * MIB)).unwrap();
    let mut agents = Vec::new();
    for _ in 0..40 {
        let mut agent = server.agent().await;
        for _ in 0..8 {
            agent.ask("resourceRead", json!({"uri": server.uri("f")})).await;
        }
        agents.push(agent);
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    println!("40 sessions that each ask for 32 MiB, and read nothing: {:.1} MiB", peak(&server));
    assert!(peak(&server) < 256.0 + 200.0);
}

pub async fn recovery() {
    let mut server = Server::start(&["--data", "data"]).await;
    for name in 0..80 {
        server.put(&name.to_string(), string_of(MIB)).await;
    }
    server.restart(&["--data", "data"]).await;
    println!("a start after kill -9, with 80 MiB of values: {:.1} MiB at the peak", peak(&server));
    assert!(server.names().await.len() == 80 && peak(&server) < 240.0);
}
