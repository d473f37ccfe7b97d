//! Resources, beside Bun, nats-server and the floor.

use std::time::{Duration, Instant};

use tidings::{App, Resource};
use tokio::task::JoinSet;

use crate::{
    RUNS,
    brokers::{Broker, DELIVERY_BYTES, Kind},
    common::{
        Samples, affordable, cpu_time, millis,
        wire::{Wire, request, value},
    },
    report::Report,
    support::{Server, json, soon},
};

const SERVERS: [Kind; 3] = [Kind::Tidings, Kind::Bun, Kind::Nats];
const WITH_FLOOR: [Kind; 4] = [Kind::Tidings, Kind::Bun, Kind::Nats, Kind::Floor];

/// Runs `measure` for each kind in turns, and reports the first against the fastest real peer.
async fn in_turns(
    report: &mut Report,
    kinds: &[Kind],
    (work, unit): (&str, &str),
    target: Option<f64>,
    measure: impl AsyncFn(Kind) -> f64,
) -> Samples {
    let mut samples = Vec::new();
    for kind in kinds {
        match kind.version() {
            Some(version) => samples.push((*kind, version, Samples::default())),
            None => report.absent(kind.name()),
        }
    }
    for _ in 0..RUNS {
        for (kind, _, samples) in &mut samples {
            samples.push(measure(*kind).await);
        }
    }
    for (kind, version, samples) in &samples {
        report.line(&format!("{} {version}", kind.name()), samples, unit);
    }
    let (_, _, ours) = samples.remove(0);
    samples.retain(|(kind, ..)| *kind != Kind::Floor);
    if let Some((kind, _, theirs)) = samples.iter().min_by(|a, b| a.2.median().total_cmp(&b.2.median())) {
        match target {
            Some(target) => report.ratio(work, unit, &ours, (kind.name(), theirs), target),
            None => report.bar(work, unit, &ours, (kind.name(), theirs)),
        }
    }
    ours
}

/// Has each subscriber take exactly `count` values. Each gives back when they came, if asked to.
pub fn receive(subscribers: Vec<Wire>, count: usize, timed: bool) -> JoinSet<(Wire, Vec<Instant>)> {
    let receive = async move |mut wire: Wire| {
        let (mut received, mut times) = (0, Vec::new());
        while received < count {
            received += wire.marks().await;
            if timed {
                times.resize(received, Instant::now());
            }
        }
        assert_eq!(received, count);
        (wire, times)
    };
    subscribers.into_iter().map(|wire| async move { receive(wire).await }).collect()
}

struct Burst {
    cpu_micros: f64,
    wall_micros: f64,
    bytes: f64,
    resident_mebibytes: f64,
}

type Figure = fn(&Burst) -> f64;

/// The figures are for one delivery, in the second burst that these connections take.
async fn one_burst(kind: Kind, threads: usize, subscribers: usize) -> Burst {
    const VALUES: usize = 1000;
    let mut broker = Broker::start(kind, threads).await;
    let (mut wires, mut burst) = (broker.subscribers(subscribers).await, None);
    for _ in 0..2 {
        let bytes = |wires: &[Wire]| wires.iter().map(|wire| wire.received_bytes).sum::<usize>();
        let (bytes_before, cpu_before, started) = (bytes(&wires), cpu_time(broker.process()), Instant::now());
        let receiving = receive(wires, VALUES, false);
        broker.publish(VALUES).await;
        wires =
            soon("every delivery", receiving.join_all()).await.into_iter().map(|(wire, _)| wire).collect();
        let deliveries = (VALUES * subscribers) as f64;
        burst = Some(Burst {
            cpu_micros: 1e3 * millis(cpu_time(broker.process()) - cpu_before) / deliveries,
            wall_micros: 1e3 * millis(started.elapsed()) / deliveries,
            bytes: (bytes(&wires) - bytes_before) as f64 / deliveries,
            resident_mebibytes: crate::common::mebibytes(broker.process(), "VmHWM"),
        });
    }
    burst.unwrap()
}

pub async fn burst(report: &mut Report) {
    let work = ("Server CPU a delivery, in a burst to 1,000 subscribers", "µs");
    in_turns(report, &WITH_FLOOR, work, Some(1.0 / 1.75), async |kind| {
        let Burst { bytes, cpu_micros, .. } = one_burst(kind, 1, 1000).await;
        assert!((bytes - DELIVERY_BYTES as f64).abs() < 1.0, "{} sent {bytes} bytes a delivery", kind.name());
        cpu_micros
    })
    .await;
}

/// The next value is published only once everyone has the last, so no two can share a write.
pub async fn single(report: &mut Report) {
    const WARM_UP: usize = 20;
    const VALUES: usize = 200;
    let work = ("Server CPU a delivery, one value at a time to 1,000 subscribers", "µs");
    in_turns(report, &WITH_FLOOR, work, Some(1.0), async |kind| {
        let mut broker = Broker::start(kind, 1).await;
        let (mut wires, mut before) = (broker.subscribers(1000).await, Duration::ZERO);
        for number in 0..WARM_UP + VALUES {
            if number == WARM_UP {
                before = cpu_time(broker.process());
            }
            let receiving = receive(wires, 1, false);
            broker.publish(1).await;
            let received = soon("every delivery", receiving.join_all()).await;
            wires = received.into_iter().map(|(wire, _)| wire).collect();
        }
        1e3 * millis(cpu_time(broker.process()) - before) / (VALUES * wires.len()) as f64
    })
    .await;
}

