//! An MCP client as the status and the log see it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rmcp::{ErrorData, RoleServer, service::RequestContext};

use super::follower::Follower;
use crate::{
    access::Principal,
    common::{
        listeners::ListenerGuard,
        report::{Broadcast, Sample, SessionReport, Timestamp},
    },
    core::Core,
    protocol::log,
};

pub struct Presence {
    span: tracing::Span,
    known: Arc<Mutex<ClientFacts>>,
    _broadcasts: ListenerGuard<Broadcast>,
}

struct ClientFacts {
    client_id: Option<Arc<str>>,
    subject: Option<Arc<str>>,
    last_heard: Timestamp,
    followers: Vec<Weak<Follower>>,
}

impl ClientFacts {
    fn report(&self) -> SessionReport {
        let followed = self.followers.iter().filter_map(Weak::upgrade).flat_map(|follower| follower.uris());
        SessionReport {
            client_id: self.client_id.clone(),
            protocol: "MCP",
            subject: self.subject.clone(),
            last_heard: self.last_heard,
            resources: Sample::of(followed, |uri| uri),
            watches: Sample::EMPTY,
            behind_bytes: 0,
        }
    }
}

impl Presence {
    pub fn new(core: &Core) -> Self {
        let known = Arc::new(Mutex::new(ClientFacts {
            client_id: None,
            subject: None,
            last_heard: Timestamp::now(),
            followers: Vec::new(),
        }));
        let shown = known.clone();
        let _broadcasts = core.sessions.listen(move |broadcast| {
            if let Broadcast::Report(to) = broadcast {
                let _ = to.send(shown.lock().report());
            }
        });
        Self { span: log::session_span(), known, _broadcasts }
    }

    pub fn add(&self, follower: &Arc<Follower>) {
        let followers = &mut self.known.lock().followers;
        followers.retain(|follower| follower.strong_count() > 0);
        followers.push(Arc::downgrade(follower));
    }

    pub fn hear(
        &self,
        context: &RequestContext<RoleServer>,
        principal: &Principal,
        method: &str,
        target: Option<&str>,
    ) {
        let mut known = self.known.lock();
        known.subject = principal.owner().subject();
        known.last_heard = Timestamp::now();
        if known.client_id.is_none()
            && let Some(client) = context.client_info()
        {
            let name = known.client_id.insert(format!("{:.200}", client.name).into());
            self.span.record("client", &**name);
        }
        log::request(&self.span, method, || target.map(Into::into));
    }

    /// Logs a refusal on its way to the client.
    pub fn refused(&self, error: impl Into<ErrorData>) -> ErrorData {
        let error = error.into();
        log::refusal(&self.span, error.code.0);
        error
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        tracing::debug!(parent: &self.span, "ended");
    }
}
