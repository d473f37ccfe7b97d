//! Writing to the bucket.
//!
//! Each write names the revision that it builds on, so racing replicas agree on a resource's
//! description and place. A revision is applied once, whether it is first seen as this replica's own
//! write or from the watch.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
};

use async_nats::{
    HeaderMap,
    header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
    jetstream::{self, ErrorCode, kv},
};
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::mpsc;

use super::{
    connection::{Connection, Seen},
    record::{self, Content, Revision},
};
use crate::{
    resources::{
        messages::{Event, Record, Terms},
        store::interface::{Change, Committed, Existed, OpenError, Status, Store, Write, WriteError},
    },
    supervise::{Kind, Supervisor},
};

/// NATS counts headers towards `max_payload`.
const HEADER_BYTES: usize = 80;
const MAX_RACES: usize = 100;

pub struct Nats {
    pub connection: Arc<Connection>,
    bucket: kv::Store,
    known: HashMap<Arc<str>, KnownRevision>,
    seen: mpsc::Receiver<Seen>,
}

#[derive(Clone, Default)]
struct KnownRevision {
    revision: u64,
    state: BucketState,
}

#[derive(Clone, Default)]
enum BucketState {
    #[default]
    Absent,
    Present {
        description: Arc<str>,
        place: u64,
        etag: Option<crate::json::ValueTag>,
        terms: Terms,
    },
    Unreadable(String),
}

impl KnownRevision {
    /// Moves on to a revision, and returns what the registry has to hear of it.
    fn advance(&mut self, Revision { name, number, content }: Revision) -> Option<Event> {
        let (state, event) = match content {
            Content::Record(record) => {
                let state = BucketState::Present {
                    description: record.description.clone(),
                    place: record.place,
                    etag: record.values.last().map(crate::json::Json::etag),
                    terms: record.terms.clone(),
                };
                (state, Some(Event::Stored(record)))
            }
            Content::Deleted => (BucketState::Absent, Some(Event::Removed(name))),
            Content::Unreadable(cause) => {
                tracing::error!(?name, ?cause, "a record in the bucket cannot be read");
                (BucketState::Unreadable(cause), None)
            }
        };
        *self = Self { revision: number, state };
        event
    }
}

impl Nats {
    pub async fn open(
        urls: &str,
        bucket: &str,
        credentials: Option<&str>,
        supervisor: &Supervisor,
    ) -> Result<(Self, Vec<Event>), OpenError> {
        let connection = Connection::connect(urls, bucket, credentials).await.map_err(|cause| {
            OpenError::caused(cause, |cause| {
                format!("cannot connect to NATS: {cause}; check the URL and its credentials, and that it is running")
            })
        })?;
        let (store, revisions, watch) = connection.load().await.map_err(|cause| {
            OpenError::caused(cause, |cause| {
                format!("cannot open the NATS bucket {bucket:?}: {cause}; check its name, and that JetStream is on")
            })
        })?;
        for Revision { name, content, .. } in &revisions {
            if let Content::Unreadable(cause) = content {
                return Err(OpenError::new(format!(
                    "cannot read {name:?} in the NATS bucket {bucket:?}: {cause}; upgrade Tidings, or use another bucket"
                )));
            }
        }
        let connection = Arc::new(connection);
        let (seen_by_connection, seen) = mpsc::channel(64);
        let following = connection.clone();
        // After a panic the watch is gone, which is taken for an outage.
        supervisor.keep_running(Kind::Store, Some(watch), async move |watch| {
            following.follow(watch.take(), &seen_by_connection).await;
        });
        let mut nats = Self { connection, bucket: store, known: HashMap::new(), seen };
        let held = nats.adopt(revisions);
        Ok((nats, held))
    }

