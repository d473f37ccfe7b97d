use std::path::PathBuf;

use async_nats::jetstream::stream;
use tempfile::TempDir;

use super::{Process, process::command};

/// A real `nats-server`, with JetStream.
pub struct Nats {
    pub process: Process,
    pub url: String,
    pub options: Vec<String>,
    pub store: TempDir,
}

pub fn program() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join("nats-server")).find(|program| program.exists())
}

/// A bucket as `nats kv add` makes it.
pub fn bucket_config(name: &str) -> stream::Config {
    stream::Config {
        name: format!("KV_{name}"),
        subjects: vec![format!("$KV.{name}.>")],
        max_messages_per_subject: 1,
        discard: stream::DiscardPolicy::New,
        allow_rollup: true,
        allow_direct: true,
        deny_delete: true,
        ..stream::Config::default()
    }
}

async fn launch(options: &[String], port: &str) -> (Process, String) {
    let mut command = command(program().expect("nats-server is installed"));
    let process = Process::spawn(command.args(["-a", "127.0.0.1", "-p", port]).args(options));
    process.logs("Server is ready").await;
    let address = process
        .log()
        .split("Listening for client connections on ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .into();
    (process, address)
}

impl Nats {
    pub async fn start(options: &[&str]) -> Self {
        let store = TempDir::new().unwrap();
        let options: Vec<_> = ["-js", "-sd", store.path().to_str().unwrap()]
            .iter()
            .chain(options)
            .map(|text| text.to_string())
            .collect();
        let (process, address) = launch(&options, "-1").await;
        Self { process, url: format!("nats://{address}"), options, store }
    }

    pub async fn stop(&mut self) {
        self.process.signal(rustix::process::Signal::INT);
        self.process.exit().await;
    }

    pub async fn start_again(&mut self) {
        self.process = launch(&self.options, self.url.rsplit(':').next().unwrap()).await.0;
    }
}
