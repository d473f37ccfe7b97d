//! The store of a single process: memory, with or without a disk behind it.

use std::{collections::HashMap, path::Path, sync::Arc};

use parking_lot::Mutex;

use super::{
    decision::{Decision, Stored, decide},
    disk::DataFolder,
    interface::{Change, Committed, OpenError, Status, Store, Write, WriteError, Written},
};
use crate::{
    common::report::Timestamp,
    resources::{
        Revision,
        messages::{Event, Record},
    },
};

pub struct Local {
    known: HashMap<Arc<str>, Stored>,
    last_place: u64,
    last_revision: Revision,
    disk: Option<Arc<Mutex<DataFolder>>>,
}

struct AlwaysThere;

impl Status for AlwaysThere {}

impl Local {
    pub fn in_memory() -> Self {
        Self { known: HashMap::new(), last_place: 0, last_revision: Revision::from_clock(), disk: None }
    }

    pub fn on_disk(folder: &Path) -> Result<(Self, Vec<Event>), OpenError> {
        let (disk, mut records) = DataFolder::open(folder)?;
        records.sort_unstable_by_key(|record| record.place);
        let store = Self {
            known: records.iter().map(|record| (record.name.clone(), Stored::of(record))).collect(),
            last_place: records.last().map_or(0, |record| record.place),
            // The clock covers a folder that was restored from a backup, and the folder a clock that was set back.
            last_revision: disk.last_revision.max(Revision::from_clock()),
            disk: Some(Arc::new(Mutex::new(disk))),
        };
        Ok((store, records.into_iter().map(Event::Stored).collect()))
    }

    /// Carries a write out in memory, and adds the event that it causes.
    fn write(&mut self, write: &Write, events: &mut Vec<Event>) -> Result<Written, WriteError> {
        let name = write.name.clone();
        match (decide(write, self.known.get(&name), Timestamp::now())?, &write.change) {
            (Decision::Put { description, place }, Change::Put { values, terms, .. }) => {
                let is_new = place.is_none();
                self.last_place += u64::from(is_new);
                self.last_revision = self.last_revision.plus(1);
                let record = Record {
                    name: name.clone(),
                    description,
                    place: place.unwrap_or(self.last_place),
                    revision: self.last_revision,
                    values: values.clone(),
                    terms: terms.clone(),
                };
                self.known.insert(name, Stored::of(&record));
                events.push(Event::Stored(record));
                Ok(Written::put(is_new, self.last_revision))
            }
            (Decision::Delete, _) => {
                self.known.remove(&name);
                events.push(Event::Removed(name));
                Ok(Written::Removed)
            }
            _ => Ok(Written::NotFound),
        }
    }

    /// If the disk fails, none of the writes has happened.
    async fn commit_together(&mut self, writes: &[Write]) -> Result<Committed, WriteError> {
        let before = Vec::from_iter(writes.iter().map(|write| self.known.get(&write.name).cloned()));
        let mut events = Vec::new();
        let outcomes = writes.iter().map(|write| self.write(write, &mut events)).collect();
        let disk = match &self.disk {
            Some(disk) if !events.is_empty() => disk.clone(),
            _ => return Ok(Committed { outcomes, events }),
        };
        let written = tokio::task::spawn_blocking(move || {
            let mut disk = disk.lock();
            disk.commit(&events).map(|()| events).inspect_err(|_| disk.reopen())
        });
        let cause = match written.await {
            Ok(Ok(events)) => return Ok(Committed { outcomes, events }),
            Ok(Err(error)) => error,
            Err(panicked) => WriteError::Failed(panicked.to_string()),
        };
        tracing::error!(cause = cause.to_string(), "a write to the data folder failed");
        for (write, stored) in writes.iter().zip(before) {
            match stored {
                Some(stored) => self.known.insert(write.name.clone(), stored),
                None => self.known.remove(&write.name),
            };
        }
        Err(cause)
    }
}

impl Store for Local {
    fn status(&self) -> Arc<dyn Status> {
        match &self.disk {
            Some(disk) => disk.lock().file.clone(),
            None => Arc::new(AlwaysThere),
        }
    }

    async fn commit(&mut self, writes: &[Write]) -> Committed {
        if writes.len() > 1
            && let Ok(committed) = self.commit_together(writes).await
        {
            return committed;
        }
        // One at a time, so that a write which does not fit fails alone.
        let mut all = Committed::default();
        for write in writes.chunks(1) {
            match self.commit_together(write).await {
                Ok(Committed { outcomes, events }) => {
                    all.outcomes.extend(outcomes);
                    all.events.extend(events);
                }
                Err(cause) => all.outcomes.push(Err(cause)),
            }
        }
        all
    }
}
