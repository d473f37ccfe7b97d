//! The one way into a store, for every protocol and route.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::{mpsc, oneshot};

use super::{
    committer::{Committer, Outcome, QueuedWrite, WAITING_WRITES},
    interface::{Change, Location, OpenError, Status, Store, StoreOptions, Write, WriteError, Written},
    local::Local,
    quota::Quota,
    uploads::{Upload, Uploads},
};
use crate::{
    access::{Principal, Shares},
    common::limits::NAME_BYTES,
    resources::{Resources, messages::Event},
    supervise::Supervisor,
};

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
    stored_bytes: Arc<AtomicUsize>,
    max_bytes: usize,
    writes: mpsc::Sender<QueuedWrite>,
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

/// A write that has its place in the store's queue.
pub struct Submitted<'a> {
    outcome: oneshot::Receiver<Outcome>,
    resources: &'a Resources,
}

impl Submitted<'_> {
    /// Resolves once the write is stored, and any change to the list has been announced.
    pub async fn written(self) -> Result<Written, WriteError> {
        let interrupted =
            |_| WriteError::Unavailable("it was interrupted, and may have stored the value".into());
        let (written, change) = self.outcome.await.map_err(interrupted)??;
        self.resources.announced(change).await;
        Ok(written)
    }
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
                Self::start((Local::in_memory(), Vec::new()), &options, quota, resources, supervisor).await
            }
            Location::Disk(folder) => {
                Self::start(Local::on_disk(folder)?, &options, quota, resources, supervisor).await
            }
            #[cfg(feature = "nats")]
            Location::Nats { url, bucket } => {
                let opened =
                    super::nats::Nats::open(url, bucket, options.nats_credentials.as_deref()).await?;
                let _ = resources.freshness.set(opened.0.freshness.clone());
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
        #[cfg(feature = "news")]
        let noted_at_start = Vec::from_iter(held.iter().filter_map(|event| match event {
            Event::Stored(record) if record.terms.note.is_some() => Some(record.clone()),
            _ => None,
        }));
        let status = store.status();
        let stored_bytes = quota.bytes.clone();
        let (writes, waiting) = mpsc::channel(WAITING_WRITES);
        Committer::start(store, held, waiting, quota, resources.clone(), supervisor).await;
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
            bytes: self.stored_bytes.load(Ordering::Relaxed),
            max_bytes: self.max_bytes,
        }
    }

    pub fn is_available(&self) -> bool {
        !self.writes.is_closed() && self.status.is_available()
    }

    pub fn max_value_bytes(&self) -> usize {
        self.status.max_value_bytes()
    }

    /// Whether writes take effect in the order in which they were submitted, whatever their names.
    pub fn keeps_order(&self) -> bool {
        self.status.keeps_order()
    }

    /// Refuses a name before its value has been sent.
    pub fn begin(&self, principal: &Principal, name: &str) -> Result<Upload, WriteError> {
        self.check_right(principal, name)?;
        // URL libraries resolve the last two as a path's dots, even if they are percent-encoded.
        if matches!(name, "" | "." | "..") {
            return Err(WriteError::UnusableName);
        }
        Ok(self.uploads.begin())
    }

    fn check_right(&self, principal: &Principal, name: &str) -> Result<(), WriteError> {
        if !principal.may_publish(name) {
            return Err(WriteError::Forbidden);
        }
        if name.len() > NAME_BYTES {
            return Err(WriteError::LongName);
        }
        if self.resources.is_owned(name) {
            return Err(WriteError::Owned);
        }
        Ok(())
    }

    /// Queues a write. `upload` is the memory that was counted while its value arrived, if any was.
    pub async fn submit(
        &self,
        principal: &Principal,
        write: Write,
        upload: Option<Upload>,
    ) -> Result<Submitted<'_>, WriteError> {
        let upload = match &write.change {
            Change::Put { values, .. } if upload.is_none() => {
                let mut upload = self.begin(principal, &write.name)?;
                let bytes = values.iter().map(|value| value.len()).sum();
                if bytes > self.max_value_bytes() {
                    return Err(WriteError::TooLarge(self.max_value_bytes()));
                }
                upload.grow_to(bytes).await;
                Some(upload)
            }
            _ => {
                self.check_right(principal, &write.name)?;
                upload
            }
        };
        if let Some(entry) = self.resources.catalog.get(&write.name) {
            entry.inbox.comfortable().await;
        }
        let (answer, outcome) = oneshot::channel();
        let _ = self.writes.send(QueuedWrite { write, answer, upload }).await;
        Ok(Submitted { outcome, resources: &self.resources })
    }

    pub async fn write(
        &self,
        principal: &Principal,
        write: Write,
        upload: Option<Upload>,
    ) -> Result<Written, WriteError> {
        self.submit(principal, write, upload).await?.written().await
    }
}
