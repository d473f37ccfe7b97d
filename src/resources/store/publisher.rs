//! The one way into a store. Writes that pile up during a commit become the next commit.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{mpsc, oneshot};

use super::{
    expiries::Expiries,
    interface::{
        Change, Committed, Existed, Location, OpenError, Status, Store, StoreOptions, Write, WriteError,
    },
    local::Local,
    quota::Quota,
    uploads::{Upload, Uploads},
};
use crate::{
    access::{Principal, Shares},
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

/// Expiries that could not be stored are tried again after this long.
const EXPIRY_RETRY: Duration = Duration::from_millis(250);

/// Who waits for a write, and the memory that it holds until then.
struct StoreWriter {
    answer: oneshot::Sender<Result<(Existed, Changed), WriteError>>,
    _upload: Option<Upload>,
}

#[derive(serde::Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StoreReport {
    pub place: String,
    pub is_available: bool,
    pub bytes: usize,
    pub max_bytes: usize,
}

pub struct Publisher {
    place: String,
    stored_bytes: Arc<std::sync::atomic::AtomicUsize>,
    max_bytes: usize,
    writes: mpsc::Sender<(Write, StoreWriter)>,
    uploads: Uploads,
    status: Arc<dyn Status>,
    resources: Arc<Resources>,
    /// What was stored with a note when the store was opened.
    #[cfg(feature = "news")]
    pub noted_at_start: Vec<crate::resources::messages::Record>,
    /// Present if the store is NATS, which replicas then use for more.
    #[cfg(feature = "nats")]
    pub nats: Option<Arc<super::nats::Connection>>,
}

impl Publisher {
    /// Opens the store on this arbiter, and registers what it holds.
    pub async fn open(
        options: StoreOptions,
        resources: Arc<Resources>,
        shares: Arc<Shares>,
        supervisor: &Supervisor,
    ) -> Result<Self, OpenError> {
        let quota = Quota::new(options.max_bytes, shares);
        Ok(match &options.location {
            Location::Memory => {
                Self::start((Local::default(), Vec::new()), &options, quota, resources, supervisor).await
            }
            Location::Disk(folder) => {
                Self::start(Local::on_disk(folder)?, &options, quota, resources, supervisor).await
            }
            #[cfg(feature = "nats")]
            Location::Nats { url, bucket } => {
                let opened =
                    super::nats::Nats::open(url, bucket, options.nats_credentials.as_deref(), supervisor)
                        .await?;
                let nats = Some(opened.0.connection.clone());
                Self { nats, ..Self::start(opened, &options, quota, resources, supervisor).await }
            }
        })
    }

    async fn start(
        (store, held): (impl Store, Vec<Event>),
        options: &StoreOptions,
        quota: Quota,
        resources: Arc<Resources>,
        supervisor: &Supervisor,
    ) -> Self {
        let status = store.status();
        #[cfg(feature = "news")]
        let noted_at_start = Vec::from_iter(held.iter().filter_map(|event| match event {
            Event::Stored(record) if record.terms.note.is_some() => Some(record.clone()),
            _ => None,
        }));
        let (writes, waiting) = mpsc::channel(WAITING_WRITES);
        let mut committer = Committer {
            store,
            waiting,
            unapplied: held.into(),
            quota,
            expiries: Expiries::default(),
            next_expiry_attempt: Instant::now(),
            resources: resources.clone(),
            supervisor: supervisor.clone(),
        };
        committer.apply().await;
        committer.expire().await;
        let stored_bytes = committer.quota.bytes.clone();
        supervisor.keep_running(Kind::Store, committer, Committer::run);
        Self {
            place: options.location.to_string(),
            stored_bytes,
            max_bytes: options.max_bytes,
            writes,
            uploads: Uploads::default(),
            status,
            resources,
            #[cfg(feature = "news")]
            noted_at_start,
            #[cfg(feature = "nats")]
            nats: None,
        }
    }

