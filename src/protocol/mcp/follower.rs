//! One MCP listener's subscriptions.
//!
//! MCP's notifications carry no value, so they fold: what waits is at most one for each resource.
//! A subscription is to a URI, and so outlives the resource that is there at the time.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use actix::ArbiterHandle;
use indexmap::IndexSet;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::uris::name_in;
use crate::{
    access::Principal,
    actions::ActionDescriptor,
    common::{
        failure::ActionError, limits::SESSION_SUBSCRIPTIONS, list::ListChange, listeners::ListenerGuard,
        send_window::SendWindow,
    },
    core::Core,
    protocol::method_group::check_length,
    resources::{Ending, ResourceDescriptor, ResourceSubscription, ValueSink, Values},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Notice {
    Updated(Arc<str>),
    /// The subscription to this URI broke.
    Failed(Arc<str>),
    ResourceList,
    ToolList,
}

#[derive(Default)]
struct Notices {
    waiting: Mutex<IndexSet<Notice>>,
    posted: Notify,
}

impl Notices {
    fn post(&self, notice: Notice) {
        self.waiting.lock().insert(notice);
        self.posted.notify_one();
    }
}

pub struct Follower {
    core: Arc<Core>,
    principal: Principal,
    arbiter: ArbiterHandle,
    notices: Arc<Notices>,
    /// By URI. `None` while there is no such resource.
    wanted: Mutex<HashMap<Arc<str>, Option<Followed>>>,
    _resource_list: ListenerGuard<Arc<ListChange<ResourceDescriptor>>>,
    _tool_list: ListenerGuard<Arc<ListChange<ActionDescriptor>>>,
}

struct Followed {
    _subscribed: ResourceSubscription,
    has_ended: Arc<AtomicBool>,
}

impl Follower {
    pub fn new(core: Arc<Core>, principal: Principal, arbiter: ArbiterHandle) -> Self {
        let notices = Arc::<Notices>::default();
        let poster = |notice: Notice, is_visible: fn(&Principal, &str) -> bool| {
            let notices = notices.clone();
            let principal = principal.clone();
            move |names: &[Arc<str>]| {
                if names.iter().any(|name| is_visible(&principal, name)) {
                    notices.post(notice.clone());
                }
            }
        };
        let of_resource = poster(Notice::ResourceList, Principal::may_follow);
        let of_tool = poster(Notice::ToolList, Principal::may_invoke);
        Self {
            _resource_list: core.resources.changes.list.listen(move |change| of_resource(&change.names)),
            _tool_list: core.actions.list_changes.listen(move |change| of_tool(&change.names)),
            core,
            principal,
            arbiter,
            notices,
            wanted: Mutex::default(),
        }
    }

    pub fn post(&self, notice: Notice) {
        self.notices.post(notice);
    }

    /// Follows a URI. False if no subscribable resource is there yet.
    pub async fn subscribe(&self, uri: Arc<str>) -> Result<bool, ActionError> {
        check_length("the name in uri", &name_in(&uri).unwrap_or_else(|| uri.clone()))?;
        {
            let mut wanted = self.wanted.lock();
            if wanted.len() >= SESSION_SUBSCRIPTIONS && !wanted.contains_key(&uri) {
                return Err(crate::protocol::peer::too_many_subscriptions());
            }
            wanted.entry(uri.clone()).or_default();
        }
        Ok(self.attach(uri).await)
    }

    pub fn unsubscribe(&self, uri: &str) {
        self.wanted.lock().remove(uri);
    }

    async fn attach(&self, uri: Arc<str>) -> bool {
        let attachment = self.start_subscription(&uri).await;
        let is_attached = attachment.is_some();
        self.wanted.lock().entry(uri).and_modify(|slot| *slot = attachment);
        is_attached
    }

    async fn start_subscription(&self, uri: &Arc<str>) -> Option<Followed> {
        let resources = self.core.resources.clone();
        let principal = self.principal.clone();
        let name = name_in(uri)?;
        resources.find(&principal, &name)?;
        let (started, subscribed) = oneshot::channel();
        let (ack, acknowledged) = oneshot::channel();
        let has_ended = Arc::<AtomicBool>::default();
        let uri = uri.clone();
        let notices = self.notices.clone();
        let sink = NoticeSink {
            uri,
            notices,
            ack: Some(ack),
            has_ended: has_ended.clone(),
            window: SendWindow::new(),
        };
        self.arbiter.spawn_fn(move || drop(started.send(resources.subscribe(&principal, name, sink))));
        let attachment = Followed { _subscribed: subscribed.await.ok()?, has_ended };
        acknowledged.await.ok().map(|()| attachment)
    }

    /// The notifications that are due, once there are any.
    pub async fn next(&self) -> IndexSet<Notice> {
        self.notices.posted.notified().await;
        let mut due = std::mem::take(&mut *self.notices.waiting.lock());
        if due.contains(&Notice::ResourceList) {
            for (uri, was_attached) in self.detached() {
                if self.attach(uri.clone()).await || was_attached {
                    due.insert(Notice::Updated(uri));
                }
            }
        }
        due
    }

    pub fn uris(&self) -> Vec<Arc<str>> {
        self.wanted.lock().keys().cloned().collect()
    }

    fn detached(&self) -> Vec<(Arc<str>, bool)> {
        let is_detached =
            |slot: &Option<Followed>| slot.as_ref().is_none_or(|live| live.has_ended.load(Ordering::Acquire));
        self.wanted
            .lock()
            .iter()
            .filter(|(_, slot)| is_detached(slot))
            .map(|(uri, slot)| (uri.clone(), slot.is_some()))
            .collect()
    }
}

struct NoticeSink {
    uri: Arc<str>,
    notices: Arc<Notices>,
    ack: Option<oneshot::Sender<()>>,
    has_ended: Arc<AtomicBool>,
    /// A notice takes no room, so this is never used up.
    window: Arc<SendWindow>,
}

impl ValueSink for NoticeSink {
    fn window(&self) -> &Arc<SendWindow> {
        &self.window
    }

    fn acknowledge(&mut self) {
        if let Some(ack) = self.ack.take() {
            let _ = ack.send(());
        }
    }

    fn deliver(&mut self, _: Values) {
        self.notices.post(Notice::Updated(self.uri.clone()));
    }

    fn finish(&mut self, _: Ending) {
        self.has_ended.store(true, Ordering::Release);
    }

    fn fail(&mut self) {
        self.has_ended.store(true, Ordering::Release);
        self.notices.post(Notice::Failed(self.uri.clone()));
    }
}
