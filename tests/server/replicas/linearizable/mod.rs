//! Three replicas behind the shipped nginx.conf, on three NATS servers, while one after another fails.
//!
//! `FAULTS` sets how many faults a run has, and `FAULT_SEED` its seed. The seed fixes the faults and each
//! client's choices, but not their timing.

mod checker;
mod client;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use rustix::process::Signal;
use tempfile::TempDir;

use self::{
    checker::Outcome,
    client::{NAMES, Run},
};
use crate::support::{
    cluster::{NatsCluster, Nginx, own_address},
    relay::Relay,
    *,
};

const CLIENTS: u64 = 12;
/// So many operations must be answered after each fault, which shows that the cluster has recovered.
const OPERATIONS_BETWEEN_FAULTS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillReplica,
    PauseReplica,
    CutOffReplica,
    DelayReplica,
    KillNats,
    PauseNats,
    CutOffNats,
}

const FAULTS: [Fault; 7] = {
    use Fault::*;
    [KillReplica, PauseReplica, CutOffReplica, DelayReplica, KillNats, PauseNats, CutOffNats]
};

struct Replica {
    process: Process,
    endpoint: Endpoint,
    /// One to each NATS server.
    links: Vec<Relay>,
    root: TempDir,
}

fn launch(endpoint: &Endpoint, links: &[Relay], root: &TempDir) -> Process {
    let urls = Vec::from_iter(links.iter().map(|link| link.address.as_str())).join(",");
    let arguments = ["serve", "--listen", &endpoint.address, "--nats", &urls, "--workers", "1"];
    Process::spawn(process::tidings(&arguments).current_dir(root))
}

impl Replica {
    async fn start(nats: &NatsCluster) -> Self {
        let mut links = Vec::new();
        for node in &nats.nodes {
            links.push(Relay::to(&node.address).await);
        }
        let endpoint = Endpoint::new(own_address());
        let root = TempDir::new().unwrap();
        Self { process: launch(&endpoint, &links, &root), endpoint, links, root }
    }

    /// A replica that has ended is started again, as a container's runtime would do it.
    async fn is_ready(&mut self) -> bool {
        if self.process.child.try_wait().unwrap().is_some() {
            self.process = launch(&self.endpoint, &self.links, &self.root);
        }
        let probe = self.endpoint.request(reqwest::Method::GET, "/readyz").send().await;
        probe.is_ok_and(|response| response.status() == 200)
    }
}

struct Cluster {
    nats: NatsCluster,
    replicas: Vec<Replica>,
}

impl Cluster {
    /// Gives the node that leads the bucket.
    async fn settle(&mut self) -> usize {
        for replica in &mut self.replicas {
            until("a replica", async || replica.is_ready().await).await;
        }
        let mut leader = None;
        until("NATS to settle", async || {
            leader = self.nats.settled_leader("tidings").await;
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    /// Begins a fault, or ends it.
    async fn set(&mut self, fault: Fault, target: usize, is_on: bool) {
        let pause = if is_on { Signal::STOP } else { Signal::CONT };
        let replica = &self.replicas[target];
        match fault {
            Fault::KillReplica if is_on => replica.process.signal(Signal::KILL),
            Fault::KillReplica => {}
            Fault::PauseReplica => replica.process.signal(pause),
            Fault::CutOffReplica => replica.links.iter().for_each(|link| link.set_cut(is_on)),
            Fault::DelayReplica => {
                let delay = Duration::from_millis(if is_on { 10 } else { 0 });
                replica.links.iter().for_each(|link| link.set_delay(delay));
            }
            Fault::KillNats if is_on => self.nats.nodes[target].process.signal(Signal::KILL),
            Fault::KillNats => self.nats.nodes[target].start_again(),
            Fault::PauseNats => self.nats.nodes[target].process.signal(pause),
            Fault::CutOffNats => self.nats.set_cut(target, is_on),
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs nats-server 2.10 and nginx, and takes a minute"]
async fn every_history_is_linearizable_through_faults() {
    let version = process::command(nats::program().unwrap()).arg("-v").output().unwrap().stdout;
    assert!(
        !version.starts_with(b"nats-server: v2.9."),
        "NATS 2.9's own servers disagree after these faults"
    );
    let seed = setting("FAULT_SEED", 1);
    let mut random = Rng::with_seed(seed);
    let mut faults = Vec::from_iter(FAULTS.into_iter().cycle().take(setting("FAULTS", 7) as usize));
    random.shuffle(&mut faults);

    let mut cluster = Cluster { nats: NatsCluster::start().await, replicas: Vec::new() };
    for _ in 0..3 {
        cluster.replicas.push(Replica::start(&cluster.nats).await);
    }
    let nginx = Nginx::start([0, 1, 2].map(|index| cluster.replicas[index].endpoint.address.as_str())).await;
    let mut leader = cluster.settle().await;
    let run = Arc::new(Run {
        proxy: nginx.endpoint.clone(),
        began: Instant::now(),
        last_value: Default::default(),
        answered: Counter::default(),
        stopping: Default::default(),
    });
    let clients =
        tokio::task::JoinSet::from_iter((0..CLIENTS).map(|_| client::operate(run.clone(), random.u64(..))));

    let mut counts = BTreeMap::<_, usize>::new();
    for fault in faults {
        let is_of_leader = fault >= Fault::KillNats && random.u8(..3) > 0;
        let any = random.usize(..3);
        let target = if is_of_leader { leader } else { any };
        // NATS takes from 4 to 9 s to replace a leader.
        let duration = Duration::from_millis(random.u64(500..if is_of_leader { 12_000 } else { 7_000 }));
        println!("{:.1?}: {fault:?} {target} for {duration:?}; node {leader} leads", run.began.elapsed());
        cluster.set(fault, target, true).await;
        tokio::time::sleep(duration).await;
        cluster.set(fault, target, false).await;
        leader = cluster.settle().await;
        let wanted = run.answered.get() + OPERATIONS_BETWEEN_FAULTS;
        until("answers after a fault", async || run.answered.get() >= wanted).await;
        *counts.entry(fault).or_default() += 1;
    }
    run.stopping.cancel();

    let mut histories = NAMES.map(|_| Vec::new());
    for (name, operation) in clients.join_all().await.into_iter().flatten() {
        histories[name].push(operation);
    }
    let count = |is_of_kind: fn(&Outcome) -> bool| {
        histories.iter().flatten().filter(|done| is_of_kind(&done.outcome)).count()
    };
    let kinds = [
        ("values read", count(|outcome| matches!(outcome, Outcome::Value { .. }))),
        ("not found", count(|outcome| *outcome == Outcome::NotFound)),
        ("published", count(|outcome| matches!(outcome, Outcome::Published { .. }))),
        ("removed", count(|outcome| *outcome == Outcome::Removed)),
        ("conflicts", count(|outcome| matches!(outcome, Outcome::Conflict { .. }))),
        ("without an outcome to check", count(|outcome| *outcome == Outcome::Unknown)),
    ];
    println!(
        "seed {seed}, {:.0?}: {} operations, {kinds:?}; faults {counts:?}",
        run.began.elapsed(),
        count(|_| true)
    );
    for history in &mut histories {
        if let Err(violation) = checker::check(history) {
            history.sort_by_key(|operation| operation.start);
            let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/history.txt");
            std::fs::write(file, String::from_iter(history.iter().map(|done| format!("{done:?}\n"))))
                .unwrap();
            panic!("{violation}; the name's whole history is in {file}");
        }
    }
    assert!(kinds.iter().all(|(_, count)| *count > 0), "{kinds:?}");
}
