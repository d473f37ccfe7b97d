//! Running the `tidings` command against a server.

use std::process::Output;

use super::{Server, process::tidings, soon};

pub async fn run(mut command: std::process::Command) -> Output {
    command.stdin(std::process::Stdio::null());
    soon("a command", tokio::process::Command::from(command).kill_on_drop(true).output()).await.unwrap()
}

pub fn client(server: &Server, arguments: &[&str]) -> std::process::Command {
    let mut command = tidings(arguments);
    command.env("TIDINGS_URL", server.url(""));
    command
}

pub async fn stdout(server: &Server, arguments: &[&str]) -> String {
    let output = run(client(server, arguments)).await;
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub async fn assert_fails(command: std::process::Command, naming: &str) -> String {
    let output = run(command).await;
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{stderr}");
    assert!(
        stderr.lines().count() == 1 && stderr.contains(naming),
        "{stderr} should be one line, naming {naming}"
    );
    stderr
}