    /// Takes the bucket's word for everything, even where its revisions have started again.
    fn adopt(&mut self, revisions: Vec<Revision>) -> Vec<Event> {
        let names: HashSet<_> = revisions.iter().map(|revision| revision.name.clone()).collect();
        let gone = self.known.extract_if(|name, _| !names.contains(name));
        let mut events: Vec<_> = gone.map(|(name, _)| Event::Removed(name)).collect();
        events.extend(revisions.into_iter().filter_map(|revision| self.see(revision, u64::ne)));
        self.connection.is_current.store(true, Ordering::Relaxed);
        events
    }

    fn see(&mut self, revision: Revision, is_news: fn(&u64, &u64) -> bool) -> Option<Event> {
        let name = revision.name.clone();
        let number = revision.number;
        let known = self.known.entry(name.clone()).or_default();
        let event = is_news(&number, &known.revision).then(|| known.advance(revision)).flatten();
        // The watch has nothing older left to deliver, so the deletion need not be remembered.
        if matches!(known.state, BucketState::Absent) && known.revision == number {
            self.known.remove(&name);
        }
        event
    }

    async fn write(
        &self,
        write: &Write,
        known: &mut KnownRevision,
        events: &mut Vec<Event>,
    ) -> Result<Existed, WriteError> {
        for race in 0..MAX_RACES {
            if !self.connection.is_available() {
                return Err(WriteError::Unavailable("NATS is away".into()));
            }
            let (existed, kept) = match &known.state {
                BucketState::Unreadable(cause) => {
                    return Err(WriteError::Failed(format!("the stored record is unreadable: {cause}")));
                }
                BucketState::Present { description, place, .. } => {
                    (Existed::Yes, Some((description.clone(), *place)))
                }
                BucketState::Absent => (Existed::No, None),
            };
            let met = write.conditions.check(if let BucketState::Present { etag, .. } = known.state {
                etag
            } else {
                None
            });
            let has_expired =
                matches!(&known.state, BucketState::Present { terms, .. } if terms.has_expired());
            let published = match (&write.change, existed) {
                // This replica may be behind, so the bucket is asked before a write is refused.
                _ if met.is_err() && race == 0 => None,
                _ if met.is_err() => return Ok(met.map(|()| existed)?),
                (Change::Put { description, values, terms }, _) => {
                    self.put(write, description, values, terms, kept, known.revision).await?
                }
                (Change::Expire, _) if !has_expired => return Ok(Existed::No),
                (Change::Delete, Existed::Yes) | (Change::Expire, _) => {
                    let number = self.publish(&write.name, None, known.revision).await?;
                    number.map(|number| (number, Content::Deleted))
                }
                (Change::Delete, Existed::No) if race > 0 => return Ok(existed),
                (Change::Delete, Existed::No) => None,
            };
            if let Some((number, content)) = published {
                events.extend(known.advance(Revision { name: write.name.clone(), number, content }));
                return Ok(existed);
            }
            let entry = self.bucket.entry(record::key(&write.name)).await.map_err(unavailable)?;
            match entry.as_ref().and_then(record::decode) {
                Some(revision) if revision.number == known.revision => {}
                Some(revision) => events.extend(known.advance(revision)),
                // The key has vanished, which no watch reports. A deletion leaves a marker all the same,
                // so that the other replicas let go of it too.
                None => known.revision = 0,
            }
        }
        Err(WriteError::Unavailable("other replicas keep writing to this name".into()))
    }

    async fn put(
        &self,
        write: &Write,
        description: &Option<Arc<str>>,
        values: &[crate::json::Json],
        terms: &Terms,
        kept: Option<(Arc<str>, u64)>,
        after: u64,
    ) -> Result<Option<(u64, Content)>, WriteError> {
        let (kept_description, place) = kept.unzip();
        let place = place.filter(|_| after > 0);
        let description = description.clone().or(kept_description).unwrap_or_default();
        let newest = values.last().ok_or_else(|| WriteError::Failed("there is no value".into()))?;
        let payload = record::encode(description.clone(), place, terms.clone(), newest)
            .map_err(|error| WriteError::Failed(error.to_string()))?;
        if payload.len() + HEADER_BYTES > self.connection.client.max_payload() {
            return Err(WriteError::TooLarge(self.connection.client.max_payload()));
        }
        Ok(self.publish(&write.name, Some(payload), after).await?.map(|number| {
            let name = write.name.clone();
            let place = place.unwrap_or(number);
            let values = values.to_vec();
            (number, Content::Record(Record { name, description, place, values, terms: terms.clone() }))
        }))
    }

