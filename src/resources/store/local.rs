//! The store of a single process: memory, with or without a disk behind it.

use std::{collections::HashMap, path::Path, sync::Arc};

use parking_lot::Mutex;

use super::{
    disk::DataFolder,
    interface::{Change, Committed, Existed, OpenError, Status, Store, Write, WriteError},
};
use crate::{
    json::{Json, ValueTag},
    resources::messages::{Event, Record, Terms},
};

#[derive(Clone)]
struct StoredValue {
    description: Arc<str>,
    place: u64,
    etag: Option<ValueTag>,
    terms: Terms,
}

/// The values themselves are held by the catalog.
#[derive(Default)]
pub struct Local {
    known: HashMap<Arc<str>, StoredValue>,
    last_place: u64,
    disk: Option<Arc<Mutex<DataFolder>>>,
}

struct AlwaysThere;

impl Status for AlwaysThere {}

impl Local {
    pub fn on_disk(folder: &Path) -> Result<(Self, Vec<Event>), OpenError> {
        let (disk, mut records) = DataFolder::open(folder)?;
        records.sort_unstable_by_key(|record| record.place);
        let known = records.iter().map(|record| {
            (
                record.name.clone(),
                StoredValue {
                    description: record.description.clone(),
                    place: record.place,
                    etag: record.values.last().map(Json::etag),
                    terms: record.terms.clone(),
                },
            )
        });
        let last_place = records.last().map_or(0, |record| record.place);
        let store = Self { known: known.collect(), last_place, disk: Some(Arc::new(Mutex::new(disk))) };
        Ok((store, records.into_iter().map(Event::Stored).collect()))
    }

    fn set(&mut self, name: Arc<str>, known: Option<StoredValue>) -> Option<StoredValue> {
        match known {
            Some(known) => self.known.insert(name, known),
            None => self.known.remove(&name),
        }
    }
}

impl Store for Local {
    fn status(&self) -> Arc<dyn Status> {
        match &self.disk {
            Some(disk) => disk.lock().file.clone(),
            None => Arc::new(AlwaysThere),
        }
    }

    async fn commit(&mut self, writes: Vec<Write>) -> Committed {
        let copy = (self.disk.is_some() && writes.len() > 1).then(|| writes.clone());
        let together = self.commit_together(writes).await;
        let Some(writes) =
            copy.filter(|_| together.events.is_empty() && together.outcomes.iter().any(Result::is_err))
        else {
            return together;
        };
        // So that one that does not fit fails alone.
        let mut all = Committed::default();
        for write in writes {
            let Committed { outcomes, events } = self.commit_together(vec![write]).await;
            all.outcomes.extend(outcomes);
            all.events.extend(events);
        }
        all
    }
}

impl Local {
    async fn commit_together(&mut self, writes: Vec<Write>) -> Committed {
        let mut committed = Committed::default();
        let mut undo = Vec::new();
        for Write { name, change, conditions } in writes {
            if let Err(unmet) = conditions.check(self.known.get(&name).and_then(|known| known.etag)) {
                committed.outcomes.push(Err(unmet.into()));
                continue;
            }
            if matches!(change, Change::Expire)
                && !self.known.get(&name).is_some_and(|known| known.terms.has_expired())
            {
                committed.outcomes.push(Ok(Existed::No));
                continue;
            }
            let before = self.set(name.clone(), None);
            committed.outcomes.push(Ok(if before.is_some() { Existed::Yes } else { Existed::No }));
            match change {
                Change::Put { description, values, terms } => {
                    let kept = || before.as_ref().map(|before| before.description.clone());
                    let description = description.or_else(kept).unwrap_or_default();
                    let place = before.as_ref().map_or(self.last_place + 1, |before| before.place);
                    self.last_place = self.last_place.max(place);
                    self.set(
                        name.clone(),
                        Some(StoredValue {
                            description: description.clone(),
                            place,
                            etag: values.last().map(Json::etag),
                            terms: terms.clone(),
                        }),
                    );
                    committed.events.push(Event::Stored(Record {
                        name: name.clone(),
                        description,
                        place,
                        values,
                        terms,
                    }));
                }
                Change::Delete | Change::Expire => {
                    committed.events.extend(before.is_some().then(|| Event::Removed(name.clone())))
                }
            }
            undo.push((name, before));
        }
        let Some(disk) = self.disk.clone().filter(|_| !committed.events.is_empty()) else { return committed };
        let events = std::mem::take(&mut committed.events);
        let written = tokio::task::spawn_blocking(move || {
            let mut disk = disk.lock();
            disk.commit(&events).map(|()| events).inspect_err(|_| disk.reopen())
        });
        let cause = match written.await {
            Ok(Ok(events)) => return Committed { events, ..committed },
            Ok(Err(error)) => error,
            Err(panicked) => WriteError::Failed(panicked.to_string()),
        };
        tracing::error!(cause = ?cause.to_string(), "a write to the data folder failed");
        for (name, before) in undo.into_iter().rev() {
            self.set(name, before);
        }
        committed.outcomes.fill(Err(cause));
        committed
    }
}
