//! The other end of a session: who it is, what it is owed, and writing JSON-RPC messages to it.

use std::{cell::Cell, rc::Rc, sync::Arc};

use prometheus_client::metrics::counter::Counter;
use serde::Serialize;

use crate::{
    access::Principal,
    common::{
        failure::ActionError,
        json::{Json, SplicedText},
        limits::{
            OUTBOUND_MESSAGE_BYTES, REQUEST_BYTES_IN_FLIGHT, REQUESTS_IN_FLIGHT, SESSION_SUBSCRIPTIONS,
        },
    },
    session::Outbox,
    wire::{
        jsonrpc::{self, RequestId},
        tesseron::Capabilities,
    },
};

/// One session's groups of methods share it with the work that they have in flight. No other actor has it.
pub struct Peer {
    pub outbox: Rc<Outbox>,
    /// It changes when the token is renewed.
    principal: Cell<Principal>,
    refusals: Counter,
    pub capabilities: Cell<Capabilities>,
    pub span: tracing::Span,
    client_id: Cell<Option<Arc<str>>>,
    /// Subscriptions to resources and to watches count together.
    subscriptions: Cell<usize>,
    last_id: Cell<u64>,
    owed_replies: Cell<usize>,
    /// The size of the requests to which replies are owed.
    owed_request_bytes: Cell<usize>,
    /// Reads that found no room take turns.
    rereading: tokio::sync::Semaphore,
}

pub fn too_many_subscriptions() -> ActionError {
    ActionError::invalid_params(format!(
        "over the limit of {SESSION_SUBSCRIPTIONS} subscriptions in a session"
    ))
}

impl Peer {
    pub fn new(outbox: Rc<Outbox>, principal: Principal, refusals: Counter) -> Rc<Self> {
        Rc::new(Self {
            outbox,
            principal: Cell::new(principal),
            refusals,
            capabilities: Cell::default(),
            span: super::log::session_span(),
            client_id: Cell::default(),
            subscriptions: Cell::new(0),
            last_id: Cell::new(0),
            owed_replies: Cell::new(0),
            owed_request_bytes: Cell::new(0),
            rereading: tokio::sync::Semaphore::new(1),
        })
    }

    pub fn principal(&self) -> Principal {
        let principal = self.principal.take();
        self.principal.set(principal.clone());
        principal
    }

    pub fn set_principal(&self, principal: Principal) {
        self.principal.set(principal);
    }

    pub fn introduce(&self, client_id: &str) {
        let client_id = Arc::from(format!("{client_id:.200}"));
        if self.client_id.replace(Some(Arc::clone(&client_id))).is_none() {
            self.span.record("client", &*client_id);
        }
    }

    pub fn client_id(&self) -> Option<Arc<str>> {
        let client_id = self.client_id.take();
        self.client_id.set(client_id.clone());
        client_id
    }

    /// Whether the next request has to wait.
    pub fn is_busy(&self) -> bool {
        self.owed_replies.get() >= REQUESTS_IN_FLIGHT
            || self.owed_request_bytes.get() >= REQUEST_BYTES_IN_FLIGHT
            || self.outbox.has_many_replies()
    }

    pub fn check_room_to_subscribe(&self) -> Result<(), ActionError> {
        if self.subscriptions.get() >= SESSION_SUBSCRIPTIONS {
            return Err(too_many_subscriptions());
        }
        Ok(())
    }

    pub fn count_subscriptions(&self, more: isize) {
        self.subscriptions.update(|count| count.saturating_add_signed(more));
    }

    /// A notification, which has no id, is refused only in the log.
    pub fn refuse(&self, id: Option<&RequestId>, error: &ActionError) {
        super::log::refusal(&self.span, error.code);
        self.refusals.inc();
        let Some(id) = id else { return };
        let text = jsonrpc::error(id, error);
        if text.len() > OUTBOUND_MESSAGE_BYTES {
            self.outbox.send(jsonrpc::error(id, &ActionError::too_large()));
        } else {
            self.outbox.send(text);
        }
    }

    pub fn notify(&self, method: &str, params: &impl Serialize) {
        self.outbox.send(jsonrpc::notification(method, params));
    }

    /// Sends `{family}/list_changed`. The list is made once, for all sessions that see the whole of it.
    pub fn notify_list_changed(&self, family: &str, list: &Json, ended: &[Arc<str>]) {
        let start = jsonrpc::notification_start(&format!("{family}/list_changed"));
        let after = match ended {
            [] => "}}".into(),
            _ => format!(r#","ended":{}}}}}"#, Json::of_message(ended).text()),
        };
        self.outbox.send(SplicedText::around(format!(r#"{start}{{"{family}":"#), list, after));
    }

    /// Sends a request, and returns the id that its answer will have.
    pub fn ask(&self, method: &str, params: &impl Serialize) -> u64 {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        self.outbox.send(jsonrpc::request(id, method, params));
        id
    }
}

/// A result in which a value stands that may be too large to copy.
pub struct ReadResult {
    pub before: &'static str,
    pub value: Json,
    pub after: String,
}

impl ReadResult {
    /// The value is the whole result.
    pub fn whole(value: Json) -> Self {
        Self { before: "", value, after: String::new() }
    }
}

/// The one answer that a request is owed. Until it is given, the request counts as in flight.
pub struct Reply {
    peer: Rc<Peer>,
    id: Option<RequestId>,
    request_bytes: usize,
}

impl Reply {
    pub fn new(peer: &Rc<Peer>, id: Option<RequestId>, request_bytes: usize) -> Self {
        peer.owed_replies.update(|count| count + 1);
        peer.owed_request_bytes.update(|bytes| bytes + request_bytes);
        Self { peer: peer.clone(), id, request_bytes }
    }

    pub fn ok(self, result: &impl Serialize) {
        if let Some(id) = &self.id {
            let text = jsonrpc::result(id, result);
            self.send(text.into());
        }
    }

    pub fn refuse(self, error: &ActionError) {
        self.peer.refuse(self.id.as_ref(), error);
    }

    /// Answers with what `read` gives. If there is no room for that, it is not held, but read again once there is.
    pub async fn read(self, read: impl AsyncFn() -> Result<ReadResult, ActionError>) {
        let peer = self.peer.clone();
        let mut turn = None;
        loop {
            let outcome = read().await;
            let bytes = outcome.as_ref().map_or(0, |result| result.value.len());
            if bytes > OUTBOUND_MESSAGE_BYTES || peer.outbox.has_room_for_reply(bytes) {
                return match outcome {
                    Ok(result) => self.ok_without_a_copy(result),
                    Err(error) => self.refuse(&error),
                };
            }
            drop(outcome);
            if turn.is_none() {
                turn = Some(peer.rereading.acquire().await);
            }
            peer.outbox.room_for_reply(bytes).await;
        }
    }

    fn ok_without_a_copy(self, ReadResult { before, value, after }: ReadResult) {
        let Some(id) = &self.id else { return };
        let start = jsonrpc::result_start(id);
        self.send(SplicedText::around(start + before, &value, after + "}"));
    }

    fn send(self, text: SplicedText) {
        if text.bytes() > OUTBOUND_MESSAGE_BYTES {
            self.refuse(&ActionError::too_large());
        } else {
            self.peer.outbox.send(text);
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.peer.owed_replies.update(|count| count - 1);
        self.peer.owed_request_bytes.update(|bytes| bytes - self.request_bytes);
    }
}
