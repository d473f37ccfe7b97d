//! File watches, beside the other watchers.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    RUNS,
    common::{
        Samples, baseline, cpu_time, mebibytes, millis,
        wire::{Wire, request},
    },
    fanout::round_trip,
    report::Report,
    support::{Process, Server, json, process, uri},
    watchers::{EXCLUDED, PARCEL, PAUSE, PEERS, Peer},
};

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
        for file in 0..10 {
            fs::File::create(folder.join(format!("file{file}.rs"))).unwrap();
        }
    }
    rustix::fs::sync();
    root
}

struct Armed {
    server: Process,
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
        let mut armed = Self { resident_before: mebibytes(&server, "VmRSS"), server, wire, arm_ms: 0.0 };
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
    let root = tree(100_000);
    let mut peers = installed(report);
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
    for (peer, samples) in &peers {
        report.line(peer.name(), samples, "ms");
    }
    report.line("Tidings, memory added", &memory, "MiB");
    report.line("99 more watches, the median one", &typical, "ms");
    report.line("99 more watches, the slowest one", &slowest, "ms");
    report.line("all 100 watches, memory added", &memory_of_all, "MiB");
    if let Some((peer, samples)) = peers.iter().find(|(peer, _)| *peer == PARCEL) {
        report.bar("Arming 50,000 files in 5,000 folders", "ms", &ours, (peer.name(), samples));
    }
}

const WRITES: usize = 200;

fn fill(root: &Path) {
    for number in 0..WRITES {
        fs::write(root.join(number.to_string()), "").unwrap();
    }
}

/// The median time from a write to the client, for a subscription with these delivery options.
async fn median_delay_ms(delivery: serde_json::Value) -> f64 {
    let server = Server::start(&[]).await;
    fill(&server.root);
    let mut wire = Wire::agent(&server.address).await;
    let ping = request("ping", json!({}));
    wire.watch_with_delivery(json!({"uri": server.uri(""), "recursive": true}), delivery).await;
    let mut delays = Samples::default();
    for number in 0..WRITES {
        let file = server.root.join(number.to_string());
        let reported = format!("/{number}\"");
        // A push that follows a reply is the one that Nagle's algorithm would hold back.
        round_trip(&mut wire, &ping).await;
        std::thread::sleep(PAUSE);
        let started = Instant::now();
        fs::write(file, "x").unwrap();
        wire.until(&reported).await;
        delays.push(millis(started.elapsed()));
    }
    delays.median()
}

pub async fn latency(report: &mut Report) {
    let mut peers = installed(report);
    let mut ours = Samples::default();
    let mut by_default = Samples::default();
    for _ in 0..RUNS {
        ours.push(median_delay_ms(json!({"maxLatencyMs": 0})).await);
        by_default.push(median_delay_ms(json!({})).await);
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
    report.line("Tidings, with default batching", &by_default, "ms");
    for (peer, samples) in &peers {
        report.line(peer.name(), samples, "ms");
    }
    if let Some((peer, samples)) = peers.iter().min_by(|a, b| a.1.median().total_cmp(&b.1.median())) {
        report.bar("Median time from a write to the client", "ms", &ours, (peer.name(), samples));
    }
}

/// The server's CPU time for a folder of 20,000 files that moves into a watch with these excludes.
async fn filtering_ms(program: &Path, outside: &Path, excludes: &[String]) -> f64 {
    let root = TempDir::new().unwrap();
    let mut serve = process::command(program);
    let mut server = Process::spawn(serve.args(["serve", "--listen", "127.0.0.1:0"]).arg(root.path()));
    let mut wire = Wire::agent(&server.listening().await.address).await;
    wire.watch(json!({"uri": uri(root.path()), "recursive": true, "excludes": {"items": excludes}})).await;
    let before = cpu_time(&server);
    fs::rename(outside, root.path().join("moved")).unwrap();
    let mut arrived = 0;
    while arrived < 20_000 {
        arrived += wire.next(|_, batch| memchr::memmem::find_iter(batch, b".rs\"").count()).await;
    }
    let spent = millis(cpu_time(&server) - before);
    fs::rename(root.path().join("moved"), outside).unwrap();
    spent
}

/// What 100 patterns add to the cost of 20,000 changes. None of them matches, so each path meets them all.
pub async fn filtering(report: &mut Report) {
    let files = tree(20_000);
    let patterns = Vec::from_iter((0..100).map(|number| match number % 5 {
        0 => format!("**/*.tmp{number}"),
        1 => format!("**/cache{number}"),
        2 => format!("**/build{number}/**"),
        3 => format!("**/*.{{log{number},bak{number}}}"),
        _ => format!("**/test{number}_*.py"),
    }));
    let mut programs = vec![("Tidings", PathBuf::from(process::BINARY))];
    programs.extend(baseline().map(|program| ("the baseline", program)));
    let mut figures = vec![[Samples::default(), Samples::default()]; programs.len()];
    for _ in 0..RUNS {
        for ((_, program), [plain, filtered]) in programs.iter().zip(&mut figures) {
            plain.push(filtering_ms(program, files.path(), &[]).await);
            filtered.push(filtering_ms(program, files.path(), &patterns).await);
        }
    }
    for ((name, _), [plain, filtered]) in programs.iter().zip(&figures) {
        report.line(&format!("{name}, no pattern"), plain, "ms of CPU");
        report.line(&format!("{name}, 100 patterns"), filtered, "ms of CPU");
    }
    let added = Vec::from_iter(figures.iter().map(|[plain, filtered]| filtered.median() - plain.median()));
    if let [ours, theirs] = added[..] {
        report.figure("what the patterns add, as a share of the baseline's", ours / theirs);
    }
}

pub async fn idle(report: &mut Report) {
    const WINDOW: Duration = Duration::from_secs(8);
    let root = tree(100_000);
    for poll in ["auto", "10ms"] {
        let armed = Armed::on(root.path(), &["--poll", poll]).await;
        // The stamps or the first poll follow the arming at once, and are not idleness.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let before = cpu_time(&armed.server);
        tokio::time::sleep(WINDOW).await;
        let percent = 100.0 * millis(cpu_time(&armed.server) - before) / millis(WINDOW);
        report.figure(&format!("percent of a core, idle with --poll {poll}"), percent);
    }
}