pub async fn paced(report: &mut Report) {
    const VALUES: usize = 50;
    let work = ("p99 delay at 20 values a second to 1,000 subscribers", "ms");
    in_turns(report, &SERVERS, work, Some(1.0), async |kind| {
        let mut broker = Broker::start(kind, 2).await;
        let receiving = receive(broker.subscribers(1000).await, VALUES, true);
        let (mut pace, mut sent) = (tokio::time::interval(Duration::from_millis(50)), Vec::new());
        for _ in 0..VALUES {
            pace.tick().await;
            sent.push(Instant::now());
            broker.publish(1).await;
        }
        let received = soon("every delivery", receiving.join_all()).await;
        let delays = received
            .iter()
            .flat_map(|(_, times)| times.iter().zip(&sent).map(|(came, went)| millis(*came - *went)));
        delays.collect::<Samples>().quantile(0.99)
    })
    .await;
}

pub async fn sessions(report: &mut Report) {
    let work = ("Memory of an idle session with one subscription", "KiB");
    let ours = in_turns(report, &SERVERS, work, None, async |kind| {
        let broker = Broker::start(kind, 2).await;
        let before = broker.process().kibibytes("VmRSS");
        let subscribers = broker.subscribers(affordable(4000)).await;
        (broker.process().kibibytes("VmRSS") - before) as f64 / subscribers.len() as f64
    })
    .await;
    report.at_most("KiB of an idle session", ours.median(), 4.0);
}

/// In microseconds.
pub async fn round_trip(wire: &mut Wire, request: &[u8]) -> f64 {
    let started = Instant::now();
    wire.send(request).await;
    // A push can come first.
    let is_result = |_, frame: &[u8]| {
        frame
            .starts_with(br#"{"jsonrpc":"2.0","id":"#)
            .then(|| memchr::memmem::find(frame, b"\"result\"").is_some())
    };
    loop {
        match wire.next(is_result).await {
            Some(is_result) => break assert!(is_result),
            None => continue,
        }
    }
    1e3 * millis(started.elapsed())
}

/// The median round trips of a ping and of a read of `r`, which take turns on one session.
async fn ping_and_read(address: &str) -> [f64; 2] {
    let requests = [request("ping", json!({})), request("resources/read", json!({"name": "r"}))];
    let (mut wire, mut times) = (Wire::agent(address).await, [Vec::new(), Vec::new()]);
    for turn in 0..10_000 {
        times[turn % 2].push(round_trip(&mut wire, &requests[turn % 2]).await);
    }
    times.map(|times| Samples::from_iter(times).median())
}

pub async fn read(report: &mut Report) {
    // The library's readers run here, as they would under `#[tokio::main]`.
    let application = tokio::runtime::Runtime::new().unwrap();
    let (mut published, mut from_reader) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let server = Server::start(&[]).await;
        server.put("r", value(200)).await;
        published.push(ping_and_read(&server.address).await);

        let mut app = App::new("bench", "Bench");
        app.resource(Resource::new("r", async || Ok("x".repeat(198)))).unwrap();
        let host = application.spawn(app.listen("127.0.0.1:0")).await.unwrap().unwrap();
        from_reader.push(ping_and_read(&host.local_addr().to_string()).await);
        host.shutdown().await;
    }
    application.shutdown_background();
    for (source, runs) in [("a published value", published), ("a library's reader", from_reader)] {
        let [pings, reads] = [0, 1].map(|request| Samples::from_iter(runs.iter().map(|run| run[request])));
        report.line(&format!("resources/read of {source}"), &reads, "µs");
        report.line("a ping to the same server", &pings, "µs");
        report.at_most(&format!("a read of {source}, in pings"), reads.median() / pings.median(), 1.5);
    }
}

pub async fn subscribers(report: &mut Report) {
    let shapes = [(1, 1000), (1, affordable(10_000)), (2, 1000)];
    let mut bursts = shapes.map(|_| Vec::new());
    for _ in 0..RUNS {
        for ((workers, subscribers), bursts) in shapes.iter().zip(&mut bursts) {
            bursts.push(one_burst(Kind::Tidings, *workers, *subscribers).await);
        }
    }
    let figures: [(_, Figure); 3] = [
        ("µs of CPU a delivery", |burst| burst.cpu_micros),
        ("µs of wall time a delivery", |burst| burst.wall_micros),
        ("MiB at the peak", |burst| burst.resident_mebibytes),
    ];
    for (unit, figure) in figures {
        for ((workers, subscribers), bursts) in shapes.iter().zip(&bursts) {
            report.line(
                &format!("{subscribers} subscribers, --workers {workers}"),
                &bursts.iter().map(figure).collect(),
                unit,
            );
        }
    }
    let growth = |figure: Figure| {
        let [small, large, _] =
            bursts.each_ref().map(|bursts| bursts.iter().map(figure).collect::<Samples>().median());
        large / small
    };
    let work = shapes[1].1 as f64 / 1000.0;
    report.at_most("growth of CPU time with the subscribers", work * growth(|burst| burst.cpu_micros), work);
    report.at_most("growth of memory with the subscribers", growth(|burst| burst.resident_mebibytes), work);
}
