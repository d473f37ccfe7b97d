//! Which replica each reader of news last spoke to. A reader's baseline stays on its replica, so after
//! a call to another one it is out of date.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream::stream;
use futures_util::{FutureExt, future::BoxFuture};

use super::subjects::{Replica, SideBucket};
use crate::{
    common::{failure::BoxError, json::Json, limits::READER_LIFETIME},
    news::{LastHeard, ReaderPlaces, reader::ReaderId},
};

/// Beyond this the oldest is forgotten, and is then fresh.
const MAX_READERS: i64 = 1_000_000;
const RENEWAL_AGE: Duration = Duration::from_secs(3600);

pub struct SharedReaders {
    replica: Arc<Replica>,
    bucket: SideBucket,
}

impl SharedReaders {
    pub async fn open(replica: Arc<Replica>) -> Result<Self, BoxError> {
        let limits = stream::Config {
            max_age: READER_LIFETIME + RENEWAL_AGE,
            max_messages: MAX_READERS,
            ..stream::Config::default()
        };
        Ok(Self { bucket: SideBucket::open(&replica, "readers", limits).await?, replica })
    }
}

impl ReaderPlaces for SharedReaders {
    fn note_call<'a>(&'a self, reader: &'a ReaderId) -> BoxFuture<'a, Result<LastHeard, BoxError>> {
        async move {
            let key = blake3::hash(Json::of_message(reader).bytes()).to_hex();
            let entry = self.bucket.entry(&key).await?;
            let last_heard = match &entry {
                Some(entry) if entry.value == self.replica.id => LastHeard::Here,
                Some(_) => LastHeard::Elsewhere,
                None => LastHeard::Nowhere,
            };
            let is_recent = entry.is_some_and(|entry| {
                std::time::SystemTime::from(entry.created).elapsed().is_ok_and(|age| age < RENEWAL_AGE)
            });
            if last_heard != LastHeard::Here || !is_recent {
                self.bucket.store.put(key, self.replica.id.clone().into()).await?;
            }
            Ok(last_heard)
        }
        .boxed()
    }
}
