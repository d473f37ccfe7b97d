//! Resources, beside Bun, nats-server and the floor.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::{
    RUNS,
    brokers::{Broker, Kind},
    common::{DELIVERY_BYTES, Samples, affordable, cpu_time, millis, wire::Wire},
    report::Report,
    support::soon,
};

const SERVERS: [Kind; 3] = [Kind::Tidings, Kind::Bun, Kind::Nats];
const WITH_FLOOR: [Kind; 5] = [Kind::Tidings, Kind::Baseline, Kind::Bun, Kind::Nats, Kind::Floor];

/// Runs `measure` for each kind in turns, and reports the first against the fastest real peer.
async fn in_turns(
    report: &mut Report,
    kinds: &[Kind],
    (work, unit): (&str, &str),
    measure: impl AsyncFn(Kind) -> f64,
) {
    let mut samples = Vec::new();
    for kind in kinds {
        match kind.version() {
            Some(version) => samples.push((*kind, version, Samples::default())),
            None if *kind == Kind::Baseline => {}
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
    samples.retain(|(kind, ..)| ![Kind::Floor, Kind::Baseline].contains(kind));
    if let Some((kind, _, theirs)) = samples.iter().min_by(|a, b| a.2.median().total_cmp(&b.2.median())) {
        report.bar(work, unit, &ours, (kind.name(), theirs));
    }
}

/// Has each subscriber take exactly `count` values. Each gives back when they came, if asked to.
pub fn receive(subscribers: Vec<Wire>, count: usize, timed: bool) -> JoinSet<(Wire, Vec<Instant>)> {
    let receive = async move |mut wire: Wire| {
        let mut received = 0;
        let mut times = Vec::new();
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

/// The server's CPU time for one delivery, in the second burst that these connections take.
async fn one_burst(kind: Kind) -> f64 {
    const VALUES: usize = 1000;
    let mut broker = Broker::start(kind, 1).await;
    let mut wires = broker.subscribers(1000).await;
    let deliveries = (VALUES * wires.len()) as f64;
    let bytes = |wires: &[Wire]| wires.iter().map(|wire| wire.received_bytes).sum::<usize>();
    let mut micros = 0.0;
    for _ in 0..2 {
        let bytes_before = bytes(&wires);
        let cpu_before = cpu_time(broker.process());
        let receiving = receive(wires, VALUES, false);
        broker.publish(VALUES).await;
        wires =
            soon("every delivery", receiving.join_all()).await.into_iter().map(|(wire, _)| wire).collect();
        micros = 1e3 * millis(cpu_time(broker.process()) - cpu_before) / deliveries;
        let each = (bytes(&wires) - bytes_before) as f64 / deliveries;
        assert!((each - DELIVERY_BYTES as f64).abs() < 1.0, "{} sent {each} bytes a delivery", kind.name());
    }
    micros
}

pub async fn burst(report: &mut Report) {
    let work = ("Server CPU a delivery, in a burst to 1,000 subscribers", "µs");
    in_turns(report, &WITH_FLOOR, work, one_burst).await;
}

/// The next value is published only once everyone has the last, so no two can share a write.
pub async fn single(report: &mut Report) {
    const WARM_UP: usize = 20;
    const VALUES: usize = 200;
    let work = ("Server CPU a delivery, one value at a time to 1,000 subscribers", "µs");
    in_turns(report, &WITH_FLOOR, work, async |kind| {
        let mut broker = Broker::start(kind, 1).await;
        let mut wires = broker.subscribers(1000).await;
        let mut before = Duration::ZERO;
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
    in_turns(report, &SERVERS, work, async |kind| {
        let mut broker = Broker::start(kind, 2).await;
        let receiving = receive(broker.subscribers(1000).await, VALUES, true);
        let mut pace = tokio::time::interval(Duration::from_millis(50));
        let mut sent = Vec::new();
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
    in_turns(report, &SERVERS, work, async |kind| {
        let broker = Broker::start(kind, 2).await;
        let before = broker.process().kibibytes("VmRSS");
        let subscribers = broker.subscribers(affordable(4000)).await;
        (broker.process().kibibytes("VmRSS") - before) as f64 / subscribers.len() as f64
    })
    .await;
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
