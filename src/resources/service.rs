//! The way in for all who read, follow or register resources.

use std::sync::{Arc, OnceLock, Weak};

use actix::{Addr, MailboxError};
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::{
    Reading, Resource, ResourceDescriptor,
    callbacks::Callbacks,
    catalog::{Catalog, Entry},
    definition::Source,
    freshness::{Freshness, NotCurrent},
    messages::{Changed, Event, MadeChange, Remove, Replacement, Swap, Upsert},
    pattern::{Pattern, PatternActor},
    registry::{Changes, Registry},
    sink::{PatternSink, ValueSink},
    subscription::{ResourceSubscription, SubscriptionMode, Subscriptions},
};
use crate::{
    access::Principal,
    common::{
        failure::{ActionError, code},
        limits::READER_TIMEOUT,
        metrics::Slots,
    },
    supervise::{Application, Supervisor},
};

pub struct Resources {
    pub changes: Changes,
    pub(super) catalog: Arc<Catalog>,
    registry: Addr<Registry>,
    /// The number of the last change to the list that was announced.
    announced: watch::Receiver<u64>,
    subscriptions: Arc<Subscriptions>,
    refresher: OnceLock<Weak<dyn Refresher>>,
    /// Only a replica has one. Any other server's published values are always current.
    pub(super) freshness: OnceLock<Arc<Freshness>>,
}

/// What a reader asks of a replica.
#[derive(Clone, Copy, PartialEq)]
pub enum Consistency {
    /// The answer has every write that was acknowledged before the read began, on any replica.
    Current,
    /// The answer is the last known state, and comes at once.
    Stale,
}

impl Consistency {
    /// From the protocols' field `stale`.
    pub fn stale_if(stale: Option<bool>) -> Self {
        if stale == Some(true) { Self::Stale } else { Self::Current }
    }
}

/// Brings a published value up to date before it is read.
pub trait Refresher: Send + Sync {
    /// `None` for a name that it does not look after.
    fn refresh(&self, name: &str) -> Option<BoxFuture<'static, Result<(), ActionError>>>;
}

pub fn not_subscribable(name: &str) -> ActionError {
    ActionError::coded(code::UNKNOWN_NAME, format!("Resource not subscribable: {name}"))
}

impl Resources {
    /// Starts the registry on this arbiter.
    pub fn start(application: Application, supervisor: Supervisor) -> Arc<Self> {
        let catalog = Arc::<Catalog>::default();
        let changes = Changes::default();
        let (registry, announced) = Registry::start(catalog.clone(), changes.clone(), &supervisor);
        let callbacks = Callbacks::new(application.clone());
        let subscriptions = Arc::new(Subscriptions {
            registry: registry.clone().recipient(),
            catalog: catalog.clone(),
            callbacks,
            application,
            supervisor,
        });
        Arc::new(Self {
            changes,
            catalog,
            registry,
            announced,
            subscriptions,
            refresher: OnceLock::new(),
            freshness: OnceLock::new(),
        })
    }

    #[cfg(feature = "news")]
    pub fn refresh_reads_with(&self, refresher: Weak<dyn Refresher>) {
        let _ = self.refresher.set(refresher);
    }

    /// To a principal that may not follow it, a resource does not exist.
    pub fn find(&self, principal: &Principal, name: &str) -> Option<Arc<Entry>> {
        self.catalog.get(name).filter(|_| principal.may_follow(name))
    }

    pub fn is_replica(&self) -> bool {
        self.freshness.get().is_some()
    }

    /// Whether this is a replica that has not heard from NATS for a while.
    #[cfg(feature = "nats")]
    pub fn is_cut_off(&self) -> bool {
        self.freshness.get().is_some_and(|freshness| freshness.is_cut_off())
    }

    /// Whether another replica can change what this principal finds under the name.
    pub fn is_replicated(&self, principal: &Principal, name: &str) -> bool {
        self.is_replica() && principal.may_follow(name) && !self.is_owned(name)
    }

    /// Waits until this server has every write that has been acknowledged by now, on any replica.
    pub async fn catch_up(&self) -> Result<(), NotCurrent> {
        match self.freshness.get() {
            Some(freshness) => freshness.catch_up().await,
            None => Ok(()),
        }
    }

    pub async fn list(
        &self,
        principal: &Principal,
        consistency: Consistency,
    ) -> Result<Vec<ResourceDescriptor>, NotCurrent> {
        if consistency == Consistency::Current {
            self.catch_up().await?;
        }
        Ok(self.descriptors(principal))
    }

