//! A client that sends random operations through the proxy, and records how each ended.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use futures_util::SinkExt;
use reqwest::Method;
use tokio_util::sync::CancellationToken;

use super::checker::{Operation, Outcome, Request};
use crate::support::*;

pub const NAMES: [&str; 3] = ["a", "b", "c"];
/// A paused replica answers nothing, so a client has to move on.
const PATIENCE: Duration = Duration::from_secs(2);
const BACKOFF: Duration = Duration::from_millis(50);

pub struct Run {
    pub proxy: Endpoint,
    pub began: Instant,
    pub last_value: AtomicU64,
    /// How many operations have had a definite outcome.
    pub answered: Counter,
    pub stopping: CancellationToken,
}

struct Client {
    run: Arc<Run>,
    random: Rng,
    session: Option<SocketSession>,
}

/// The operations, each with the index of its name.
pub async fn operate(run: Arc<Run>, seed: u64) -> Vec<(usize, Operation)> {
    let mut client = Client { run: run.clone(), random: Rng::with_seed(seed), session: None };
    let mut last_revisions = [0; NAMES.len()];
    let mut history = Vec::new();
    while !run.stopping.is_cancelled() {
        let name = client.random.usize(..NAMES.len());
        let last_revision = last_revisions[name];
        let value = run.last_value.fetch_add(1, Ordering::Relaxed);
        let request = match client.random.u8(..10) {
            0..2 => Request::Publish { value, if_revision: None },
            2..5 => Request::Publish { value, if_revision: Some(last_revision) },
            5 if last_revision > 0 => Request::Remove { if_revision: last_revision },
            _ => Request::Read,
        };
        let start = run.began.elapsed().as_micros() as u64;
        let outcome = tokio::time::timeout(PATIENCE, client.send(NAMES[name], request)).await.ok().flatten();
        let end = run.began.elapsed().as_micros() as u64;
        history.push((name, Operation { request, outcome: outcome.unwrap_or(Outcome::Unknown), start, end }));
        last_revisions[name] = match outcome {
            Some(
                Outcome::Value { revision: Some(revision), .. }
                | Outcome::Published { revision }
                | Outcome::Conflict { revision },
            ) => revision,
            Some(Outcome::NotFound | Outcome::Removed) => 0,
            _ => last_revision,
        };
        match outcome {
            Some(Outcome::Unknown) => {}
            Some(_) => _ = run.answered.add(),
            None => {
                client.session = None;
                tokio::time::sleep(BACKOFF).await;
            }
        }
    }
    history
}

impl Client {
    /// `None` after an error. `Unknown` is an answer that tells nothing of the value.
    async fn send(&mut self, name: &str, request: Request) -> Option<Outcome> {
        match (request, self.random.u8(..8)) {
            (Request::Read, 0) => self.list(name).await,
            (Request::Read, 1) => self.follow(name).await,
            (_, ..5) => self.over_websocket(name, request).await,
            _ => self.over_http(name, request).await,
        }
    }

    async fn over_http(&self, name: &str, request: Request) -> Option<Outcome> {
        let (method, if_revision, body) = match request {
            Request::Read => (Method::GET, None, String::new()),
            Request::Publish { value, if_revision } => (Method::PUT, if_revision, value.to_string()),
            Request::Remove { if_revision } => (Method::DELETE, Some(if_revision), String::new()),
        };
        let query = if_revision.map(|revision| format!("?ifRevision={revision}")).unwrap_or_default();
        let response = self
            .run
            .proxy
            .request(method, &format!("/resources/{name}{query}"))
            .body(body)
            .send()
            .await
            .ok()?;
        let status = response.status().as_u16();
        let revision =
            response.headers().get("tidings-revision").map(|text| text.to_str().unwrap().parse().unwrap());
        let text = response.text().await.ok()?;
        Some(match (status, request) {
            (200, _) => Outcome::Value { value: text.parse().unwrap(), revision: Some(revision.unwrap()) },
            (201 | 204, Request::Publish { .. }) => Outcome::Published { revision: revision.unwrap() },
            (204, _) => Outcome::Removed,
            (404, _) => Outcome::NotFound,
            (412, _) => Outcome::Conflict {
                revision: serde_json::from_str::<Value>(&text).unwrap()["revision"].as_u64().unwrap(),
            },
            (408 | 502..=504, _) => return None,
            _ => panic!("{request:?} got {status}: {text}"),
        })
    }

    async fn over_websocket(&mut self, name: &str, request: Request) -> Option<Outcome> {
        let (method, params) = match request {
            Request::Read => ("resources/read", json!({"name": name, "revision": true})),
            Request::Publish { value, if_revision } => {
                ("resources/publish", json!({"name": name, "value": value, "ifRevision": if_revision}))
            }
            Request::Remove { if_revision } => {
                ("resources/remove", json!({"name": name, "ifRevision": if_revision}))
            }
        };
        let reply = self.call(method, params).await?;
        let revision = reply["result"]["revision"].as_u64();
        Some(match (reply["error"]["code"].as_i64(), request) {
            (None, Request::Read) => Outcome::Value {
                value: reply["result"]["value"].as_u64().unwrap(),
                revision: Some(revision.unwrap()),
            },
            (None, Request::Publish { .. }) => Outcome::Published { revision: revision.unwrap() },
            (None, Request::Remove { .. }) => Outcome::Removed,
            (Some(-32003), _) => Outcome::NotFound,
            (Some(-32011), _) => {
                Outcome::Conflict { revision: reply["error"]["data"]["revision"].as_u64().unwrap() }
            }
            (Some(-32013), _) => return None,
            _ => panic!("{request:?} got {reply}"),
        })
    }

    async fn list(&mut self, name: &str) -> Option<Outcome> {
        let reply = self.call("resources/list", json!({})).await?;
        let is_listed =
            reply["result"]["resources"].as_array()?.iter().any(|resource| resource["name"] == name);
        Some(if is_listed { Outcome::Unknown } else { Outcome::NotFound })
    }

    /// The first value of a follow, if one comes before the reply to an unsubscribe.
    async fn follow(&mut self, name: &str) -> Option<Outcome> {
        let reply = self
            .call("resources/subscribe", json!({"name": name, "subscriptionId": "s", "follow": true}))
            .await?;
        assert_eq!(reply.get("error"), None, "a follow is never refused");
        self.call("resources/unsubscribe", json!({"subscriptionId": "s"})).await?;
        let updates = std::mem::take(&mut self.session.as_mut()?.unread);
        let first = updates.front().map(|update| update["params"]["value"].as_u64().unwrap());
        Some(first.map_or(Outcome::Unknown, |value| Outcome::Value { value, revision: None }))
    }

    async fn call(&mut self, method: &str, params: Value) -> Option<Value> {
        if self.session.is_none() {
            let session = self.session.insert(self.run.proxy.dial("", &[]).await.ok()?);
            let opening =
                json!({"protocolVersions": ["1.0.0"], "clientId": uuid::Uuid::new_v4().to_string()});
            exchange(session, "initialize", opening).await?;
        }
        exchange(self.session.as_mut()?, method, params).await
    }
}

/// The whole reply, or `None` if the session ends first. Updates are left in `unread`.
async fn exchange(session: &mut SocketSession, method: &str, params: Value) -> Option<Value> {
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    session.socket.send(request.to_string().into()).await.ok()?;
    loop {
        let message: Value = serde_json::from_str(&session.frame().await.ok()?).unwrap();
        if message["id"] == 1 {
            return Some(message);
        }
        if message["method"] == "resources/updated" {
            session.unread.push_back(message);
        }
    }
}
