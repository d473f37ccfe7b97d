//! The one way into a store. Writes that pile up during a commit become the next commit.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tokio::sync::{mpsc, oneshot};

use super::{
    interface::{
        Change, Committed, Existed, Location, OpenError, Status, Store, StoreOptions, Write, WriteError,
    },
    local::Local,
    quota::Quota,
    uploads::{Upload, Uploads},
};
use crate::{
    access::Principal,
    conditions::Conditions,
    limits::NAME_BYTES,
    resources::{
        Resources,
        messages::{Changed, Event},
    },
    supervise::{Kind, Supervisor},
};

/// With this many writes waiting, publishers wait too.
const WAITING_WRITES: usize = 256;
/// An event is offered again when the registry panics over it, but not for ever.
const ATTEMPTS: usize = 10;

/// Who waits for a write, and the memory that it holds until then.
struct Writer {
    answer: oneshot::Sender<Result<(Existed, Changed), WriteError>>,
    _upload: Option<Upload>,
}

#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreReport {
    pub place: String,
    pub is_available: bool,
    pub bytes: usize,
    pub most_bytes: usize,
}

pub struct Publisher {
    place: String,
    stored_bytes: Arc<std::sync::atomic::AtomicUsize>,
    most_bytes: usize,
    writes: mpsc::Sender<(Write, Writer)>,
    uploads: Uploads,
    status: Arc<dyn Status>,
    resources: Arc<Resources>,
}

impl Publisher {
    /// Opens the store on this arbiter, and registers what it holds.
    pub async fn open(
        options: StoreOptions,
        resources: Arc<Resources>,
        supervisor: &Supervisor,
    ) -> Result<Self, OpenError> {
        let (place, most_bytes) = (options.location.to_string(), options.most_bytes);
        Ok(match options.location {
            Location::Memory => {
                Self::start((Local::default(), Vec::new()), place, most_bytes, resources, supervisor).await
            }
            Location::Disk(folder) => {
                Self::start(Local::on_disk(&folder)?, place, most_bytes, resources, supervisor).await
            }
            #[cfg(feature = "nats")]
            Location::Nats { url, bucket } => {
                let nats =
                    super::nats::Nats::open(&url, &bucket, options.nats_credentials.as_deref(), supervisor)
                        .await?;
                Self::start(nats, place, most_bytes, resources, supervisor).await
            }
        })
    }

    async fn start(
        (store, held): (impl Store, Vec<Event>),
        place: String,
        most_bytes: usize,
        resources: Arc<Resources>,
        supervisor: &Supervisor,
    ) -> Self {
        let (status, (writes, waiting)) = (store.status(), mpsc::channel(WAITING_WRITES));
        let mut committer = Committer {
            store,
            waiting,
            unapplied: held.into(),
            quota: Quota::new(most_bytes),
            resources: resources.clone(),
            supervisor: supervisor.clone(),
        };
        committer.apply().await;
        let stored_bytes = committer.quota.bytes.clone();
        supervisor.keep_running(Kind::Store, committer, Committer::run);
        Self { place, stored_bytes, most_bytes, writes, uploads: Uploads::default(), status, resources }
    }

    pub fn report(&self) -> StoreReport {
        StoreReport {
            place: self.place.clone(),
            is_available: self.is_available(),
            bytes: self.stored_bytes.load(std::sync::atomic::Ordering::Relaxed),
            most_bytes: self.most_bytes,
        }
    }

    pub fn is_available(&self) -> bool {
        !self.writes.is_closed() && self.status.is_available()
    }

    pub fn most_value_bytes(&self) -> usize {
        self.status.most_value_bytes()
    }

    /// Refuses a name before its value has been sent.
    pub fn begin(&self, principal: &Principal, name: &str) -> Result<Upload, WriteError> {
        match () {
            () if !principal.may_publish(name) => Err(WriteError::Forbidden),
            () if name.len() > NAME_BYTES => Err(WriteError::LongName),
            () if self.resources.is_owned(name) => Err(WriteError::Owned),
            () => Ok(self.uploads.begin()),
        }
    }

    pub async fn write(
        &self,
        principal: &Principal,
        name: &Arc<str>,
        change: Change,
        conditions: Conditions,
        upload: Option<Upload>,
    ) -> Result<Existed, WriteError> {
        if !principal.may_publish(name) {
            return Err(WriteError::Forbidden);
        }
        if let Some(entry) = self.resources.catalog.get(name) {
            entry.inbox.comfortable().await;
        }
        let (answer, answered) = oneshot::channel();
        let _ = self
            .writes
            .send((Write { name: name.clone(), change, conditions }, Writer { answer, _upload: upload }))
            .await;
        let interrupted =
            |_| WriteError::Unavailable("it was interrupted, and may have stored the value".into());
        let (existed, change) = answered.await.map_err(interrupted)??;
        self.resources.announced(change).await;
        Ok(existed)
    }
}

struct Committer<S> {
    store: S,
    waiting: mpsc::Receiver<(Write, Writer)>,
    /// What is stored stays here until the registry has it, so that a panic loses none.
    unapplied: VecDeque<Event>,
    quota: Quota,
    resources: Arc<Resources>,
    supervisor: Supervisor,
}

impl<S: Store> Committer<S> {
    async fn run(&mut self) {
        let mut group = Vec::new();
        loop {
            self.apply().await;
            tokio::select! {
                events = self.store.others_writes() => self.unapplied.extend(events),
                count = self.waiting.recv_many(&mut group, WAITING_WRITES) => match count {
                    0 => return,
                    _ => self.commit(std::mem::take(&mut group)).await,
                },
            }
        }
    }

    async fn commit(&mut self, group: Vec<(Write, Writer)>) {
        let (writes, writers) = self.admit(group);
        let names: Vec<_> = writes.iter().map(|write| write.name.clone()).collect();
        let Committed { outcomes, events } = self.store.commit(writes).await;
        self.unapplied.extend(events);
        self.supervisor.fault_point(Kind::Store);
        let changes = self.apply().await;
        let unapplied = || WriteError::Failed("it is stored, but the registry keeps failing".into());
        for ((writer, outcome), name) in writers.into_iter().zip(outcomes).zip(names) {
            let change = changes.as_ref().map(|changes| changes.get(&name).copied()).ok_or_else(unapplied);
            let _ = writer.answer.send(outcome.and_then(|existed| Ok((existed, change?))));
        }
    }

    /// Answers the writes that are refused, and returns the others.
    fn admit(&self, group: Vec<(Write, Writer)>) -> (Vec<Write>, Vec<Writer>) {
        let mut admission = self.quota.admission(&self.resources);
        let admitted = group.into_iter().filter_map(|(write, writer)| match admission.admit(&write).err() {
            Some(error) => writer.answer.send(Err(error)).ok().and(None),
            None => Some((write, writer)),
        });
        admitted.unzip()
    }

    /// The changes to the list that the events made, by name. `None` if the registry failed on one.
    async fn apply(&mut self) -> Option<HashMap<Arc<str>, u64>> {
        let (mut changes, mut has_failed, mut attempts) = (HashMap::new(), false, 0);
        while let Some(event) = self.unapplied.front() {
            attempts += 1;
            match self.resources.apply(event.clone()).await {
                Ok(change) => changes.extend(change.map(|number| (event.name().clone(), number))),
                Err(_) if attempts < ATTEMPTS => continue,
                Err(_) => has_failed = true,
            }
            attempts = 0;
            self.quota.note(event);
            self.unapplied.pop_front();
        }
        (!has_failed).then_some(changes)
    }
}