    /// The last known list.
    pub fn descriptors(&self, principal: &Principal) -> Vec<ResourceDescriptor> {
        let mut all = self.catalog.descriptors();
        all.retain(|resource| principal.may_follow(&resource.name));
        all
    }

    /// How many there are, and the bytes of their list.
    pub fn size(&self) -> (usize, usize) {
        (self.catalog.len(), self.catalog.list_bytes())
    }

    #[cfg(feature = "mcp")]
    pub fn list_changed_since(&self, moment: std::time::Instant) -> bool {
        self.catalog.changed_since(moment)
    }

    /// Unless a replica has to catch up, or a reader or a refresher to run, the future is ready at once.
    pub async fn read(
        &self,
        principal: &Principal,
        name: &str,
        consistency: Consistency,
    ) -> Result<Reading, ActionError> {
        if consistency == Consistency::Current && self.is_replicated(principal, name) {
            self.catch_up().await?;
        }
        let unknown = || ActionError::coded(code::UNKNOWN_NAME, format!("Resource not readable: {name}"));
        let entry = self.find(principal, name).ok_or_else(unknown)?;
        match &entry.source {
            Source::Latest => {
                let refresher = self.refresher.get().and_then(Weak::upgrade);
                if let Some(refreshing) = refresher.and_then(|refresher| refresher.refresh(name)) {
                    refreshing.await?;
                }
                entry.inbox.read().ok_or_else(unknown)
            }
            Source::Reader(read) => {
                let read = read.clone();
                let reading =
                    self.subscriptions.application.run(name, READER_TIMEOUT, async move { read().await });
                Ok(Reading { value: reading.await?, revision: None })
            }
        }
    }

    /// Starts a subscription on this arbiter.
    pub fn subscribe(
        &self,
        principal: &Principal,
        name: Arc<str>,
        sink: impl ValueSink,
    ) -> ResourceSubscription {
        let is_visible = principal.may_follow(&name);
        self.subscriptions.start(name, SubscriptionMode::Plain, is_visible, Box::new(sink))
    }

    /// As `subscribe`, but the present value comes first, and it outlives the resource. Only a
    /// resource that is there and cannot be subscribed to is a refusal.
    pub fn follow(
        &self,
        principal: &Principal,
        name: Arc<str>,
        sink: impl ValueSink,
    ) -> ResourceSubscription {
        let mode = match self.find(principal, &name) {
            Some(entry) if !entry.descriptor.subscribable => SubscriptionMode::Plain,
            _ => SubscriptionMode::Follow,
        };
        let is_visible = principal.may_follow(&name);
        self.subscriptions.start(name, mode, is_visible, Box::new(sink))
    }

    /// Follows every name that matches, now or later. `matched_names` counts those of all the subscriber's patterns.
    pub fn follow_pattern(
        &self,
        pattern: Pattern,
        sink: impl PatternSink,
        matched_names: Slots,
    ) -> ResourceSubscription {
        PatternActor::start(pattern, Box::new(sink), matched_names, &self.changes.added, &self.subscriptions)
    }

    /// Changes an app's resources, as one change to the list. It is asked for at once, and the future
    /// gives the names that could not be taken.
    pub fn swap(
        &self,
        replacements: Vec<Replacement>,
        renewed: Vec<Arc<str>>,
    ) -> impl Future<Output = Vec<Arc<str>>> + use<> {
        let (answer, refused) = tokio::sync::oneshot::channel();
        self.registry.do_send(Swap { replacements, renewed, answer });
        async move { refused.await.unwrap_or_default() }
    }

    /// Whether the library, a file or an app owns the name, so that it cannot be published to.
    pub fn is_owned(&self, name: &str) -> bool {
        self.catalog.get(name).is_some_and(|entry| entry.place.is_none())
    }

    /// False if there is no room for another resource.
    pub async fn upsert(&self, resource: Resource) -> Result<bool, MailboxError> {
        Ok(self.announced(self.registry.send(Upsert(resource)).await?).await)
    }

    /// False if there was none of that name.
    pub async fn remove(&self, name: Arc<str>) -> Result<bool, MailboxError> {
        Ok(self.announced(self.registry.send(Remove(name)).await?).await)
    }

    pub(super) async fn apply(&self, event: Event) -> Result<Option<MadeChange>, MailboxError> {
        self.registry.send(event).await
    }

    /// Waits until a change is announced. False if there was none.
    pub(super) async fn announced(&self, change: Changed) -> bool {
        let Some(change) = change else { return false };
        let _ = self.announced.clone().wait_for(|&announced| announced >= change).await;
        true
    }
}