    pub fn report(&self) -> StoreReport {
        StoreReport {
            place: self.place.clone(),
            is_available: self.is_available(),
            bytes: self.stored_bytes.load(std::sync::atomic::Ordering::Relaxed),
            max_bytes: self.max_bytes,
        }
    }

    pub fn is_available(&self) -> bool {
        !self.writes.is_closed() && self.status.is_available()
    }

    pub fn max_value_bytes(&self) -> usize {
        self.status.max_value_bytes()
    }

    /// Refuses a name before its value has been sent.
    pub fn begin(&self, principal: &Principal, name: &str) -> Result<Upload, WriteError> {
        if !principal.may_publish(name) {
            return Err(WriteError::Forbidden);
        }
        if name.len() > NAME_BYTES {
            return Err(WriteError::LongName);
        }
        if self.resources.is_owned(name) {
            return Err(WriteError::Owned);
        }
        Ok(self.uploads.begin())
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
            .send((Write { name: name.clone(), change, conditions }, StoreWriter { answer, _upload: upload }))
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
    waiting: mpsc::Receiver<(Write, StoreWriter)>,
    /// What is stored stays here until the registry has it, so that a panic loses none.
    unapplied: VecDeque<Event>,
    quota: Quota,
    expiries: Expiries,
    next_expiry_attempt: Instant,
    resources: Arc<Resources>,
    supervisor: Supervisor,
}

impl<S: Store> Committer<S> {
    async fn run(&mut self) {
        let mut group = Vec::new();
        loop {
            self.apply().await;
            if self.time_to_expiry() == Some(Duration::ZERO) {
                self.expire().await;
            }
            let until_expiry = self.time_to_expiry();
            tokio::select! {
                () = tokio::time::sleep(until_expiry.unwrap_or_default()), if until_expiry.is_some() => {}
                events = self.store.others_writes() => self.unapplied.extend(events),
                count = self.waiting.recv_many(&mut group, WAITING_WRITES) => match count {
                    0 => return,
                    _ => self.commit(std::mem::take(&mut group)).await,
                },
            }
        }
    }

    fn time_to_expiry(&self) -> Option<Duration> {
        let until_retry = self.next_expiry_attempt.saturating_duration_since(Instant::now());
        Some(self.expiries.time_to_next_look()?.max(until_retry))
    }

    async fn expire(&mut self) {
        let write = |name: &Arc<str>| Write {
            name: name.clone(),
            change: Change::Expire,
            conditions: Conditions::default(),
        };
        let writes = Vec::from_iter(self.expiries.due().map(write));
        let Committed { events, .. } = self.store.commit(writes).await;
        if events.is_empty() {
            self.next_expiry_attempt = Instant::now() + EXPIRY_RETRY;
        }
        self.unapplied.extend(events);
        self.apply().await;
    }

    async fn commit(&mut self, group: Vec<(Write, StoreWriter)>) {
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
    fn admit(&self, group: Vec<(Write, StoreWriter)>) -> (Vec<Write>, Vec<StoreWriter>) {
        let mut admission = self.quota.admission(&self.resources);
        let admitted = group.into_iter().filter_map(|(write, writer)| match admission.admit(&write).err() {
            Some(error) => writer.answer.send(Err(error)).ok().and(None),
            None => Some((write, writer)),
        });
        admitted.unzip()
    }

    /// The changes to the list that the events made, by name. `None` if the registry failed on one.
    async fn apply(&mut self) -> Option<HashMap<Arc<str>, u64>> {
        let mut changes = HashMap::new();
        let mut has_failed = false;
        let mut attempts = 0;
        while let Some(event) = self.unapplied.front() {
            attempts += 1;
            match self.resources.apply(event.clone()).await {
                Ok(change) => changes.extend(change.map(|number| (event.name().clone(), number))),
                Err(_) if attempts < ATTEMPTS => continue,
                Err(_) => has_failed = true,
            }
            attempts = 0;
            self.quota.note(event);
            self.expiries.note(event);
            self.unapplied.pop_front();
        }
        (!has_failed).then_some(changes)
    }
}
