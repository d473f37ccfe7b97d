//! Named values that agents read and follow.
//!
//! A value is serialised once. It then travels in shared batches: from its resource to one relay an
//! arbiter, and from there to each subscription, which writes it to its own sink.

mod backlog;
mod catalog;
mod definition;
mod inbox;
mod registry;
mod relay;
mod resource;
pub mod store;
mod subscription;

use std::sync::Arc;

use actix::Addr;
pub use catalog::{Catalog, Descriptor};
pub use definition::{Emitter, Resource, ResourceHandle, ValueError};
use futures_util::future::{Either, ready};
pub use inbox::Inbox;
pub use subscription::Subscribed;

use self::{
    catalog::Source,
    registry::{Flush, Registry, Remove, Upsert},
};
use crate::{
    delivery::Audience,
    failure::{ActionError, code},
    json::Json,
    limits::READER_TIMEOUT,
    supervise::{Application, Kind, Supervisor},
};

#[derive(Clone, Default)]
pub struct News {
    /// The whole list, once for each change to it.
    pub list: Audience<Json>,
    /// The name of a resource that was published to, registered or removed.
    pub touched: Audience<Arc<str>>,
}

pub struct Resources {
    pub catalog: Arc<Catalog>,
    pub news: News,
    registry: Addr<Registry>,
    application: Application,
    supervisor: Supervisor,
}

pub fn not_subscribable(name: &str) -> ActionError {
    ActionError::coded(code::UNKNOWN_NAME, format!("Resource not subscribable: {name}"))
}

impl Resources {
    /// Starts the registry on this arbiter.
    pub fn start(application: Application, supervisor: Supervisor) -> Arc<Self> {
        let (catalog, news) = (Arc::<Catalog>::default(), News::default());
        let registry =
            Registry { catalog: catalog.clone(), news: news.clone(), supervisor: supervisor.clone() };
        let registry = supervisor.keep_alive(Kind::Registry, registry);
        Arc::new(Self { catalog, news, registry, application, supervisor })
    }

    /// For a published resource the future is ready at once.
    pub fn read(&self, name: &str) -> impl Future<Output = Result<Json, ActionError>> + Send + use<> {
        let Some(entry) = self.catalog.get(name) else {
            let unknown = ActionError::coded(code::UNKNOWN_NAME, format!("Resource not readable: {name}"));
            return Either::Left(ready(Err(unknown)));
        };
        match &entry.source {
            Source::Published { latest, .. } => Either::Left(ready(Ok(latest.lock().clone()))),
            Source::Reader(read) => {
                let read = read.clone();
                Either::Right(self.application.run(name, READER_TIMEOUT, async move { read().await }))
            }
        }
    }

    /// Whether the library or a file owns the name, so that it cannot be published to.
    pub fn is_owned(&self, name: &str) -> bool {
        self.catalog.get(name).is_some_and(|entry| entry.place().is_none())
    }

    /// False if there is no room for another resource.
    pub async fn upsert(&self, resource: Resource) -> Result<bool, actix::MailboxError> {
        let had_room = self.registry.send(Upsert(resource)).await?;
        self.registry.send(Flush).await.map(|()| had_room)
    }

    pub async fn remove(&self, name: Arc<str>) -> Result<bool, actix::MailboxError> {
        let existed = self.registry.send(Remove(name)).await?;
        self.registry.send(Flush).await.map(|()| existed)
    }
}
