//! One commit's writes to one name, which take turns.
//!
//! A write may be decided on any message that the key has had, because NATS stores it only if that message is
//! still the last. A refusal writes nothing, so NATS cannot check it. It is given only on a message that is known
//! to have been the last at some moment after the writes were asked for.

use std::{collections::VecDeque, sync::Arc};

use async_nats::jetstream::kv;
use bytes::Bytes;

use super::{
    connection::Connection,
    record::{self, KeyState, Known},
    snapshot::Progress,
};
use crate::{
    common::report::Timestamp,
    resources::{
        messages::{Event, Record},
        store::{
            decision::{Decision, Stored, decide},
            interface::{Change, Write, WriteError, Written},
        },
    },
};

const MAX_RACES: usize = 100;

/// Where writes go.
pub struct Target<'a> {
    pub connection: &'a Connection,
    pub bucket: &'a kv::Store,
    pub progress: Progress,
}

pub struct NameWrites<'a> {
    pub name: &'a Arc<str>,
    /// Each with its index in the commit.
    pub waiting: VecDeque<(usize, &'a Write)>,
    pub outcomes: Vec<(usize, Result<Written, WriteError>)>,
    /// What has been written, for the replica's copy.
    pub written: Vec<(Known, Event)>,
    races: usize,
}

enum Attempt {
    Written(Written, Known, Box<Event>),
    NothingToDelete,
    LostRace,
    /// The write would be refused, but on a message that may be outdated.
    NeedsBarrier,
}

impl<'a> NameWrites<'a> {
    pub fn new(name: &'a Arc<str>) -> Self {
        Self { name, waiting: VecDeque::new(), outcomes: Vec::new(), written: Vec::new(), races: 0 }
    }

    /// Goes on until all writes have an outcome, or the next one needs a barrier first.
    pub async fn run(&mut self, target: &Target<'_>, mut known: Known, mut is_current: bool) {
        while let Some(&(index, write)) = self.waiting.front() {
            let outcome = match target.attempt(write, &known, is_current).await {
                Ok(Attempt::Written(written, now_known, event)) => {
                    known = now_known;
                    is_current = true;
                    self.written.push((known.clone(), *event));
                    Ok(written)
                }
                Ok(Attempt::NothingToDelete) => Ok(Written::NotFound),
                Ok(Attempt::LostRace) if self.races == MAX_RACES => {
                    Err(WriteError::Unavailable("other replicas keep writing to this name".into()))
                }
                Ok(Attempt::LostRace) => {
                    self.races += 1;
                    is_current = false;
                    match target.fetch(self.name, known).await {
                        Ok(fetched) => known = fetched,
                        Err(cause) => return self.fail(&cause),
                    }
                    continue;
                }
                Ok(Attempt::NeedsBarrier) => return,
                // Each write behind this one would only wait for a timeout of its own.
                Err(cause @ WriteError::Unavailable(_)) => return self.fail(&cause),
                Err(refusal) => Err(refusal),
            };
            self.races = 0;
            self.waiting.pop_front();
            self.outcomes.push((index, outcome));
        }
    }

    /// Fails all the writes that are still waiting.
    pub fn fail(&mut self, cause: &WriteError) {
        self.outcomes.extend(self.waiting.drain(..).map(|(index, _)| (index, Err(cause.clone()))));
    }
}

impl Target<'_> {
    async fn attempt(&self, write: &Write, known: &Known, is_current: bool) -> Result<Attempt, WriteError> {
        let decision = match &known.state {
            KeyState::Present(stored) => decide(write, Some(stored), Timestamp::now()),
            KeyState::Absent => decide(write, None, Timestamp::now()),
            KeyState::Unreadable(cause) => {
                Err(WriteError::Failed(format!("the stored record is unreadable: {cause}")))
            }
        };
        let name = write.name.clone();
        match (decision, &write.change) {
            (Ok(Decision::Put { description, place }), Change::Put { values, terms, .. }) => {
                let newest = values.last().ok_or_else(|| WriteError::Failed("there is no value".into()))?;
                let payload = record::encode(description.clone(), place, terms.clone(), newest);
                let Some(sequence) = self.send(&name, known, Some(payload)).await? else {
                    return Ok(Attempt::LostRace);
                };
                let record = Record {
                    name,
                    description,
                    place: place.unwrap_or(sequence),
                    revision: self.progress.epoch.plus(sequence),
                    values: values.clone(),
                    terms: terms.clone(),
                };
                let known = Known { sequence, state: KeyState::Present(Stored::of(&record)) };
                Ok(Attempt::Written(
                    Written::put(place.is_none(), record.revision),
                    known,
                    Event::Stored(record).into(),
                ))
            }
            (Ok(Decision::Delete), _) => {
                let Some(sequence) = self.send(&name, known, None).await? else {
                    return Ok(Attempt::LostRace);
                };
                let known = Known { sequence, state: KeyState::Absent };
                Ok(Attempt::Written(Written::Removed, known, Event::Removed(name).into()))
            }
            // Nobody waits for an expiry, so that can be passed over on an outdated copy too.
            (_, Change::Put { .. } | Change::Delete) if !is_current => Ok(Attempt::NeedsBarrier),
            (Ok(_), _) => Ok(Attempt::NothingToDelete),
            (Err(refusal), _) => Err(refusal),
        }
    }

    /// Writes a record, or a deletion. `None` if the key has changed since it was `known`.
    async fn send(
        &self,
        name: &str,
        known: &Known,
        payload: Option<Bytes>,
    ) -> Result<Option<u64>, WriteError> {
        let sequence =
            self.connection.replace(&self.bucket.name, &record::key(name), known.sequence, payload).await?;
        if sequence.is_some_and(|sequence| sequence <= self.progress.sequence) {
            return Err(WriteError::Unavailable("the NATS bucket has just been replaced".into()));
        }
        Ok(sequence)
    }

    /// Asks NATS for the key's last message. A server that is behind may answer with an old one, or with none.
    async fn fetch(&self, name: &Arc<str>, before: Known) -> Result<Known, WriteError> {
        match self.bucket.entry(record::key(name)).await {
            Ok(Some(entry)) if entry.revision > before.sequence => {
                Ok(record::decode(name, &entry, self.progress.epoch).0)
            }
            Ok(_) => Ok(before),
            Err(cause) => Err(WriteError::Unavailable(format!("NATS: {cause}"))),
        }
    }
}
