//! Tidings and the other servers that fan values out, each behind the same three calls.

use std::{cell::Cell, fs, io::Write, path::PathBuf};

use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::{
    common::{
        DELIVERY_BYTES, PEERS_FOLDER, baseline,
        wire::{Wire, frame, value},
    },
    floor,
    support::{Endpoint, Process, Server, nats, process::command},
};

const VALUE_BYTES: usize = 200;
const NATS_PAYLOAD_BYTES: usize = VALUE_BYTES + 76;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Tidings,
    /// The build that `TIDINGS_BASELINE` names.
    Baseline,
    Bun,
    Nats,
    Floor,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tidings => "Tidings",
            Self::Baseline => "the baseline",
            Self::Bun => "Bun",
            Self::Nats => "nats-server",
            Self::Floor => "a bare loop",
        }
    }

    /// `None` if it is not installed. This project's own programs have an empty one.
    pub fn version(self) -> Option<String> {
        let program = match self {
            Self::Tidings | Self::Floor => return Some(String::new()),
            Self::Baseline => return baseline().map(|_| String::new()),
            Self::Bun => bun(),
            Self::Nats => nats::program()?,
        };
        Some(
            String::from_utf8(command(program).arg("-v").output().ok()?.stdout)
                .ok()?
                .split_whitespace()
                .last()?
                .into(),
        )
    }
}

fn bun() -> PathBuf {
    format!("{PEERS_FOLDER}/node_modules/.bin/bun").into()
}

pub enum Broker {
    Tidings(Server),
    Bun(Process, Endpoint),
    Nats { process: Process, websocket: String, publisher: TcpStream, _folder: TempDir },
    Floor { process: Process, address: String, subscribers: Cell<usize> },
}

impl Broker {
    /// Bun and the floor have one thread in any case.
    pub async fn start(kind: Kind, threads: usize) -> Self {
        if kind == Kind::Bun {
            let mut process = Process::spawn(command(bun()).arg(format!("{PEERS_FOLDER}/pubsub.mjs")));
            let endpoint = process.listening().await;
            return Self::Bun(process, endpoint);
        }
        if kind == Kind::Floor {
            let mut process = Process::spawn(command(std::env::current_exe().unwrap()).arg(floor::OPTION));
            return Self::Floor {
                address: process.listening().await.address,
                process,
                subscribers: 0.into(),
            };
        }
        if kind != Kind::Nats {
            let program = baseline()
                .filter(|_| kind == Kind::Baseline)
                .unwrap_or(crate::support::process::BINARY.into());
            let options = ["--workers", &threads.to_string(), "--stall-timeout", "10m"];
            let server = Server::start_with(&options, |_| command(program)).await;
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
        let websocket = after("clients on ws://");
        let mut publisher = TcpStream::connect(after("client connections on ")).await.unwrap();
        publisher.set_nodelay(true).unwrap();
        publisher.write_all(b"CONNECT {\"verbose\":false}\r\n").await.unwrap();
        Self::Nats { process, websocket, publisher, _folder: folder }
    }

    pub fn process(&self) -> &Process {
        match self {
            Self::Tidings(server) => &server.process,
            Self::Bun(process, _) | Self::Nats { process, .. } | Self::Floor { process, .. } => process,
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
            Self::Bun(_, endpoint) => {
                let mut wire = Wire::connect(&endpoint.address).await;
                wire.send(&frame("r")).await;
                wire.until("subscribed").await;
                wire
            }
            Self::Floor { address, subscribers, .. } => {
                subscribers.update(|count| count + 1);
                Wire::connect(address).await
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
            Self::Bun(_, endpoint) => {
                assert_eq!(
                    endpoint.post("r", (value(DELIVERY_BYTES - 4) + "\n").repeat(count)).await.status,
                    204
                )
            }
            Self::Floor { process, subscribers, .. } => {
                let line = format!("{count} to {}\n", subscribers.get());
                process.child.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
            }
            Self::Nats { publisher, .. } => {
                let message = format!("PUB r {NATS_PAYLOAD_BYTES}\r\n{}\r\n", value(NATS_PAYLOAD_BYTES));
                publisher.write_all(message.repeat(count).as_bytes()).await.unwrap();
            }
        }
    }
}
