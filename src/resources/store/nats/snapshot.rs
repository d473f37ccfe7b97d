//! Reading the whole bucket: at the start, and after each outage.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_nats::jetstream::kv::{self, Operation};

use super::{
    barrier::Arrival,
    connection::{Connection, RETRY_DELAY},
    follower::{Follower, Heard},
    record::{self, EPOCH_KEY},
};
use crate::{common::failure::BoxError, resources::Revision};

/// How far a replica has followed a bucket.
#[derive(Clone, Copy)]
pub struct Progress {
    pub epoch: Revision,
    pub sequence: u64,
}

/// The bucket as it is now, and the follower that goes on from there.
pub struct Snapshot {
    pub bucket: kv::Store,
    pub epoch: Revision,
    /// The last message of each key, oldest first.
    pub entries: Vec<kv::Entry>,
    pub follower: Follower,
}

/// Adds entries until a barrier has proved that none is missing.
async fn read_until_current(
    follower: &mut Follower,
    entries: &mut HashMap<String, kv::Entry>,
) -> Result<(), BoxError> {
    follower.send_barrier();
    loop {
        match follower.next().await? {
            Heard::Entry(entry) => drop(entries.insert(entry.key.clone(), *entry)),
            Heard::Barrier(Arrival::AfterGap) => follower.send_barrier(),
            Heard::Barrier(Arrival::Proof) => return Ok(()),
        }
    }
}

impl Snapshot {
    /// Makes the bucket and its epoch if need be. `before` is how far this replica had got until an outage.
    pub async fn take(connection: &Arc<Connection>, before: Option<Progress>) -> Result<Self, BoxError> {
        let bucket = connection.open_main_bucket().await?;
        let mut follower = Follower::start(connection.clone(), &bucket).await?;
        let mut entries = HashMap::new();
        loop {
            read_until_current(&mut follower, &mut entries).await?;
            let written = entries.get(EPOCH_KEY);
            let epoch = match written {
                Some(entry) if entry.operation == Operation::Put => Some(record::decode_epoch(&entry.value)?),
                _ => None,
            };
            // A bucket that was restored from a backup would give its later sequences a second time.
            let has_gone_back = before
                .is_some_and(|before| Some(before.epoch) == epoch && follower.position() <= before.sequence);
            if let Some(epoch) = epoch
                && !has_gone_back
            {
                let mut entries = Vec::from_iter(entries.into_values());
                entries.sort_unstable_by_key(|entry| entry.revision);
                return Ok(Self { bucket, epoch, entries, follower });
            }
            let mut new_epoch = Revision::from_clock();
            if let Some(before) = before {
                new_epoch = new_epoch.max(before.epoch.plus(before.sequence));
            }
            // If another replica is quicker, the next round reads its epoch.
            let replaced = written.map_or(0, |entry| entry.revision);
            connection
                .replace(&bucket.name, EPOCH_KEY, replaced, Some(record::encode_epoch(new_epoch)))
                .await?;
        }
    }

    /// Tries until it succeeds.
    pub async fn take_after_outage(connection: Arc<Connection>, before: Progress) -> Self {
        let mut last_cause = String::new();
        let mut delay = Duration::ZERO;
        loop {
            tokio::time::sleep(std::mem::replace(&mut delay, RETRY_DELAY)).await;
            if !connection.is_connected() {
                continue;
            }
            let cause = match Self::take(&connection, Some(before)).await {
                Ok(snapshot) => return snapshot,
                Err(cause) => connection.explain(&cause),
            };
            if cause != last_cause {
                tracing::warn!(cause, "the bucket cannot be opened yet");
                last_cause = cause;
            }
        }
    }
}
