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
    report::Timestamp,
    resources::{
        messages::{Event, Record},
        store::{
            decision::{Decision, Stored, decide},
            interface::{Change, Write, WriteError, Written},
        },
    },
};

/// NATS counts headers towards `max_payload`.
const HEADER_BYTES: usize = 80;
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
    Answered(Result<Written, WriteError>),
    Written(Written, Known, Event),
    LostRace,
    /// The write would be refused, but on a message that may be outdated.
    NeedsBarrier,
}

impl<'a> NameWrites<'a> {
    pub fn new(name: &'a Arc<str>) -> Self {
        Self { name, waiting: VecDeque::new(), outcomes: Vec::new(), written: Vec::new(), races: 0 }
    }

    /// Goes on until all writes have an outcome, or the next one needs a barrier first.
    pub async fn run(&mut self, target: &Target<'_>, known: Known, is_current: bool) {
        if let Err(cause) = self.try_run(target, known, is_current).await {
            self.fail(&cause);
        }
    }

    pub fn fail(&mut self, cause: &WriteError) {
        self.outcomes.extend(self.waiting.drain(..).map(|(index, _)| (index, Err(cause.clone()))));
    }

    async fn try_run(
        &mut self,
        target: &Target<'_>,
        mut known: Known,
        mut is_current: bool,
    ) -> Result<(), WriteError> {
        while let Some(&(index, write)) = self.waiting.front() {
            let outcome = match target.attempt(write, &known, is_current).await? {
                Attempt::Answered(outcome) => outcome,
                Attempt::Written(written, now_known, event) => {
                    known = now_known;
                    is_current = true;
                    self.written.push((known.clone(), event));
                    Ok(written)
                }
                Attempt::LostRace if self.races == MAX_RACES => {
                    return Err(WriteError::Unavailable("other replicas keep writing to this name".into()));
                }
                Attempt::LostRace => {
                    self.races += 1;
                    known = target.fetch(self.name, known).await?;
                    is_current = false;
                    continue;
                }
                Attempt::NeedsBarrier => return Ok(()),
            };
            self.races = 0;
            self.waiting.pop_front();
            self.outcomes.push((index, outcome));
        }
        Ok(())
    }
}

impl Target<'_> {
    /// An error means that NATS cannot be reached, so the writes behind this one need not be tried.
    async fn attempt(&self, write: &Write, known: &Known, is_current: bool) -> Result<Attempt, WriteError> {
        let decision = match &known.state {
            KeyState::Present(stored) => decide(write, Some(stored), Timestamp::now()),
            KeyState::Absent => decide(write, None, Timestamp::now()),
            KeyState::Unreadable(cause) => {
                Err(WriteError::Failed(format!("the stored record is unreadable: {cause}")))
            }
        };
        let name = write.name.clone();
        let attempt = match (decision, &write.change) {
            (Ok(Decision::Put { description, place }), Change::Put { values, terms, .. }) => {
                let is_new = place.is_none();
                let newest = values.last().ok_or_else(|| WriteError::Failed("there is no value".into()))?;
                let payload = record::encode(description.clone(), place, terms.clone(), newest);
                self.send(&name, known, Some(payload)).await.map(|sequence| {
                    let Some(sequence) = sequence else { return Attempt::LostRace };
                    let record = Record {
                        name,
                        description,
                        place: place.unwrap_or(sequence),
                        revision: self.progress.epoch.plus(sequence),
                        values: values.clone(),
                        terms: terms.clone(),
                    };
                    let known = Known { sequence, state: KeyState::Present(Stored::of(&record)) };
                    Attempt::Written(Written::put(is_new, record.revision), known, Event::Stored(record))
                })
            }
            (Ok(Decision::Delete), _) => self.send(&name, known, None).await.map(|sequence| {
                let Some(sequence) = sequence else { return Attempt::LostRace };
                let known = Known { sequence, state: KeyState::Absent };
                Attempt::Written(Written::Removed, known, Event::Removed(name))
            }),
            // Nobody waits for an expiry, so it can be passed over on an outdated copy too.
            (_, Change::Put { .. } | Change::Delete) if !is_current => Ok(Attempt::NeedsBarrier),
            (Ok(_), _) => Ok(Attempt::Answered(Ok(Written::NotFound))),
            (Err(refusal), _) => Err(refusal),
        };
        match attempt {
            Err(WriteError::Unavailable(cause)) => Err(WriteError::Unavailable(cause)),
            Err(refusal) => Ok(Attempt::Answered(Err(refusal))),
            Ok(attempt) => Ok(attempt),
        }
    }

    /// Writes a record, or a deletion. `None` if the key has changed since it was `known`.
    async fn send(
        &self,
        name: &str,
        known: &Known,
        payload: Option<Bytes>,
    ) -> Result<Option<u64>, WriteError> {
        let max_payload = self.connection.client.max_payload();
        if payload.as_ref().is_some_and(|payload| payload.len() + HEADER_BYTES > max_payload) {
            return Err(WriteError::TooLarge(max_payload));
        }
        let sequence = self.connection.replace(&record::key(name), known.sequence, payload).await?;
        if sequence.is_some_and(|sequence| sequence <= self.progress.sequence) {
            return Err(WriteError::Unavailable("the NATS bucket has just been replaced".into()));
        }
        Ok(sequence)
    }

    /// Asks NATS for the key's last message. A leader that has been replaced may answer with an old one.
    async fn fetch(&self, name: &Arc<str>, before: Known) -> Result<Known, WriteError> {
        match self.bucket.entry(record::key(name)).await {
            Ok(Some(entry)) => Ok(record::decode(name, &entry, self.progress.epoch).0),
            // The key was purged, which no watch reports, so the replicas still serve its value.
            Ok(None) => Ok(Known { sequence: 0, ..before }),
            Err(cause) => Err(WriteError::Unavailable(format!("NATS: {cause}"))),
        }
    }
}
