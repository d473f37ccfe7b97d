//! A large file over HTTP, beside nginx.

use std::{
    fs,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    RUNS,
    common::{Samples, mebibytes, millis},
    report::Report,
    support::{process::command, *},
};

async fn ask(address: &str, route: &str, connection: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream
        .write_all(
            format!("GET {route} HTTP/1.1\r\nhost: localhost\r\nconnection: {connection}\r\n\r\n").as_bytes(),
        )
        .await
        .unwrap();
    stream
}

/// The time to the end of the answer, which must be at least `bytes` long.
async fn time_get(address: &str, route: &str, bytes: usize) -> f64 {
    let mut buffer = vec![0; MIB];
    let mut received = 0;
    let started = Instant::now();
    let mut stream = ask(address, route, "close").await;
    while let count @ 1.. = stream.read(&mut buffer).await.unwrap() {
        received += count;
    }
    assert!(received >= bytes, "{received} bytes");
    millis(started.elapsed())
}

pub async fn download(report: &mut Report) {
    if !fs::exists("/usr/sbin/nginx").unwrap() {
        return report.absent("nginx");
    }
    let server = Server::start(&[]).await;
    server.sh("head -c 1G /dev/urandom >big; sync");
    let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let root = server.root.display();
    let out = server.outside.display();
    let temporary = String::from_iter(
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {out};")),
    );
    // As Debian sets it up, with sendfile.
    let http = format!(
        "sendfile on; tcp_nopush on; access_log off; {temporary} server {{ listen {peer}; root {root}; }}"
    );
    fs::write(
        server.outside.join("conf"),
        format!("daemon off; master_process off; pid {out}/pid; events {{}} http {{ {http} }}"),
    )
    .unwrap();
    let _nginx = Process::spawn(
        command("/usr/sbin/nginx").args(["-e", "stderr", "-c"]).arg(server.outside.join("conf")),
    );
    until("nginx to listen", async || TcpStream::connect(&peer).await.is_ok()).await;
    let before = mebibytes(&server.process, "VmRSS");
    let [mut ours, mut theirs] = <[Samples; 2]>::default();
    for _ in 0..RUNS {
        ours.push(time_get(&server.address, &server.file("big"), 1024 * MIB).await);
        theirs.push(time_get(&peer, "/big", 1024 * MIB).await);
    }
    let _stalled = ask(&server.address, &server.file("big"), "close").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    report.line("Tidings", &ours, "ms");
    report.line("nginx", &theirs, "ms");
    report.bar("Downloading 1 GiB", "ms", &ours, ("nginx", &theirs));
    report.figure(
        "MiB more at the peak, with a reader that stalls too",
        mebibytes(&server.process, "VmHWM") - before,
    );
}
