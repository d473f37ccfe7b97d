//! The clients, each beside a bare loop that parses what its WebSocket library gives it.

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

/// The program prints a line for the present value, and one for each round that it has taken in.
async fn updates_per_second(program: &str, script: &str, how: &str) -> f64 {
    let server = Server::start(&[]).await;
    server.put("r", "0").await;
    let mut follower = command(program);
    let mut follower = Process::spawn(follower.arg(format!("{CLIENTS}/{script}")).args([
        how,
        &server.address,
        &VALUES.to_string(),
    ]));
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
    for (language, program, script) in [
        ("Python", "python3", "python/bench/follow.py"),
        ("TypeScript", "node", "typescript/bench/follow.js"),
    ] {
        // With no arguments a script only imports what it needs.
        if !command(program).arg(format!("{CLIENTS}/{script}")).output().is_ok_and(|run| run.status.success())
        {
            report.absent(&format!("the {language} client"));
            continue;
        }
        let [mut client, mut bare] = <[Samples; 2]>::default();
        for _ in 0..RUNS {
            client.push(updates_per_second(program, script, "client").await);
            bare.push(updates_per_second(program, script, "bare").await);
        }
        report.line(&format!("{language}, the client"), &client, "updates a second");
        report.line(&format!("{language}, a bare loop"), &bare, "updates a second");
    }
}
