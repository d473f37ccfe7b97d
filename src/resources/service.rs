//! The way in for all who read, follow or register resources.

use std::sync::Arc;

use actix::{Addr, MailboxError};
use futures_util::{
    FutureExt,
    future::{Either, ready},
};
use tokio::sync::watch;

use super::{
    Descriptor, Inbox, Resource,
    catalog::{Catalog, Entry},
    definition::Source,
    following::Following,
    messages::{Changed, Event, Remove, Subscribe, Swap, Upsert},
    registry::{Changes, Registry},
    subscription::Subscribed,
};
use crate::{
    access::Principal,
    delivery::ValueSink,
    failure::{ActionError, code},
    json::Json,
    limits::READER_TIMEOUT,
    supervise::{Application, Supervisor},
};

pub struct Resources {
    pub changes: Changes,
    pub(super) catalog: Arc<Catalog>,
    registry: Addr<Registry>,
    /// The number of the last change to the list that was announced.
    announced: watch::Receiver<u64>,
    application: Application,
    supervisor: Supervisor,
}

pub fn not_subscribable(name: &str) -> ActionError {
    ActionError::coded(code::UNKNOWN_NAME, format!("Resource not subscribable: {name}"))
}

impl Resources {
    /// Starts the registry on this arbiter.
    pub fn start(application: Application, supervisor: Supervisor) -> Arc<Self> {
        let (catalog, changes) = (Arc::<Catalog>::default(), Changes::default());
        let (registry, announced) = Registry::start(catalog.clone(), changes.clone(), &supervisor);
        Arc::new(Self { changes, catalog, registry, announced, application, supervisor })
    }

    /// To a principal that may not follow it, a resource does not exist.
    pub fn find(&self, principal: &Principal, name: &str) -> Option<Arc<Entry>> {
        self.catalog.get(name).filter(|_| principal.may_follow(name))
    }

    pub fn descriptors(&self, principal: &Principal) -> Vec<Descriptor> {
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

    /// Unless a reader has to run, the future is ready at once.
    pub fn read(
        &self,
        principal: &Principal,
        name: &str,
    ) -> impl Future<Output = Result<Json, ActionError>> + Send + use<> {
        let unknown = || ActionError::coded(code::UNKNOWN_NAME, format!("Resource not readable: {name}"));
        let Some(entry) = self.find(principal, name) else { return Either::Left(ready(Err(unknown()))) };
        match &entry.source {
            Source::Latest => Either::Left(ready(entry.inbox.latest().ok_or_else(unknown))),
            Source::Reader(read) => {
                let read = read.clone();
                Either::Right(self.application.run(name, READER_TIMEOUT, async move { read().await }))
            }
        }
    }

    /// Starts a subscription on this arbiter.
    pub fn subscribe(&self, principal: &Principal, name: Arc<str>, sink: impl ValueSink) -> Subscribed {
        let (subscribed, join) = Subscribed::start(sink, None, &self.application, &self.supervisor);
        match principal.may_follow(&name) {
            true => self.registry.do_send(Subscribe(name, join)),
            false => drop(join.answer.send(None)),
        }
        subscribed
    }

    /// As `subscribe`, but the present value comes first, and it outlives the resource. Only a
    /// resource that is there and cannot be subscribed to is a refusal.
    pub fn follow(
        self: &Arc<Self>,
        principal: &Principal,
        name: Arc<str>,
        sink: impl ValueSink,
    ) -> Subscribed {
        if self.find(principal, &name).is_some_and(|entry| !entry.descriptor.subscribable) {
            return self.subscribe(principal, name, sink);
        }
        // No resource has the empty name, so to this principal it never comes.
        let awaited: Arc<str> = if principal.may_follow(&name) { name.clone() } else { "".into() };
        let (registry, resources, principal) = (self.registry.clone(), self.clone(), principal.clone());
        let apply = move |join| registry.do_send(Subscribe(awaited.clone(), join));
        let following = Following::new(apply.clone(), move || resources.read(&principal, &name).boxed());
        let (subscribed, join) =
            Subscribed::start(sink, Some(following), &self.application, &self.supervisor);
        apply(join);
        subscribed
    }

    /// Registers a resource under a free name, or in place of the one that has the inbox `old`.
    pub async fn supply(&self, resource: Resource, old: Option<Arc<Inbox>>) -> bool {
        let swap = Swap { name: resource.descriptor.name.clone(), old, new: Some(resource) };
        matches!(self.registry.send(swap).await, Ok(Some(_)))
    }

    /// Removes the resource that has this inbox, unless it has been replaced.
    pub fn withdraw(&self, name: Arc<str>, inbox: Arc<Inbox>) {
        self.registry.do_send(Swap { name, old: Some(inbox), new: None });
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

    pub(super) async fn apply(&self, event: Event) -> Result<Changed, MailboxError> {
        self.registry.send(event).await
    }

    /// Waits until a change is announced. False if there was none.
    pub(super) async fn announced(&self, change: Changed) -> bool {
        let Some(change) = change else { return false };
        let _ = self.announced.clone().wait_for(|&announced| announced >= change).await;
        true
    }
}
