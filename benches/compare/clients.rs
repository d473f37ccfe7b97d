//! The clients: following beside a bare loop that parses what its WebSocket library gives it, and competing updates.

use std::{io::Write, process::Command};

use crate::{
    RUNS,
    common::{Samples, wire::value},
    report::Report,
    support::{Process, Server, process::command},
};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients");
/// They are fewer than a session may be behind, so none is skipped.
const VALUES: usize = 25_000;
const ROUNDS: usize = 4;
const UPDATERS: usize = 20;
const UPDATES_EACH: usize = 50;

struct Script {
    language: &'static str,
    program: &'static str,
    path: String,
}

impl Script {
    fn command(&self) -> Command {
        let mut command = command(self.program);
        command.arg(&self.path);
        command
    }
}

/// The script of this name for each client that is installed.
fn scripts(name: &str, report: &Report) -> Vec<Script> {
    let mut installed = Vec::new();
    for script in [
        Script { language: "Python", program: "python3", path: format!("{CLIENTS}/python/bench/{name}.py") },
        Script {
            language: "TypeScript",
            program: "node",
            path: format!("{CLIENTS}/typescript/bench/{name}.js"),
        },
    ] {
        // With no arguments a script only imports what it needs.
        if script.command().output().is_ok_and(|run| run.status.success()) {
            installed.push(script);
        } else {
            report.absent(&format!("the {} client", script.language));
        }
    }
    installed
}

/// The program prints a line for the present value, and one for each round that it has taken in.
async fn updates_per_second(script: &Script, how: &str) -> f64 {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let mut follower = Process::spawn(script.command().args([how, &server.address, &VALUES.to_string()]));
    follower.line().await;
    let body = (value(200) + "\n").repeat(VALUES);
    let started = std::time::Instant::now();
    for _ in 0..ROUNDS {
        server.post("r", body.clone()).await;
        follower.line().await;
    }
    (ROUNDS * VALUES) as f64 / started.elapsed().as_secs_f64()
}

pub async fn clients(report: &mut Report) {
    for script in scripts("follow", report) {
        let language = script.language;
        let [mut client, mut bare] = <[Samples; 2]>::default();
        for _ in 0..RUNS {
            client.push(updates_per_second(&script, "client").await);
            bare.push(updates_per_second(&script, "bare").await);
        }
        report.line(&format!("{language}, the client"), &client, "updates a second");
        report.line(&format!("{language}, a bare loop"), &bare, "updates a second");
    }
}

/// Gives the milliseconds of each update of each client.
async fn compete_for_a_counter(script: &Script) -> Vec<Vec<f64>> {
    let server = Server::start(&[]).await;
    let mut updaters = Vec::new();
    for _ in 0..UPDATERS {
        let mut updater = Process::spawn(script.command().args([&server.address, &UPDATES_EACH.to_string()]));
        updater.line().await;
        updaters.push(updater);
    }
    for updater in &updaters {
        writeln!(updater.child.stdin.as_ref().unwrap()).unwrap();
    }
    let mut times = Vec::new();
    for updater in &mut updaters {
        times.push(updater.line().await.split(' ').map(|time| time.parse().unwrap()).collect());
    }
    assert_eq!(server.get("/resources/n").await.text, (UPDATERS * UPDATES_EACH).to_string());
    times
}

pub async fn counter(report: &mut Report) {
    for script in scripts("update", report) {
        let language = script.language;
        let [mut median, mut ratio, mut longest] = <[Samples; 3]>::default();
        for _ in 0..RUNS {
            let times = compete_for_a_counter(&script).await;
            let totals: Samples = times.iter().map(|own| own.iter().sum()).collect();
            median.push(totals.median());
            ratio.push(totals.quantile(1.0) / totals.median());
            longest.push(times.into_iter().flatten().fold(0.0, f64::max));
        }
        report.line(&format!("{language}, the median client"), &median, "ms");
        report.line(&format!("{language}, the slowest client"), &ratio, "times the median");
        report.line(&format!("{language}, the slowest single update"), &longest, "ms");
    }
}
