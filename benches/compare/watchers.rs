//! The other file watchers.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use serde::Deserialize;
use tempfile::TempDir;

use crate::{
    common::{PEERS_FOLDER, Samples, millis},
    support::{Process, Value, json, process::command, until},
};

/// Between timed writes, so that each finds the watcher idle.
pub const PAUSE: Duration = Duration::from_millis(5);
pub const EXCLUDED: &str = "node_modules";

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Watchman,
    Watchfiles,
    Node(&'static str),
}

pub const PARCEL: Peer = Peer::Node("@parcel/watcher");
pub const PEERS: [Peer; 4] = [Peer::Watchman, PARCEL, Peer::Node("chokidar"), Peer::Watchfiles];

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
        match self {
            Self::Watchman => "watchman",
            Self::Watchfiles => "watchfiles",
            Self::Node(package) => package,
        }
    }

    /// `None` if it is not installed.
    pub fn version(self) -> Option<String> {
        let printed = |program, arguments: &[&str]| {
            let output = command(program).args(arguments).output().ok().filter(|run| run.status.success())?;
            Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
        };
        let package = match self {
            Self::Watchman => return printed("watchman", &["-v"]),
            Self::Watchfiles => {
                return printed("python3", &["-c", "import watchfiles as w; print(w.VERSION)"]);
            }
            Self::Node(package) => package,
        };
        let manifest = fs::read(format!("{PEERS_FOLDER}/node_modules/{package}/package.json")).ok()?;
        Some(serde_json::from_slice::<Value>(&manifest).ok()?["version"].as_str()?.into())
    }

    /// Arms a watch on `root`, and then writes to its files `0` up to `writes`.
    pub async fn measure(self, root: &Path, writes: usize) -> Measured {
        let mut script = command(if self == Self::Watchfiles { "python3" } else { "node" });
        match self {
            Self::Watchman => return watchman(root, writes).await,
            Self::Watchfiles => script.arg(format!("{PEERS_FOLDER}/watch.py")).arg(root),
            Self::Node(package) => {
                script.arg(format!("{PEERS_FOLDER}/watch.mjs")).arg(package).arg(root).arg(EXCLUDED)
            }
        };
        let printed = script.arg(writes.to_string()).stderr(Stdio::inherit()).output().unwrap().stdout;
        serde_json::from_slice(&printed).unwrap()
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
        std::thread::sleep(PAUSE);
        let started = Instant::now();
        fs::write(root.join(number.to_string()), "x").unwrap();
        exchange(None, &format!("\"{number}\""));
        millis(started.elapsed())
    };
    Measured { arm_ms, delays_ms: (0..writes).map(delay).collect() }
}
