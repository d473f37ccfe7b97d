//! Rights that only one replica has: to an app's id, and to dialling an app.
//!
//! A lease is a key whose value names its holder. It is written again each second, and NATS drops it
//! when that stops. Every write names the revision before it, so of two replicas one wins.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream::{kv::Operation, stream};
use futures_util::{FutureExt, future::BoxFuture};
use tokio_util::sync::CancellationToken;

use super::subjects::{Replica, ReplicaRequest, SideBucket};
use crate::{
    apps::{AppLink, Lease, Replicas, ToApp},
    common::{failure::BoxError, json::Json},
    session::Close,
    supervise::{Kind, Supervisor},
};

const LIFETIME: Duration = Duration::from_secs(5);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a replica waits for its app.
const PROBE_TIME: Duration = Duration::from_secs(3);
const TAKEN_OVER: Close = Close::new(1008, "an app with the same id is attached to another replica");

#[derive(Clone)]
pub struct Leases {
    replica: Arc<Replica>,
    bucket: Arc<SideBucket>,
    supervisor: Supervisor,
}

/// One claim to a key.
struct Claim {
    leases: Leases,
    key: String,
    /// The replica's id, a space, and something that tells this claim from its others.
    mark: String,
}

enum Holder {
    Own { revision: u64 },
    Other { replica: String, revision: u64 },
}

impl Leases {
    pub async fn open(replica: Arc<Replica>, supervisor: Supervisor) -> Result<Self, BoxError> {
        let limits = stream::Config { max_age: LIFETIME, ..stream::Config::default() };
        Ok(Self {
            bucket: Arc::new(SideBucket::open(&replica, "leases", limits).await?),
            replica,
            supervisor,
        })
    }

    fn claim(&self, key: String) -> Claim {
        Claim {
            leases: self.clone(),
            key,
            mark: format!("{} {}", self.replica.id, uuid::Uuid::new_v4().simple()),
        }
    }

    async fn has_live_app(&self, replica: &str, id: &str) -> bool {
        let question = Json::of_message(&ReplicaRequest::Probe(id.into())).bytes().clone();
        let asking = self.replica.nats.client.request(self.replica.subject_of(replica), question);
        matches!(tokio::time::timeout(PROBE_TIME, asking).await, Ok(Ok(reply)) if reply.payload == "true")
    }
}

impl Claim {
    /// Takes or renews the lease, unless another has it. One that is at the revision `dead` is taken over.
    async fn hold(&self, dead: Option<u64>) -> Result<Holder, BoxError> {
        let bucket = &self.leases.bucket;
        loop {
            let entry = bucket.entry(&self.key).await?;
            let revision = entry.as_ref().map_or(0, |entry| entry.revision);
            let others = entry.filter(|entry| entry.operation == Operation::Put && entry.value != self.mark);
            if let Some(entry) = others.filter(|_| dead != Some(revision)) {
                let replica =
                    String::from_utf8_lossy(&entry.value).split(' ').next().unwrap_or_default().into();
                return Ok(Holder::Other { replica, revision });
            }
            if let Some(revision) =
                bucket.replace(&self.key, revision, Some(self.mark.clone().into())).await?
            {
                return Ok(Holder::Own { revision });
            }
        }
    }

    /// Renews it until the guard is dropped. An app whose id another replica has got meanwhile is closed.
    fn keep(self, mut revision: u64, app: Option<Arc<AppLink>>) -> Lease {
        let released = CancellationToken::new();
        let lease = released.clone().drop_guard();
        self.leases.supervisor.clone().spawn(Kind::Task, async move {
            while tokio::time::timeout(RENEWAL_INTERVAL, released.cancelled()).await.is_err() {
                match (self.hold(None).await, &app) {
                    (Ok(Holder::Own { revision: renewed }), _) => revision = renewed,
                    (Ok(Holder::Other { .. }), Some(app)) => app.send(ToApp::Close(TAKEN_OVER)),
                    _ => {}
                }
            }
            let _ = self.leases.bucket.replace(&self.key, revision, None).await;
        });
        lease
    }
}

impl Replicas for Leases {
    fn claim_app(&self, id: &str, link: Arc<AppLink>) -> BoxFuture<'static, Option<Lease>> {
        let claim = self.claim(format!("app.{id}"));
        let id = id.to_owned();
        async move {
            let mut dead = None;
            loop {
                match claim.hold(dead).await {
                    Ok(Holder::Own { revision }) => return Some(claim.keep(revision, Some(link))),
                    Ok(Holder::Other { replica, .. }) if claim.leases.has_live_app(&replica, &id).await => {
                        return None;
                    }
                    Ok(Holder::Other { revision, .. }) => dead = Some(revision),
                    // While NATS is away the app is served here alone, and the lease is taken when it is back.
                    Err(_) => return Some(claim.keep(0, Some(link))),
                }
            }
        }
        .boxed()
    }

    fn claim_dialling(&self, address: &str) -> BoxFuture<'static, Result<Option<Lease>, BoxError>> {
        // An address is no legal key, and may hold a token.
        let claim = self.claim(format!("dial.{:032x}", xxhash_rust::xxh3::xxh3_128(address.as_bytes())));
        async move {
            match claim.hold(None).await? {
                Holder::Own { revision } => Ok(Some(claim.keep(revision, None))),
                Holder::Other { .. } => Ok(None),
            }
        }
        .boxed()
    }
}
