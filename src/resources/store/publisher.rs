//! The one way into a store. Writes that pile up during a commit become the next commit.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::{mpsc, oneshot};

use super::{
    Change, Committed, Event, Existed, Location, OpenError, Status, Store, Write, WriteError, local::Local,
};
use crate::{
    limits::{NAME_BYTES, RESOURCES},
    resources::{
        Resources,
        registry::{Apply, Flush},
    },
};

/// With this many writes waiting, publishers wait too.
const WAITING_WRITES: usize = 256;
/// An event is offered again when the registry panics over it, but not for ever.
const ATTEMPTS: usize = 10;

type Answer = oneshot::Sender<Result<Existed, WriteError>>;

pub struct Publisher {
    writes: mpsc::Sender<(Write, Answer)>,
    status: Arc<dyn Status>,
    resources: Arc<Resources>,
}

impl Publisher {
    /// Opens the store on this arbiter, and registers what it holds.
    pub async fn open(location: Location, resources: Arc<Resources>) -> Result<Self, OpenError> {
        Ok(match location {
            Location::Memory => Self::start((Local::default(), Vec::new()), resources).await,
            Location::Disk(folder) => Self::start(Local::on_disk(&folder)?, resources).await,
            #[cfg(feature = "nats")]
            Location::Nats { url, bucket } => {
                Self::start(super::nats::Nats::open(&url, &bucket).await?, resources).await
            }
        })
    }

    async fn start((store, held): (impl Store, Vec<Event>), resources: Arc<Resources>) -> Self {
        apply(&resources, held).await;
        let (status, (writes, waiting)) = (store.status(), mpsc::channel(WAITING_WRITES));
        actix::spawn(run(store, waiting, resources.clone()));
        Self { writes, status, resources }
    }

    pub fn is_available(&self) -> bool {
        !self.writes.is_closed() && self.status.is_available()
    }

    pub fn most_value_bytes(&self) -> usize {
        self.status.most_value_bytes()
    }

    /// Refuses a name before its value has been sent.
    pub fn check_name(&self, name: &str) -> Result<(), WriteError> {
        if name.len() > NAME_BYTES {
            return Err(WriteError::LongName);
        }
        if self.resources.is_owned(name) { Err(WriteError::Owned) } else { Ok(()) }
    }

    pub async fn write(&self, name: &Arc<str>, change: Change) -> Result<Existed, WriteError> {
        if let Some(entry) = self.resources.catalog.get(name) {
            entry.inbox.comfortable().await;
        }
        let (answer, answered) = oneshot::channel();
        let _ = self.writes.send((Write { name: name.clone(), change }, answer)).await;
        answered.await.unwrap_or_else(|_| Err(WriteError::Unavailable("it has stopped".into())))
    }
}

async fn run(mut store: impl Store, mut waiting: mpsc::Receiver<(Write, Answer)>, resources: Arc<Resources>) {
    let mut group = Vec::new();
    loop {
        tokio::select! {
            events = store.news() => drop(apply(&resources, events).await),
            count = waiting.recv_many(&mut group, WAITING_WRITES) => {
                if count == 0 {
                    return;
                }
                let (writes, answers) = admit(group.drain(..), &resources);
                let Committed { outcomes, events } = store.commit(writes).await;
                let was_applied = apply(&resources, events).await;
                let unapplied = || WriteError::Failed("it is stored, but the registry keeps failing".into());
                for (answer, outcome) in answers.into_iter().zip(outcomes) {
                    let _ = answer.send(outcome.and_then(|existed| was_applied.then_some(existed).ok_or_else(unapplied)));
                }
            }
        }
    }
}

/// Answers the writes that are refused, and returns the others.
fn admit(group: impl Iterator<Item = (Write, Answer)>, resources: &Resources) -> (Vec<Write>, Vec<Answer>) {
    let mut new_names = HashSet::new();
    let mut refusal = |write: &Write| {
        if resources.is_owned(&write.name) {
            return Some(WriteError::Owned);
        }
        let is_known = resources.catalog.get(&write.name).is_some() || new_names.contains(&write.name);
        if !is_known && matches!(write.change, Change::Put { .. }) {
            if resources.catalog.len() + new_names.len() >= RESOURCES {
                return Some(WriteError::TooMany);
            }
            new_names.insert(write.name.clone());
        }
        None
    };
    let admitted = group.filter_map(|(write, answer)| match refusal(&write) {
        Some(error) => answer.send(Err(error)).ok().and(None),
        None => Some((write, answer)),
    });
    admitted.unzip()
}

async fn apply(resources: &Resources, events: Vec<Event>) -> bool {
    let mut all_applied = true;
    'events: for event in events {
        for _ in 0..ATTEMPTS {
            if resources.registry.send(Apply(event.clone())).await.is_ok() {
                continue 'events;
            }
        }
        all_applied = false;
    }
    resources.registry.send(Flush).await.is_ok() && all_applied
}
