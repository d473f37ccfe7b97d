//! Hostile loads on the release binary, on loopback. It fails if a bound does not hold.
//!
//! `cargo bench --bench soak [-- SCENARIO...]`

#[allow(dead_code, reason = "shared with the comparison")]
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports, reason = "shared with the tests")]
#[path = "../../tests/server/support/mod.rs"]
mod support;

mod neighbours;

use std::{
    fs,
    io::Write,
    time::{Duration, Instant},
};

use common::{
    Samples, affordable, is_selected, mebibytes, millis,
    wire::{Wire, frame, request, value},
};
use neighbours::{deep_paths, filters, large_tree, mcp, paging, push_after_reply, recovery, unsent};
use support::{Process, Server, Value, json, soon};

/// With this argument the program is the server of the shutdown scenario.
const AS_HOST: &str = "--as-host";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if std::env::args().any(|argument| argument == AS_HOST) {
        return host_with_cleanups().await;
    }
    macro_rules! scenarios {
        ($($scenario:ident),*) => {$(
            if is_selected(stringify!($scenario)) {
                println!("\n## {}", stringify!($scenario));
                $scenario().await;
            }
        )*};
    }
    scenarios!(stalled, flood, churn, crowd, shutdown);
    scenarios!(push_after_reply, filters, large_tree, deep_paths, paging, mcp, unsent, recovery);
}

async fn followers(address: &str, count: usize) -> Vec<Wire> {
    let mut wires = Vec::new();
    for _ in 0..count {
        let mut wire = Wire::agent(address).await;
        wire.subscribe("r").await;
        wires.push(wire);
    }
    wires
}

async fn with_resource(options: &[&str]) -> Server {
    let server = Server::start(options).await;
    server.put("r", "0").await;
    server
}

async fn stalled() {
    let server = with_resource(&["--stall-timeout", "10m"]).await;
    let wires = followers(&server.address, 20).await;
    assert_eq!(server.post("r", (value(1000) + "\n").repeat(200_000)).await.status, 204);
    for mut wire in wires {
        let mut accounted = 0;
        while accounted < 200_000 {
            let skipped = |_, update: &[u8]| {
                serde_json::from_slice::<Value>(update).unwrap()["params"]["skipped"].as_u64()
            };
            accounted += 1 + soon("the last value", wire.next(skipped)).await.unwrap_or(0);
        }
        assert_eq!(accounted, 200_000);
    }
    let peak = mebibytes(&server.process, "VmHWM");
    println!("20 stalled subscribers, 200,000 values of 1 KB: {peak:.1} MiB at the peak");
    assert!(peak < 100.0);
}

async fn flood() {
    let unanswered = frame(r#"{"jsonrpc":"2.0","method":"nothing"}"#);
    let subscribe = request("resources/subscribe", json!({"name": "r", "subscriptionId": "s"}));
    for (what, frame) in [
        ("notifications", unanswered),
        ("bad JSON", frame("{")),
        ("pings", request("ping", json!({}))),
        ("subscribes", subscribe),
    ] {
        let server = with_resource(&["--workers", "1"]).await;
        let mut other = Wire::agent(&server.address).await;
        let socket = Wire::agent(&server.address).await.stream.into_std().unwrap();
        socket
            .set_nonblocking(false)
            .and_then(|()| socket.set_write_timeout(Some(Duration::from_secs(1))))
            .unwrap();
        let flooding = std::thread::spawn(move || {
            let frames = frame.repeat(1000);
            let started = Instant::now();
            while started.elapsed() < Duration::from_secs(2) && (&socket).write_all(&frames).is_ok() {}
        });
        let mut delays = Samples::default();
        while !flooding.is_finished() {
            let started = Instant::now();
            other.call("ping", json!({})).await;
            delays.push(millis(started.elapsed()));
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        flooding.join().unwrap();
        let peak = mebibytes(&server.process, "VmHWM");
        println!(
            "2 s of {what}, no reply read: {peak:.1} MiB at the peak; another session's ping took {delays} ms"
        );
        assert!(peak < 60.0);
    }
}

async fn churn() {
    let server = with_resource(&[]).await;
    server.sh("mkdir -p a/b c");
    let mut after_each_thousand = Vec::new();
    for _ in 0..3 {
        for _ in 0..20 {
            for mut wire in followers(&server.address, 50).await {
                wire.watch(json!({"uri": server.uri(""), "recursive": true})).await;
                socket2::SockRef::from(&wire.stream).set_linger(Some(Duration::ZERO)).unwrap();
            }
        }
        for gauge in ["sessions", "subscriptions", "watches", "watched_directories"] {
            server.metric_reaches(gauge, 0).await;
        }
        let has_inotify = || {
            fs::read_dir(server.process.proc("fd"))
                .unwrap()
                .flat_map(|fd| fs::read_link(fd?.path()))
                .any(|to| to.ends_with("anon_inode:inotify"))
        };
        support::until("the inotify instance to close", async || !has_inotify()).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        after_each_thousand.push((
            fs::read_dir(server.process.proc("fd")).unwrap().count(),
            mebibytes(&server.process, "VmRSS"),
        ));
    }
    println!(
        "descriptors and MiB after each 1,000 cut connections, all gauges at 0: {after_each_thousand:.1?}"
    );
    let first = after_each_thousand[0];
    let last = after_each_thousand[2];
    assert!(last.0 <= first.0 && last.1 < first.1 + 2.0);
}

async fn crowd() {
    let server = with_resource(&["--stall-timeout", "10m"]).await;
    let mut wires = followers(&server.address, affordable(10_000)).await;
    for wire in &mut wires {
        wire.watch(json!({"uri": server.uri(""), "recursive": true})).await;
    }
    let started = Instant::now();
    server.put("r", "\"to everyone\"").await;
    for wire in &mut wires {
        soon("the publish", wire.until("to everyone")).await;
    }
    let published = started.elapsed();
    fs::create_dir(server.root.join("changed")).unwrap();
    for wire in &mut wires {
        soon("the change", wire.until("/changed\",\"type\":\"added")).await;
    }
    let changed = started.elapsed() - published;
    let peak = mebibytes(&server.process, "VmHWM");
    println!(
        "{} sessions, each with its own watch: a publish reached all in {published:.0?}, a file change in {changed:.0?}; {peak:.1} MiB",
        wires.len()
    );
}

async fn host_with_cleanups() {
    let mut app = support::app();
    let resource = support::constant("r", json!(0)).subscribe(|emitter| {
        (0..500).try_for_each(|_| emitter.emit(&"x".repeat(10_000)))?;
        Ok(|| println!("cleanup"))
    });
    app.resource(resource).unwrap();
    let (host, endpoint) = support::listen(app).await;
    println!("listening on {}", endpoint.url(""));
    host.run().await.unwrap();
}

async fn shutdown() {
    let mut host = Process::spawn(std::process::Command::new(std::env::current_exe().unwrap()).arg(AS_HOST));
    let wires = followers(&host.listening().await.address, 20).await;
    let started = Instant::now();
    host.signal(rustix::process::Signal::TERM);
    let status = host.exit().await;
    let took = started.elapsed();
    for mut wire in wires {
        assert_eq!(host.line().await, "cleanup");
        while !wire.next(|opcode, payload| opcode == 8 && payload.starts_with(&1001u16.to_be_bytes())).await {
        }
    }
    println!("SIGTERM with 20 stalled peers: each got 1001 and its cleanup; {status} after {took:.2?}");
    assert!(status.success() && took < Duration::from_secs(3));
}