    /// Writes a record, or a deletion. `None` if the key is no longer at revision `after`.
    async fn publish(
        &self,
        name: &str,
        payload: Option<Bytes>,
        after: u64,
    ) -> Result<Option<u64>, WriteError> {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, after.to_string());
        if payload.is_none() {
            headers.insert("KV-Operation", "DEL");
        }
        let subject = format!("$KV.{}.{}", self.connection.bucket, record::key(name));
        let sent =
            self.connection.jetstream.publish_with_headers(subject, headers, payload.unwrap_or_default());
        match sent.await.map_err(unavailable)?.await {
            Ok(ack) => Ok(Some(ack.sequence)),
            Err(error) => {
                let answer = std::error::Error::source(&error)
                    .and_then(|source| source.downcast_ref::<jetstream::Error>());
                refusal(answer.map(jetstream::Error::error_code), &error).map_or(Ok(None), Err)
            }
        }
    }
}

/// `None` for a lost race, which is tried again.
fn refusal(code: Option<ErrorCode>, cause: impl std::fmt::Display) -> Option<WriteError> {
    match code {
        Some(ErrorCode::STREAM_WRONG_LAST_SEQUENCE | ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT) => None,
        Some(ErrorCode::STREAM_MESSAGE_EXCEEDS_MAXIMUM) => Some(WriteError::TooLargeForBucket),
        _ => Some(unavailable(cause)),
    }
}

fn unavailable(cause: impl std::fmt::Display) -> WriteError {
    WriteError::Unavailable(format!("NATS: {cause}"))
}

impl Store for Nats {
    fn status(&self) -> Arc<dyn Status> {
        self.connection.clone()
    }

    /// Writes to one name take turns, and different names go at once.
    async fn commit(&mut self, writes: Vec<Write>) -> Committed {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (index, write) in writes.iter().enumerate() {
            by_name.entry(&write.name).or_default().push(index);
        }
        let nats = &*self;
        let writes = &writes;
        let lanes = by_name.into_iter().map(|(name, indexes)| async move {
            let mut known = nats.known.get(name).cloned().unwrap_or_default();
            let mut outcomes = Vec::new();
            let mut events = Vec::new();
            for index in indexes {
                outcomes.push((index, nats.write(&writes[index], &mut known, &mut events).await));
            }
            (name.clone(), known, outcomes, events)
        });
        let mut all_outcomes = Vec::new();
        let mut all_events = Vec::new();
        for (name, known, outcomes, events) in join_all(lanes).await {
            match (known.revision, &known.state) {
                (0, BucketState::Absent) => self.known.remove(&name),
                _ => self.known.insert(name, known),
            };
            all_outcomes.extend(outcomes);
            all_events.extend(events);
        }
        all_outcomes.sort_unstable_by_key(|(index, _)| *index);
        Committed {
            outcomes: all_outcomes.into_iter().map(|(_, outcome)| outcome).collect(),
            events: all_events,
        }
    }

    async fn others_writes(&mut self) -> Vec<Event> {
        match self.seen.recv().await {
            Some(Seen::One(revision)) => self.see(revision, u64::gt).into_iter().collect(),
            Some(Seen::Everything(revisions)) => self.adopt(revisions),
            Some(Seen::Outage(stopped)) => {
                self.connection.is_current.store(false, Ordering::Relaxed);
                drop(stopped);
                Vec::new()
            }
            None => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_of_nats_codes_for_a_lost_race_are_tried_again() {
        let outcome = |code: u64| refusal(Some(serde_json::from_value(code.into()).unwrap()), "");
        assert!(outcome(10071).is_none() && outcome(10164).is_none());
        assert!(matches!(outcome(10039), Some(WriteError::Unavailable(_))));
    }
}
