//! Other users of the same machine. Only root can act as one.

use std::{
    io::{Read, Write},
    net::{TcpStream, ToSocketAddrs},
    os::unix::{fs::MetadataExt, process::CommandExt},
};

use rustix::{process::Signal, thread::Uid};

use crate::support::*;

const NOBODY: u32 = 65534;

/// A socket belongs to the user of the thread that makes it.
fn connect_as(uid: u32, address: impl ToSocketAddrs + Send) -> TcpStream {
    let connect = || {
        rustix::thread::set_thread_uid(Uid::from_raw(uid)).expect("the test runs as root");
        TcpStream::connect(address).unwrap()
    };
    std::thread::scope(|scope| scope.spawn(connect).join().unwrap())
}

fn send(stream: &mut TcpStream, request: &str, headers: &str) {
    write!(stream, "{request} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: 1\r\n\r\n1").unwrap();
}

fn ask_as(uid: u32, server: &Server, request: &str, headers: &str) -> String {
    let mut stream = connect_as(uid, &server.address);
    send(&mut stream, request, headers);
    let mut answer = [0; 4096];
    let mut length = stream.read(&mut answer).unwrap();
    while answer.starts_with(b"HTTP/1.1 403") && !answer[..length].ends_with(b"}") {
        length += stream.read(&mut answer[length..]).unwrap();
    }
    String::from_utf8_lossy(&answer[..length]).into()
}

#[tokio::test]
#[ignore = "needs root"]
async fn without_a_token_only_the_servers_user_and_root_are_served() {
    let server = Server::start_unprivileged("echo KEY=1 >root/.env").await;
    let file = format!("GET {}", server.file(".env"));
    for uid in [0, NOBODY] {
        assert!(ask_as(uid, &server, &file, "").starts_with("HTTP/1.1 200"), "user {uid}");
    }
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    for (request, headers) in [
        (&*file, ""),
        (&*file, "Authorization: Bearer made-up\r\n"),
        ("GET /", upgrade),
        ("GET /apps", upgrade),
        ("GET /status", ""),
        ("GET /metrics", ""),
        ("PUT /resources/r", ""),
        ("POST /mcp", ""),
        ("POST /ui/tickets", ""),
    ] {
        let answer = ask_as(1234, &server, request, headers);
        assert!(
            answer.starts_with("HTTP/1.1 403") && answer.contains("user 1234") && answer.contains("--token"),
            "{request}: {answer}"
        );
    }
    for probe in ["GET /healthz", "GET /readyz"] {
        assert!(ask_as(1234, &server, probe, "").starts_with("HTTP/1.1 200"));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_valid_token_passes_for_any_user() {
    for option in ["--token", "--publish-token"] {
        let server = Server::start(&[option, "right"]).await;
        assert!(ask_as(NOBODY, &server, "GET /resources?tkn=right", "").starts_with("HTTP/1.1 200"));
        assert!(ask_as(NOBODY, &server, "GET /resources?tkn=wrong", "").starts_with("HTTP/1.1 40"));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_user_who_closes_before_the_server_looks_does_not_pass_for_root() {
    let server = Server::start(&["--log-level", "debug"]).await;
    server.process.signal(Signal::STOP);
    send(&mut connect_as(NOBODY, &server.address), "PUT /resources/r", "");
    server.process.signal(Signal::CONT);
    server.process.logs("status=403").await;
}

/// The volume and the users are those of docker/kubernetes.yaml.
#[tokio::test]
#[ignore = "needs root"]
async fn with_a_umask_a_workload_of_another_user_shares_the_workspace() {
    let server = Server::start_with(&["--writable", "--umask", "002"], |scratch| {
        sh(
            scratch,
            &format!("chmod 755 .; chgrp 65532 root; chmod 2775 root; cp '{}' tidings", process::BINARY),
        );
        let mut sidecar = process::command(scratch.join("tidings"));
        sidecar.uid(65532).gid(65532);
        sidecar
    })
    .await;
    let workload = |script: &str| {
        let mut shell = process::command("sh");
        shell.args(["-ec", &format!("umask 002; {script}")]).current_dir(&server.root).uid(1000).gid(65532);
        assert!(shell.status().unwrap().success(), "{script}");
    };
    let mut agent = server.agent().await;
    let mut append = async |path: &str| {
        let write =
            json!({"uri": server.uri(path), "data": "agent\n", "encoding": "utf-8", "mode": "append"});
        agent.ok("resourceWrite", write).await;
    };
    let put = server
        .request(reqwest::Method::PUT, &server.file("theirs/log"))
        .body("agent\n")
        .send()
        .await
        .unwrap();
    assert_eq!(put.status(), 201);
    workload("echo workload >>theirs/log; touch theirs/new; mkdir ours; echo workload >ours/log");
    append("ours/log").await;
    workload("echo workload >>ours/log");
    assert_eq!(std::fs::read_to_string(server.root.join("ours/log")).unwrap(), "workload\nagent\nworkload\n");
    assert_eq!(server.root.join("theirs/log").metadata().unwrap().uid(), 65532);
}
