//! The other file watchers.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::Stdio,
    time::Instant,
};

use serde::Deserialize;
use tempfile::TempDir;

use crate::{
    common::{Samples, millis},
    support::{Process, Value, json, process::command, until},
};

const PEERS_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");
pub const EXCLUDED: &str = "node_modules";

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Watchman,
    Node(&'static str),
}

pub const CHOKIDAR: Peer = Peer::Node("chokidar");
pub const PEERS: [Peer; 3] = [Peer::Watchman, Peer::Node("@parcel/watcher"), CHOKIDAR];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Measured {
    pub arm_ms: f64,
    /// For each of the files to write, from the write to its event.
    pub delays_ms: Vec<f64>,
}

impl Measured {
    pub fn median_delay(&self) -> f64 {
        Samples::from_iter(self.delays_ms.clone()).median()
    }
}

impl Peer {
    pub fn name(self) -> &'static str {
        if let Self::Node(package) = self { package } else { "watchman" }
    }

    /// `None` if it is not installed.
    pub fn version(self) -> Option<String> {
        let Self::Node(package) = self else {
            return Some(
                String::from_utf8(command("watchman").arg("-v").output().ok()?.stdout).ok()?.trim().into(),
            );
        };
        let manifest = fs::read(format!("{PEERS_FOLDER}/node_modules/{package}/package.json")).ok()?;
        Some(serde_json::from_slice::<Value>(&manifest).ok()?["version"].as_str()?.into())
    }

    /// Arms a watch on `root`, and then writes to its files `0` up to `writes`.
    pub async fn measure(self, root: &Path, writes: usize) -> Measured {
        let Self::Node(package) = self else { return watchman(root, writes).await };
        let mut node = command("node");
        node.arg(format!("{PEERS_FOLDER}/watch.mjs"))
            .arg(package)
            .arg(root)
            .args([EXCLUDED, &writes.to_string()]);
        serde_json::from_slice(&node.stderr(Stdio::inherit()).output().unwrap().stdout).unwrap()
    }
}

async fn watchman(root: &Path, writes: usize) -> Measured {
    let state = TempDir::new().unwrap();
    let file = |name| state.path().join(name).display().to_string();
    fs::write(root.join(".watchmanconfig"), json!({"ignore_dirs": [EXCLUDED], "settle": 0}).to_string())
        .unwrap();
    let mut server = command("watchman");
    server
        .args(["--foreground", "--no-save-state"])
        .args(["sockname", "logfile", "pidfile", "statefile"].map(|name| format!("--{name}={}", file(name))));
    let _server = Process::spawn(&mut server);
    until("watchman", async || UnixStream::connect(file("sockname")).is_ok()).await;
    let mut socket = BufReader::new(UnixStream::connect(file("sockname")).unwrap());
    let mut exchange = |request: Option<Value>, awaited: &str| {
        request.inspect(|request| socket.get_ref().write_all(format!("{request}\n").as_bytes()).unwrap());
        (&mut socket)
            .lines()
            .map(Result::unwrap)
            .inspect(|line| assert!(!line.contains("\"error\""), "{line}"))
            .find(|line| line.contains(awaited));
    };
    let started = Instant::now();
    exchange(Some(json!(["watch", root])), "\"watch\"");
    // A query is answered only once the first crawl is over.
    exchange(Some(json!(["query", root, {"expression": ["name", "none"], "fields": ["name"]}])), "\"files\"");
    let arm_ms = millis(started.elapsed());
    exchange(
        Some(json!(["subscribe", root, "s", {"fields": ["name"], "empty_on_fresh_instance": true}])),
        "\"subscribe\"",
    );
    let delay = |number: usize| {
        std::thread::sleep(crate::watching::PAUSE);
        let started = Instant::now();
        fs::write(root.join(number.to_string()), "x").unwrap();
        exchange(None, &format!("\"{number}\""));
        millis(started.elapsed())
    };
    Measured { arm_ms, delays_ms: (0..writes).map(delay).collect() }
}
