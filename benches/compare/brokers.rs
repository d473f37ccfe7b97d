//! Tidings and nats-server, each behind the same three calls.

use std::{fs, io::Write};

use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::{
    common::wire::{Wire, frame, value},
    support::{Process, Server, nats, process::command},
};

const VALUE_BYTES: usize = 200;
/// Makes up for JSON-RPC's longer envelope, so that a delivery is the same size on the wire.
const NATS_PAYLOAD_BYTES: usize = VALUE_BYTES + 76;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tidings,
    Nats,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Tidings { "Tidings" } else { "nats-server" }
    }
}

pub enum Broker {
    Tidings(Server),
    Nats { process: Process, websocket: String, publisher: TcpStream, _folder: TempDir },
}

impl Broker {
    pub async fn start(kind: Kind, threads: usize) -> Self {
        if kind == Kind::Tidings {
            let server = Server::start(&["--workers", &threads.to_string(), "--stall-timeout", "10m"]).await;
            server.put("r", "0").await;
            return Self::Tidings(server);
        }
        let folder = TempDir::new().unwrap();
        let config = folder.path().join("nats.conf");
        let listeners = "listen: \"127.0.0.1:-1\"\nwebsocket { listen: \"127.0.0.1:-1\", no_tls: true }";
        writeln!(fs::File::create(&config).unwrap(), "{listeners}").unwrap();
        let process = Process::spawn(
            command(nats::program().unwrap()).arg("-c").arg(config).env("GOMAXPROCS", threads.to_string()),
        );
        process.logs("Server is ready").await;
        let after = |words| process.log().split(words).nth(1).unwrap().lines().next().unwrap().to_owned();
        let (websocket, mut publisher) =
            (after("clients on ws://"), TcpStream::connect(after("client connections on ")).await.unwrap());
        publisher.set_nodelay(true).unwrap();
        publisher.write_all(b"CONNECT {\"verbose\":false}\r\n").await.unwrap();
        Self::Nats { process, websocket, publisher, _folder: folder }
    }

    pub fn process(&self) -> &Process {
        match self {
            Self::Tidings(server) => &server.process,
            Self::Nats { process, .. } => process,
        }
    }

    pub async fn subscribers(&self, count: usize) -> Vec<Wire> {
        let mut subscribers = Vec::new();
        for _ in 0..count {
            subscribers.push(self.subscriber().await);
        }
        subscribers
    }

    async fn subscriber(&self) -> Wire {
        match self {
            Self::Tidings(server) => {
                let mut wire = Wire::agent(&server.address).await;
                wire.subscribe("r").await;
                wire
            }
            Self::Nats { websocket, .. } => {
                let mut wire = Wire::connect(websocket).await;
                wire.send(&frame("CONNECT {\"verbose\":false}\r\nSUB r 1\r\nPING\r\n")).await;
                wire.until("PONG").await;
                wire
            }
        }
    }

    pub async fn publish(&mut self, count: usize) {
        match self {
            Self::Tidings(server) => {
                assert_eq!(server.post("r", (value(VALUE_BYTES) + "\n").repeat(count)).await.status, 204)
            }
            Self::Nats { publisher, .. } => {
                let message = format!("PUB r {NATS_PAYLOAD_BYTES}\r\n{}\r\n", value(NATS_PAYLOAD_BYTES));
                publisher.write_all(message.repeat(count).as_bytes()).await.unwrap();
            }
        }
    }
}
