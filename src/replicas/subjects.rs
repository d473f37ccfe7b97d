//! A replica's name, its subjects, and what is sent on them.

use std::sync::Arc;

use async_nats::jetstream::{kv, stream};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{common::failure::BoxError, resources::store::NatsConnection};

pub struct Replica {
    /// It is new with each start.
    pub id: String,
    pub nats: Arc<NatsConnection>,
}

/// To all replicas.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Broadcast {
    /// Each is to say at once which apps it has.
    Joined,
    HasApps {
        replica: String,
        apps: Vec<OfferedApp>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct OfferedApp {
    pub id: String,
    pub subject: Option<Arc<str>>,
}

/// To one replica, with a subject to reply to.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaRequest {
    /// The replies are a channel, on which it plays the app of this id.
    Open(String),
    /// The reply is `true` if the app of this id is attached there, and answers.
    Probe(String),
}

impl Replica {
    pub fn new(nats: Arc<NatsConnection>) -> Self {
        Self { id: uuid::Uuid::new_v4().simple().to_string(), nats }
    }

    /// The version is in the subject, so that a replica never gets a message that it would misread.
    pub fn subject_of(&self, replica: &str) -> String {
        format!("tidings.{}.v1.{replica}", self.nats.bucket)
    }

    pub fn subject_of_all(&self) -> String {
        self.subject_of("all")
    }
}

/// A bucket beside that of the resources. It is made again if NATS has lost it.
pub struct SideBucket {
    pub store: kv::Store,
    limits: stream::Config,
    nats: Arc<NatsConnection>,
}

impl SideBucket {
    pub async fn open(replica: &Replica, suffix: &str, limits: stream::Config) -> Result<Self, BoxError> {
        let nats = replica.nats.clone();
        let store = nats.open_helper_bucket(&format!("{}_{suffix}", nats.bucket), limits.clone()).await;
        let store = store.map_err(|cause| nats.explain(&cause))?;
        Ok(Self { store, limits, nats })
    }

    /// Writes a value, or a deletion. `None` if the key is no longer at that revision.
    pub async fn replace(
        &self,
        key: &str,
        revision: u64,
        value: Option<Bytes>,
    ) -> Result<Option<u64>, BoxError> {
        Ok(self.nats.replace(&self.store.name, key, revision, value).await?)
    }

    pub async fn entry(&self, key: &str) -> Result<Option<kv::Entry>, BoxError> {
        if !self.nats.is_connected() {
            return Err("NATS cannot be reached".into());
        }
        match self.store.entry(key).await {
            Ok(entry) => Ok(entry),
            Err(_) => Ok(self
                .nats
                .open_helper_bucket(&self.store.name, self.limits.clone())
                .await?
                .entry(key)
                .await?),
        }
    }
}
