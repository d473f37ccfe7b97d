//! File watches, beside the other watchers.

use std::{
    fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    RUNS,
    common::{
        Samples, cpu_time, mebibytes, millis,
        wire::{Wire, request},
    },
    fanout::round_trip,
    report::Report,
    support::{Endpoint, Process, Server, json, process, uri},
    watchers::{EXCLUDED, PARCEL, PEERS, Peer},
};

/// Between timed writes, so that each finds the watcher idle.
pub const PAUSE: Duration = Duration::from_millis(5);

/// Ten files a folder, a hundred folders a parent, and half of them under the excluded name.
fn tree(files: usize) -> TempDir {
    let root = TempDir::new().unwrap();
    for number in 0..files / 10 {
        let folder = root.path().join(format!(
            "{}/part{}/folder{}",
            ["src", EXCLUDED][number % 2],
            number / 200,
            number / 2 % 100
        ));
        fs::create_dir_all(&folder).unwrap();
        (0..10).for_each(|file| drop(fs::File::create(folder.join(format!("file{file}.rs"))).unwrap()));
    }
    rustix::fs::sync();
    root
}

struct Armed {
    server: Process,
    endpoint: Endpoint,
    wire: Wire,
    arm_ms: f64,
    resident_before: f64,
}

impl Armed {
    async fn on(root: &Path, options: &[&str]) -> Self {
        let mut server =
            Process::spawn(process::tidings(&["serve", "--listen", "127.0.0.1:0"]).args(options).arg(root));
        let endpoint = server.listening().await;
        let wire = Wire::agent(&endpoint.address).await;
        let mut armed =
            Self { resident_before: mebibytes(&server, "VmRSS"), server, endpoint, wire, arm_ms: 0.0 };
        armed.arm_ms = armed.watch(root, &[]).await;
        armed
    }

    async fn watch(&mut self, root: &Path, more_excludes: &[String]) -> f64 {
        let excludes = [&[format!("**/{EXCLUDED}")], more_excludes].concat();
        let started = Instant::now();
        self.wire
            .call(
                "createResourceWatch",
                json!({"uri": uri(root), "recursive": true, "excludes": {"items": excludes}}),
            )
            .await;
        millis(started.elapsed())
    }

    fn added_mebibytes(&self) -> f64 {
        mebibytes(&self.server, "VmHWM") - self.resident_before
    }
}

fn installed(report: &Report) -> Vec<(Peer, Samples)> {
    let is_installed = |peer: &Peer| {
        let version = peer.version().inspect(|version| println!("{} {version}", peer.name()));
        version.ok_or_else(|| report.absent(peer.name())).is_ok()
    };
    PEERS.into_iter().filter(is_installed).map(|peer| (peer, Samples::default())).collect()
}

pub async fn arming(report: &mut Report) {
    let (root, mut peers) = (tree(100_000), installed(report));
    let [mut ours, mut find, mut memory, mut memory_of_all, mut typical, mut slowest] =
        std::array::from_fn(|_| Samples::default());
    for _ in 0..RUNS {
        let mut list_all = process::command("find");
        list_all.arg(root.path()).args(["-name", EXCLUDED, "-prune", "-o", "-print"]).stdout(Stdio::null());
        let started = Instant::now();
        assert!(list_all.status().unwrap().success());
        find.push(millis(started.elapsed()));

        let mut armed = Armed::on(root.path(), &[]).await;
        ours.push(armed.arm_ms);
        memory.push(armed.added_mebibytes());
        assert_eq!(armed.server.kernel_watches().len(), 5052);
        let mut more = Samples::default();
        for number in 0..99 {
            // No two alike, which is the harder case.
            more.push(armed.watch(root.path(), &[format!("**/*.tmp{number}")]).await);
        }
        assert_eq!(armed.server.kernel_watches().len(), 5052);
        typical.push(more.median());
        slowest.push(more.quantile(1.0));
        memory_of_all.push(armed.added_mebibytes());
        drop(armed);
        for (peer, samples) in &mut peers {
            samples.push(peer.measure(root.path(), 0).await.arm_ms);
        }
    }
    report.line("Tidings", &ours, "ms");
    report.line("find, with no stat of a file", &find, "ms");
    peers.iter().for_each(|(peer, samples)| report.line(peer.name(), samples, "ms"));
    report.line("Tidings, memory added", &memory, "MiB");
    report.line("99 more watches, the median one", &typical, "ms");
    report.line("99 more watches, the slowest one", &slowest, "ms");
    report.line("all 100 watches, memory added", &memory_of_all, "MiB");
    if let Some((peer, samples)) = peers.iter().find(|(peer, _)| *peer == PARCEL) {
        report.ratio("Arming 50,000 files in 5,000 folders", "ms", &ours, (peer.name(), samples), 1.0 / 3.0);
    }
    report.at_most("arming, in finds", ours.median() / find.median(), 1.25);
    report.at_most(
        "the slowest further watch, as a share of the first",
        slowest.median() / ours.median(),
        0.05,
    );
    report.at_most("MiB for all 100 watches", memory_of_all.median(), 20.0);
}

