//! Publishing to each store.

use std::{
    io::Write,
    time::{Duration, Instant},
};

use crate::{
    RUNS,
    common::{
        Samples, millis,
        wire::{Wire, value},
    },
    report::Report,
    support::{
        Server,
        nats::{self, Nats},
        soon,
    },
};

fn rate(count: usize, since: Instant) -> f64 {
    count as f64 / since.elapsed().as_secs_f64()
}

/// A subscriber counts what is published.
async fn measure(report: &Report, store: &str, options: &[&str]) {
    const SINGLE: usize = 300;
    const STREAMED: usize = 25_000;
    let server = Server::start(options).await;
    let mut single = Samples::default();
    let mut streamed = Samples::default();
    server.put("r", "0").await;
    let mut wire = Wire::agent(&server.address).await;
    wire.subscribe("r").await;
    for _ in 0..RUNS {
        let started = Instant::now();
        for _ in 0..SINGLE {
            assert_eq!(server.put("r", value(200)).await.status, 204);
        }
        single.push(rate(SINGLE, started));
        let body = (value(200) + "\n").repeat(STREAMED);
        let started = Instant::now();
        assert_eq!(server.post("r", body).await.status, 204);
        streamed.push(rate(STREAMED, started));
        for _ in 0..SINGLE + STREAMED {
            assert_eq!(soon("every delivery", wire.marks()).await, 1);
        }
    }
    report.line(&format!("{store}, one PUT after another"), &single, "a second");
    report.line(&format!("{store}, streamed by POST"), &streamed, "a second");
}

fn fsync_rate() -> f64 {
    let mut file = tempfile::tempfile().unwrap();
    let started = Instant::now();
    for _ in 0..300 {
        file.write_all(value(200).as_bytes()).and_then(|()| file.sync_data()).unwrap();
    }
    rate(300, started)
}

pub async fn stores(report: &mut Report) {
    measure(report, "memory", &[]).await;
    measure(report, "--data", &["--data", "out/data"]).await;
    let fsyncs: Samples = (0..RUNS).map(|_| fsync_rate()).collect();
    report.line("a plain file, one fsync a value", &fsyncs, "a second");
    if nats::program().is_none() {
        return report.absent("nats-server");
    }
    let nats = Nats::start(&[]).await;
    let options = ["--nats", &nats.url];
    measure(report, "--nats", &options).await;
    let one = Server::start(&options).await;
    let other = Server::start(&options).await;
    let mut wire = Wire::agent(&other.address).await;
    let mut delays = Samples::default();
    wire.subscribe("r").await;
    for _ in 0..500 {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let started = Instant::now();
        let delivery = async { (soon("a delivery", wire.marks()).await, started.elapsed()).1 };
        delays.push(millis(tokio::join!(one.put("r", value(200)), delivery).1));
    }
    report.line("from a PUT to a subscriber of another replica", &delays, "ms");
}
