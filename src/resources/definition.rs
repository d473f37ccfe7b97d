//! A resource as the application describes it, and the handles that it pushes values through.

use std::{fmt, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use serde::Serialize;

use super::{Inbox, Reading, demand::Demand};
use crate::common::{
    failure::BoxError,
    json::{Json, JsonError, escaped_length},
    limits::PUBLISHED_VALUE_BYTES,
};

pub type Reader = Arc<dyn Fn() -> BoxFuture<'static, Result<Json, BoxError>> + Send + Sync>;
pub type Cleanup = Box<dyn FnOnce()>;
pub type OnSubscribe = Arc<dyn Fn(Emitter) -> Result<Cleanup, BoxError> + Send + Sync>;

#[allow(missing_docs, reason = "a comment would become part of the schema that MCP clients get")]
#[derive(Clone, Debug, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[schemars(rename = "Descriptor")]
pub struct ResourceDescriptor {
    pub name: Arc<str>,
    pub description: Arc<str>,
    pub subscribable: bool,
}

impl ResourceDescriptor {
    /// What it adds to a list.
    pub(crate) fn list_bytes(name: &str, description: &str) -> usize {
        let frame = r#"{"name":"","description":"","subscribable":false},"#;
        frame.len() + escaped_length(name.as_bytes()) + escaped_length(description.as_bytes())
    }

    pub(crate) fn bytes(&self) -> usize {
        Self::list_bytes(&self.name, &self.description)
    }
}

/// Where a read gets its value.
#[derive(Clone)]
pub enum Source {
    Reader(Reader),
    /// The last value that went through the inbox.
    Latest,
}

/// Named application state that agents read, and may follow.
#[must_use = "a resource does nothing until it is registered"]
pub struct Resource {
    pub(crate) descriptor: ResourceDescriptor,
    pub(crate) source: Source,
    pub(crate) on_subscribe: Option<OnSubscribe>,
    pub(crate) demand: Option<Arc<Demand>>,
    pub(crate) inbox: Arc<Inbox>,
}

impl Resource {
    /// `read` runs on every read, on the runtime that started the host, for at most 60 seconds.
    pub fn new<F, Fut, T>(name: impl Into<String>, read: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, BoxError>> + Send + 'static,
        T: Serialize,
    {
        Self::of_json(name.into(), move || read().map(|value| Ok(Json::of(&value?)?)).boxed())
    }

    /// A subscribable resource that needs no read function: a read gives the last value that was
    /// [published](ResourceHandle::publish), and until then `value`.
    pub fn value(name: impl Into<String>, value: &(impl Serialize + ?Sized)) -> Result<Self, ValueError> {
        let descriptor =
            ResourceDescriptor { name: name.into().into(), description: "".into(), subscribable: true };
        Ok(Self::of_value(descriptor, Reading { value: serialise(value)?, revision: None }))
    }

    pub(super) fn of_value(descriptor: ResourceDescriptor, value: Reading) -> Self {
        Self {
            descriptor,
            source: Source::Latest,
            on_subscribe: None,
            demand: None,
            inbox: Arc::new(Inbox::holding(value)),
        }
    }

    pub(crate) fn of_json(
        name: String,
        read: impl Fn() -> BoxFuture<'static, Result<Json, BoxError>> + Send + Sync + 'static,
    ) -> Self {
        let descriptor =
            ResourceDescriptor { name: name.into(), description: "".into(), subscribable: false };
        Self {
            descriptor,
            source: Source::Reader(Arc::new(read)),
            on_subscribe: None,
            demand: None,
            inbox: Arc::default(),
        }
    }

    /// Tells agents what the resource holds.
    pub fn description(mut self, description: impl Into<String>) -> Self {
        self.descriptor.description = description.into().into();
        self
    }

    /// Lets agents follow what is [published](ResourceHandle::publish).
    pub fn subscribable(mut self) -> Self {
        self.descriptor.subscribable = true;
        self
    }

    /// Feeds each subscriber from an event source of its own, and makes the resource subscribable.
    ///
    /// `start` runs for each new subscription, and returns its cleanup. What it emits follows the
    /// acknowledgement. The cleanup runs exactly once: on unsubscribe, disconnect, replacement, removal
    /// or shutdown. Both run on one of a few threads that only callbacks share; `tokio::spawn` works in
    /// them. If `start` fails or panics, that subscriber's socket is closed with 1011.
    pub fn subscribe<F, C>(mut self, start: F) -> Self
    where
        F: Fn(Emitter) -> Result<C, BoxError> + Send + Sync + 'static,
        C: FnOnce() + 'static,
    {
        self.on_subscribe = Some(Arc::new(move |emitter| Ok(Box::new(start(emitter)?))));
        self.subscribable()
    }

    pub(crate) fn handle(&self) -> ResourceHandle {
        ResourceHandle(self.inbox.clone())
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Resource").field("name", &self.descriptor.name).finish_non_exhaustive()
    }
}

/// Why a value was not sent.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ValueError(BadValue);

#[derive(Debug, thiserror::Error)]
enum BadValue {
    #[error("the value is {0}")]
    Json(#[source] JsonError),
    #[error("the value is over the limit of 8 MiB")]
    TooLarge,
}

impl ValueError {
    /// Whether the value is fine but for its size. Otherwise it cannot be written as JSON.
    pub fn is_too_large(&self) -> bool {
        matches!(self.0, BadValue::TooLarge)
    }
}

fn serialise(value: &(impl Serialize + ?Sized)) -> Result<Json, ValueError> {
    let value = Json::of(value).map_err(|cause| ValueError(BadValue::Json(cause)))?;
    (value.len() <= PUBLISHED_VALUE_BYTES).then_some(value).ok_or(ValueError(BadValue::TooLarge))
}

/// Pushes values to a resource's subscribers, from any thread.
///
/// Once the resource is replaced or removed, publishing through this handle does nothing.
#[derive(Clone, Debug)]
pub struct ResourceHandle(Arc<Inbox>);

impl ResourceHandle {
    /// Sends `value` to every current subscriber. It never waits, so it can be called under the
    /// lock that guards the state, which keeps the updates in order.
    pub fn publish(&self, value: &(impl Serialize + ?Sized)) -> Result<(), ValueError> {
        serialise(value).map(|value| self.0.push([value]))
    }
}

/// Pushes values to one subscriber, from any thread.
#[derive(Clone, Debug)]
pub struct Emitter {
    pub(super) own: Arc<Inbox>,
    /// The resource's, through which the journal and news hear.
    pub(super) shared: Arc<Inbox>,
}

impl Emitter {
    /// Sends `value`, without waiting. After the subscription has ended, does nothing.
    pub fn emit(&self, value: &(impl Serialize + ?Sized)) -> Result<(), ValueError> {
        let value = serialise(value)?;
        if !self.own.is_closed() {
            self.shared.note(value.clone());
            self.own.push([value]);
        }
        Ok(())
    }
}