pub async fn latency(report: &mut Report) {
    const WRITES: usize = 200;
    let (mut peers, [mut ours, mut pings, mut busy_pings]) =
        (installed(report), std::array::from_fn(|_| Samples::default()));
    let fill =
        |root: &Path| (0..WRITES).for_each(|number| fs::write(root.join(number.to_string()), "").unwrap());
    for _ in 0..RUNS {
        let server = Server::start(&[]).await;
        fill(&server.root);
        let (mut wire, ping) = (Wire::agent(&server.address).await, request("ping", json!({})));
        wire.watch(json!({"uri": server.uri(""), "recursive": true})).await;
        let [mut delays, mut trips, mut busy_trips] = std::array::from_fn(|_| Samples::default());
        for _ in 0..WRITES {
            std::thread::sleep(PAUSE);
            trips.push(round_trip(&mut wire, &ping).await / 1e3);
            busy_trips.push(round_trip(&mut wire, &ping).await / 1e3);
        }
        for number in 0..WRITES {
            let (file, reported) = (server.root.join(number.to_string()), format!("/{number}\""));
            // A push that follows a reply is the one that Nagle's algorithm would hold back.
            round_trip(&mut wire, &ping).await;
            std::thread::sleep(PAUSE);
            let started = Instant::now();
            fs::write(file, "x").unwrap();
            wire.until(&reported).await;
            delays.push(millis(started.elapsed()));
        }
        ours.push(delays.median());
        pings.push(trips.median());
        busy_pings.push(busy_trips.median());
        for (peer, samples) in &mut peers {
            let root = TempDir::new().unwrap();
            fill(root.path());
            // Parcel holds each event back for 50 ms.
            samples.push(
                peer.measure(root.path(), if *peer == PARCEL { 20 } else { WRITES }).await.median_delay(),
            );
        }
    }
    report.line("Tidings", &ours, "ms");
    report.line("a ping after the same pause", &pings, "ms");
    report.line("a ping right after another", &busy_pings, "ms");
    peers.iter().for_each(|(peer, samples)| report.line(peer.name(), samples, "ms"));
    if let Some((peer, samples)) = peers.iter().min_by(|a, b| a.1.median().total_cmp(&b.1.median())) {
        report.ratio("Median time from a write to the client", "ms", &ours, (peer.name(), samples), 1.0);
    }
    report.at_most("write to client, in pings after the same pause", ours.median() / pings.median(), 4.0);
    report.at_most("write to client, in pings right after another", ours.median() / busy_pings.median(), 4.0);
}

pub async fn files(report: &mut Report) {
    let (trees, mut figures) =
        ([100_000, 1_000_000].map(|files| (files, tree(files))), <[[Samples; 2]; 2]>::default());
    for _ in 0..RUNS {
        for ((_, root), [times, memory]) in trees.iter().zip(&mut figures) {
            let armed = Armed::on(root.path(), &[]).await;
            assert_eq!(
                armed.endpoint.metric("polled_directories").await,
                0,
                "raise fs.inotify.max_user_watches"
            );
            times.push(armed.arm_ms);
            memory.push(armed.added_mebibytes());
        }
    }
    for (index, (what, unit)) in [("time", "ms"), ("memory", "MiB")].into_iter().enumerate() {
        trees
            .iter()
            .zip(&figures)
            .for_each(|((files, _), figures)| report.line(&format!("{files} files"), &figures[index], unit));
        report.at_most(
            &format!("growth of {what} with the files"),
            figures[1][index].median() / figures[0][index].median(),
            10.0,
        );
    }
}

pub async fn idle(report: &mut Report) {
    const WINDOW: Duration = Duration::from_secs(8);
    let root = tree(100_000);
    for (poll, target) in [("auto", 0.1), ("10ms", 10.0)] {
        let armed = Armed::on(root.path(), &["--poll", poll]).await;
        // The stamps or the first poll follow the arming at once, and are not idleness.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let before = cpu_time(&armed.server);
        tokio::time::sleep(WINDOW).await;
        let percent = 100.0 * millis(cpu_time(&armed.server) - before) / millis(WINDOW);
        report.at_most(&format!("percent of a core, idle with --poll {poll}"), percent, target);
    }
}

pub async fn journal(report: &mut Report) {
    let server = Server::start(&[]).await;
    fs::create_dir(server.root.join("0")).unwrap();
    (0..9_999).for_each(|number| fs::write(server.root.join(format!("0/file{number}.rs")), "").unwrap());
    let (mut cursor, mut changes, mut resident) =
        (server.get("/changes").await.json()["cursor"].take(), 0, Vec::new());
    for step in 1..=100 {
        fs::rename(server.root.join((step - 1).to_string()), server.root.join(step.to_string())).unwrap();
        let mut page =
            server.get(&format!("/changes?limit=100000&since={}", cursor.as_str().unwrap())).await.json();
        changes += page["changes"].as_array().unwrap().len();
        cursor = page["cursor"].take();
        if step % 20 == 0 {
            resident.push(mebibytes(&server.process, "VmRSS"));
            println!("{changes:>8} changes: {:.1} MiB resident", resident[resident.len() - 1]);
        }
    }
    assert_eq!(changes, 2_000_000);
    report.at_most("growth of memory from 400,000 changes to 2,000,000", resident[4] / resident[0], 1.1);
}
