//! Compare-and-set and current reads through a replica, beside NATS's own key-value store, and writes on one socket.

use std::time::{Duration, Instant};

use async_nats::jetstream::{self, kv};
use futures_util::StreamExt;
use tokio::task::JoinSet;

use crate::{
    RUNS,
    common::{
        Samples, baseline, millis,
        wire::{Wire, frame, request, value},
    },
    fanout::round_trip,
    report::Report,
    support::{
        Server, json,
        nats::{self, Nats, bucket_config},
        process::{BINARY, command},
    },
};

const CLIENTS: usize = 32;
const RUN_TIME: Duration = Duration::from_secs(2);
const VALUE_BYTES: usize = 200;

fn publish_request(name: &str, condition: &str) -> Vec<u8> {
    let params = format!(r#"{{"name":"{name}",{condition}"value":{}}}"#, value(VALUE_BYTES));
    frame(&format!(r#"{{"jsonrpc":"2.0","id":1,"method":"resources/publish","params":{params}}}"#))
}

/// It panics on a refusal.
async fn next_revision(wire: &mut Wire) -> u64 {
    #[derive(serde::Deserialize)]
    struct Reply {
        result: Published,
    }
    #[derive(serde::Deserialize)]
    struct Published {
        revision: u64,
    }
    wire.next(|_, payload| serde_json::from_slice::<Reply>(payload).unwrap().result.revision).await
}

async fn own_bucket(nats: &Nats) -> kv::Store {
    let jetstream = jetstream::new(async_nats::connect(&nats.url).await.unwrap());
    jetstream.get_or_create_stream(bucket_config("peer")).await.unwrap();
    jetstream.get_key_value("peer").await.unwrap()
}

/// Each client writes one value after another, given the revision of its last. Gives the writes per second of all.
async fn rate_of<C: 'static>(
    clients: Vec<C>,
    write: impl AsyncFn(&mut C, &str, u64) -> u64 + Copy + 'static,
) -> f64 {
    let started = Instant::now();
    let local = tokio::task::LocalSet::new();
    let mut running = JoinSet::new();
    for mut client in clients {
        let writing = async move {
            let name = uuid::Uuid::new_v4().simple().to_string();
            let mut revision = 0;
            let mut count = 0;
            while started.elapsed() < RUN_TIME {
                revision = write(&mut client, &name, revision).await;
                count += 1;
            }
            count
        };
        running.spawn_local_on(writing, &local);
    }
    let count: u32 = local.run_until(running.join_all()).await.into_iter().sum();
    f64::from(count) / started.elapsed().as_secs_f64()
}

pub async fn compare_and_set(report: &mut Report) {
    if nats::program().is_none() {
        return report.absent("nats-server");
    }
    let nats = Nats::start(&[]).await;
    let replica = Server::start(&["--nats", &nats.url]).await;
    let mut ours = Samples::default();
    let mut theirs = Samples::default();
    for _ in 0..RUNS {
        let mut wires = Vec::new();
        let mut buckets = Vec::new();
        for _ in 0..CLIENTS {
            wires.push(Wire::agent(&replica.address).await);
            buckets.push(own_bucket(&nats).await);
        }
        let through_replica = async |wire: &mut Wire, name: &str, revision| {
            wire.send(&publish_request(name, &format!(r#""ifRevision":{revision},"#))).await;
            next_revision(wire).await
        };
        ours.push(rate_of(wires, through_replica).await);
        let direct = async |bucket: &mut kv::Store, name: &str, revision| {
            bucket.update(name, value(VALUE_BYTES).into(), revision).await.unwrap()
        };
        theirs.push(rate_of(buckets, direct).await);
    }
    report.line("32 clients on their own names, through a replica", &ours, "a second");
    report.line("the same on NATS KV", &theirs, "a second");
    report.figure("as a share of NATS KV's rate", ours.median() / theirs.median());
}

pub async fn current_reads(report: &mut Report) {
    const CALLS: usize = 1000;
    if nats::program().is_none() {
        return report.absent("nats-server");
    }
    let nats = Nats::start(&[]).await;
    let replica = Server::start(&["--nats", &nats.url]).await;
    replica.put("r", value(VALUE_BYTES)).await;
    let bucket = own_bucket(&nats).await;
    let mut wire = Wire::agent(&replica.address).await;
    let [mut current, mut stale, mut writes] = [(); 3].map(|()| Samples::default());
    for _ in 0..RUNS {
        for (samples, is_stale) in [(&mut current, false), (&mut stale, true)] {
            let read = request("resources/read", json!({"name": "r", "stale": is_stale}));
            let mut times = Samples::default();
            for _ in 0..CALLS {
                times.push(round_trip(&mut wire, &read).await);
            }
            samples.push(times.median());
        }
        let mut times = Samples::default();
        for _ in 0..CALLS {
            let started = Instant::now();
            bucket.put("r", value(VALUE_BYTES).into()).await.unwrap();
            times.push(1e3 * millis(started.elapsed()));
        }
        writes.push(times.median());
    }
    // A barrier is such a write, so this is the least that a current read can take.
    let mut watch = bucket.watch("r").await.unwrap();
    let mut watched = Samples::default();
    for _ in 0..RUNS * CALLS {
        let started = Instant::now();
        let (written, seen) = tokio::join!(bucket.put("r", Default::default()), watch.next());
        assert_eq!(written.unwrap(), seen.unwrap().unwrap().revision);
        watched.push(1e3 * millis(started.elapsed()));
    }
    report.line("a current read through a replica", &current, "µs");
    report.line("a read with stale: true", &stale, "µs");
    report.line("a write to NATS KV", &writes, "µs");
    report.figure("such a write, until a watch has it, µs", watched.median());
    report.figure("a current read, in NATS KV writes", current.median() / writes.median());
}

/// Keeps 1,000 writes unanswered, to so many names in turn.
async fn pipelined_rate(wire: &mut Wire, names: usize) -> f64 {
    const WRITES: usize = 20_000;
    const STEP: usize = 100;
    const WINDOW: usize = 1000;
    let requests =
        Vec::from_iter((0..WRITES).map(|number| publish_request(&format!("n{}", number % names), "")));
    let started = Instant::now();
    let mut unanswered = 0;
    for step in requests.chunks(STEP) {
        while unanswered + STEP > WINDOW {
            next_revision(wire).await;
            unanswered -= 1;
        }
        wire.send(&step.concat()).await;
        unanswered += STEP;
    }
    for _ in 0..unanswered {
        next_revision(wire).await;
    }
    WRITES as f64 / started.elapsed().as_secs_f64()
}

pub async fn socket_writes(report: &mut Report) {
    const PUTS: usize = 300;
    let data = ["--data", "out/data"];
    let server = Server::start(&data).await;
    let by_put = Server::start_with(&data, |_| command(baseline().unwrap_or(BINARY.into()))).await;
    let mut wire = Wire::agent(&server.address).await;
    let [mut one_name, mut many_names, mut puts] = [(); 3].map(|()| Samples::default());
    for _ in 0..RUNS {
        one_name.push(pipelined_rate(&mut wire, 1).await);
        many_names.push(pipelined_rate(&mut wire, 1000).await);
        let started = Instant::now();
        for _ in 0..PUTS {
            assert!(by_put.put("r", value(VALUE_BYTES)).await.status < 300);
        }
        puts.push(PUTS as f64 / started.elapsed().as_secs_f64());
    }
    report.line("--data, one socket, to one name", &one_name, "a second");
    report.line("--data, one socket, to 1,000 names", &many_names, "a second");
    report.line("--data, one PUT after another", &puts, "a second");
    report.figure("to one name, in PUTs", one_name.median() / puts.median());
    report.figure("to 1,000 names, in PUTs", many_names.median() / puts.median());
}
