//! `tidings run` and `tidings wait`, and results that know when they are stale.

mod oracle;
mod runs;
mod staleness;
mod telling;

use std::process::{Command, Stdio};

use crate::support::{
    process::{has_ended, tidings},
    *,
};

/// A command's script goes on from this line once the test has called `release`.
const HOLD: &str = "echo held; until rm ../out/go 2>/dev/null; do sleep 0.02; done";

fn running(server: &Server, options: &[&str], script: &str) -> Command {
    let mut command = tidings(&["run", "t", "--url", &server.url("")]);
    command.args(options).args(["--", "sh", "-c", script]).current_dir(&server.root).stdin(Stdio::null());
    command
}

fn run(server: &Server, options: &[&str], script: &str) -> Option<i32> {
    running(server, options, script).output().unwrap().status.code()
}

async fn held(server: &Server, options: &[&str], script: &str) -> Process {
    let mut process = Process::spawn(&mut running(server, options, script));
    assert_eq!(process.line().await, "held");
    process
}

fn release(server: &Server) {
    server.sh("touch $OUT/go");
}

async fn result(server: &Endpoint) -> Value {
    server.get("/resources/t").await.json()
}

/// The state, and the changed files if it is stale.
async fn standing(server: &Endpoint) -> String {
    let result = result(server).await;
    let state = result["state"].as_str().unwrap();
    if result["stale"] == true { format!("{state}, stale by {}", result["changed"]) } else { state.into() }
}

fn wait(server: &Server, options: &[&str]) -> (i32, String) {
    let output = tidings(&["wait", "t", "--url", &server.url("")]).args(options).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
}
