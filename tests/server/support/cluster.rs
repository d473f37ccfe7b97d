//! The shipped nginx.conf, and three NATS servers whose links can be cut. They need Linux.

use std::{fs, time::Duration};

use async_nats::jetstream::{self, stream};
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::{Endpoint, Process, nats, process::command, relay::Relay, until};

/// An address on which a server can be started again. No other test has it, and no outgoing connection.
pub fn own_address() -> String {
    format!("127.{}.{}.{}:7480", fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255))
}

pub struct Nginx {
    pub process: Process,
    pub endpoint: Endpoint,
    _scratch: TempDir,
}

impl Nginx {
    /// Only addresses and scratch folders are changed, and `resolve` is taken out for Debian's nginx.
    pub async fn start(replicas: [&str; 3]) -> Self {
        let scratch = TempDir::new().unwrap();
        let address = own_address();
        let mut config =
            include_str!("../../../docker/nginx.conf").replace("listen 8080", &format!("listen {address}"));
        for (number, replica) in (1..).zip(replicas) {
            config = config.replace(&format!("tidings-{number}:7480 resolve"), replica);
        }
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        fs::write(
            scratch.path().join("nginx.conf"),
            config.replace("http {", &format!("http {{ {}", folders.concat())),
        )
        .unwrap();
        let mut nginx = command("nginx");
        nginx.arg("-p").arg(scratch.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let process = Process::spawn(nginx.args(["-g", "daemon off; master_process off; pid nginx.pid;"]));
        until("nginx", async || TcpStream::connect(&address).await.is_ok()).await;
        Self { process, endpoint: Endpoint::new(address), _scratch: scratch }
    }
}

pub struct NatsNode {
    pub process: Process,
    pub address: String,
    store: TempDir,
}

pub struct NatsCluster {
    pub nodes: Vec<NatsNode>,
    /// Each with the two nodes that it joins.
    routes: Vec<([usize; 2], Relay)>,
}

fn launch(store: &TempDir) -> Process {
    Process::spawn(
        command(nats::program().expect("nats-server is installed"))
            .args(["-c", "nats.conf"])
            .current_dir(store),
    )
}

impl NatsNode {
    pub fn start_again(&mut self) {
        self.process = launch(&self.store);
    }
}

impl NatsCluster {
    /// It has the bucket `tidings`, with three copies. In about one new cluster of twenty, NATS never admits
    /// the third node, so such a cluster is replaced.
    pub async fn start() -> Self {
        for _ in 0..5 {
            let cluster = Self::launch_nodes().await;
            let formed = until("the bucket", async || cluster.make_bucket("tidings", 3).await);
            if tokio::time::timeout(Duration::from_secs(20), formed).await.is_ok() {
                return cluster;
            }
        }
        panic!("NATS formed no cluster of three");
    }

    async fn launch_nodes() -> Self {
        let route_addresses = [(); 3].map(|()| own_address());
        let mut cluster = Self { nodes: Vec::new(), routes: Vec::new() };
        for from in 0..3 {
            let mut urls = Vec::new();
            for to in (0..3).filter(|to| *to != from) {
                let relay = Relay::to(&route_addresses[to]).await;
                urls.push(format!("\"nats://{}\"", relay.address));
                cluster.routes.push(([from, to], relay));
            }
            let address = own_address();
            let store = TempDir::new().unwrap();
            // A node advertises an address where nothing listens, so that no peer finds a way around the relays.
            let config = format!(
                "server_name: n{from}\nlisten: \"{address}\"\njetstream {{ store_dir: \".\" }}\n\
                 cluster {{ name: c, listen: \"{}\", advertise: \"{}\", no_advertise: true, routes: [{}] }}\n",
                route_addresses[from],
                own_address(),
                urls.join(", ")
            );
            fs::write(store.path().join("nats.conf"), config).unwrap();
            cluster.nodes.push(NatsNode { process: launch(&store), address, store });
        }
        cluster
    }

    pub fn urls(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(|node| format!("nats://{}", node.address))).join(",")
    }

    pub async fn jetstream(&self) -> Option<jetstream::Context> {
        let addresses = Vec::from_iter(self.nodes.iter().map(|node| node.address.clone()));
        let mut jetstream = jetstream::new(async_nats::connect(addresses).await.ok()?);
        jetstream.set_timeout(Duration::from_secs(1));
        Some(jetstream)
    }

    /// False if NATS is not ready for that.
    pub async fn make_bucket(&self, name: &str, num_replicas: usize) -> bool {
        let Some(jetstream) = self.jetstream().await else { return false };
        let config = stream::Config { num_replicas, ..nats::bucket_config(name) };
        jetstream.get_or_create_stream(config).await.is_ok()
    }

    /// The node that leads a bucket, once both others keep up with it.
    pub async fn settled_leader(&self, bucket: &str) -> Option<usize> {
        let stream = self.jetstream().await?.get_stream(format!("KV_{bucket}")).await.ok()?;
        let cluster = stream.cached_info().cluster.as_ref()?;
        if cluster
            .replicas
            .iter()
            .filter(|peer| peer.current || (!peer.offline && peer.lag.is_some_and(|lag| lag < 100)))
            .count()
            < 2
        {
            return None;
        }
        cluster.leader.as_ref()?.strip_prefix('n')?.parse().ok()
    }

    /// Parts a node from the other two, or joins it again. Its clients still reach it.
    pub fn set_cut(&self, node: usize, is_cut: bool) {
        for (_, relay) in self.routes.iter().filter(|(ends, _)| ends.contains(&node)) {
            relay.set_cut(is_cut);
        }
    }
}
