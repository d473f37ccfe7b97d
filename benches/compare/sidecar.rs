//! Files over HTTP, event streams and scoped tokens.

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    RUNS,
    common::{
        Samples, cpu_time, mebibytes, millis,
        wire::{Wire, value},
    },
    fanout::receive,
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
    let (mut buffer, mut received, started) = (vec![0; MIB], 0, Instant::now());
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
    let (root, out) = (server.root.display(), server.outside.display());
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
    let (before, [mut ours, mut theirs]) = (mebibytes(&server.process, "VmRSS"), <[Samples; 2]>::default());
    for _ in 0..RUNS {
        ours.push(time_get(&server.address, &server.file("big"), 1024 * MIB).await);
        theirs.push(time_get(&peer, "/big", 1024 * MIB).await);
    }
    let _stalled = ask(&server.address, &server.file("big"), "close").await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    report.line("Tidings", &ours, "ms");
    report.line("nginx", &theirs, "ms");
    report.ratio("Downloading 1 GiB", "ms", &ours, ("nginx", &theirs), 1.5);
    report.at_most(
        "MiB more at the peak, with a reader that stalls too",
        mebibytes(&server.process, "VmHWM") - before,
        30.0,
    );
}

pub async fn listing(report: &mut Report) {
    let (server, [mut ours, mut theirs]) = (Server::start(&[]).await, <[Samples; 2]>::default());
    server.sh("for d in $(seq 1000); do mkdir $d; (cd $d; touch $(seq 99)); done; sync");
    let route = server.file("?recursive=true");
    println!(
        "the first listing, which also starts the journal: {:.0} ms",
        time_get(&server.address, &route, 0).await
    );
    assert_eq!(server.get(&route).await.text.lines().count(), 100_000);
    for _ in 0..RUNS {
        ours.push(time_get(&server.address, &route, 5_000_000).await);
        let started = Instant::now();
        assert!(
            command("find")
                .arg(&server.root)
                .args(["-printf", "%p %y %s %T@\n"])
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
        theirs.push(millis(started.elapsed()));
    }
    report.line("Tidings", &ours, "ms");
    report.line("find, with a stat of each", &theirs, "ms");
    report.at_most("listing 100,000 entries, as a share of find's", ours.median() / theirs.median(), 2.0);
}

async fn subscribers(address: impl Fn(usize) -> String) -> Vec<Wire> {
    let mut wires = Vec::new();
    for number in 0..1000 {
        wires.push(Wire::agent(&address(number)).await);
        wires[number].call("resources/subscribe", json!({"name": "r", "subscriptionId": "s"})).await;
    }
    wires
}

pub async fn streams(report: &mut Report) {
    let [mut streams, mut sessions] = <[Samples; 2]>::default();
    for _ in 0..RUNS {
        let server = Server::start(&[]).await;
        server.put("r", "0").await;
        server.cursor().await;
        let (resident, mut open) = (|| server.process.kibibytes("VmRSS") as f64 / 1000.0, Vec::new());
        let empty = resident();
        let _wires = subscribers(|_| server.address.clone()).await;
        let with_sessions = resident();
        for _ in 0..1000 {
            open.push(ask(&server.address, "/events", "keep-alive").await);
            open.last_mut().unwrap().read_u8().await.unwrap();
        }
        server.metric_reaches("waiting_calls", 1000).await;
        sessions.push(with_sessions - empty);
        streams.push(resident() - with_sessions);
    }
    report.line("an event stream, of 1,000", &streams, "KiB");
    report.line("a WebSocket session, of 1,000", &sessions, "KiB");
    report.at_most(
        "an event stream's memory, as a share of a session's",
        streams.median() / sessions.median(),
        3.0,
    );
}

pub async fn scoped(report: &mut Report) {
    let mut samples = <[Samples; 2]>::default();
    for run in 0..2 * RUNS {
        let server =
            Server::start_signed(&["--token", "agent", "--publish-token", "publisher", "--workers", "1"])
                .await;
        let publisher = server.with_token("publisher");
        publisher.put("r", "0").await;
        let token = |number: usize| {
            if run % 2 == 0 { "agent".into() } else { token(&number.to_string(), |token| token.follow("r*")) }
        };
        let (mut wires, mut cpu) = (
            subscribers(|number| format!("{}/?tkn={}", server.address, token(number))).await,
            Duration::ZERO,
        );
        for _ in 0..2 {
            let (before, receiving) = (cpu_time(&server.process), receive(wires, 1000, false));
            publisher.post("r", (value(200) + "\n").repeat(1000)).await;
            wires = soon("every delivery", receiving.join_all())
                .await
                .into_iter()
                .map(|(wire, _)| wire)
                .collect();
            cpu = cpu_time(&server.process) - before;
        }
        samples[run % 2].push(cpu.as_secs_f64());
    }
    report.line("a delivery, with the agents' token", &samples[0], "µs");
    report.line("a delivery, with scoped tokens", &samples[1], "µs");
    report.at_most(
        "a burst with scoped tokens, as a share of one without",
        samples[1].median() / samples[0].median(),
        1.1,
    );
}
