//! The other end of a session: who it is, what it is owed, and writing JSON-RPC messages to it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    task::{self, Waker},
};

use serde::{Deserialize, Serialize};

use super::rpc::Id;
use crate::{
    access::Principal,
    delivery::{Outbox, Part, Traffic},
    failure::ActionError,
    json::Json,
    limits::{OUTBOUND_MESSAGE_BYTES, REQUEST_BYTES_IN_FLIGHT, REQUESTS_IN_FLIGHT, SESSION_SUBSCRIPTIONS},
};

pub struct Peer {
    pub outbox: Rc<Outbox>,
    pub principal: Principal,
    pub capabilities: Cell<Capabilities>,
    pub client_id: RefCell<Option<Arc<str>>>,
    pub span: tracing::Span,
    /// To resources and to watches, which count together.
    subscriptions: Cell<usize>,
    last_id: Cell<u64>,
    /// How many replies are owed, and the size of their requests.
    owed: Cell<(usize, usize)>,
    waiting_session: Cell<Option<Waker>>,
    /// Reads that found no room take turns.
    rereading: tokio::sync::Mutex<()>,
}

/// What the client says it can take.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    #[serde(deserialize_with = "flag")]
    pub streaming: Option<bool>,
    #[serde(deserialize_with = "flag")]
    pub elicitation: Option<bool>,
}

/// Another protocol may use the same name for an object, which says nothing of ours.
fn flag<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Flag {
        Bool(bool),
        Other(serde::de::IgnoredAny),
    }
    Ok(match Flag::deserialize(from)? {
        Flag::Bool(flag) => Some(flag),
        Flag::Other(_) => None,
    })
}

/// The parts of a message: literal text, and shared values.
pub fn text(text: &str) -> Part<'_> {
    Part::Copied(text.as_bytes())
}

pub fn shared(json: &Json) -> Part<'_> {
    Part::Shared(json.bytes())
}

pub fn too_many_subscriptions() -> ActionError {
    ActionError::invalid_params(format!(
        "over the limit of {SESSION_SUBSCRIPTIONS} subscriptions in a session"
    ))
}

impl Peer {
    pub fn new(outbox: Rc<Outbox>, principal: Principal) -> Rc<Self> {
        Rc::new(Self {
            client_id: RefCell::default(),
            span: super::log::session_span(),
            outbox,
            principal,
            capabilities: Cell::default(),
            subscriptions: Cell::new(0),
            last_id: Cell::new(0),
            owed: Cell::default(),
            waiting_session: Cell::default(),
            rereading: Default::default(),
        })
    }

    pub fn introduce(&self, client_id: &str) {
        let client_id = Arc::from(format!("{client_id:.200}"));
        if self.client_id.replace(Some(Arc::clone(&client_id))).is_none() {
            self.span.record("client", tracing::field::debug(&client_id));
        }
    }

    /// Whether the next request has to wait.
    pub fn is_busy(&self) -> bool {
        let (replies, bytes) = self.owed.get();
        replies >= REQUESTS_IN_FLIGHT || bytes >= REQUEST_BYTES_IN_FLIGHT || self.outbox.has_many_replies()
    }

    pub fn wake_when_less_busy(&self, task: &task::Context<'_>) {
        self.waiting_session.set(Some(task.waker().clone()));
        if self.outbox.has_many_replies() {
            self.outbox.wake_when_drained(task);
        }
    }

    pub fn check_room_to_subscribe(&self) -> Result<(), ActionError> {
        (self.subscriptions.get() < SESSION_SUBSCRIPTIONS).then_some(()).ok_or_else(too_many_subscriptions)
    }

    pub fn count_subscriptions(&self, more: isize) {
        self.subscriptions.update(|count| count.saturating_add_signed(more));
    }

    pub fn refuse(&self, id: &Id, error: &ActionError) {
        super::log::refusal(&self.span, error.code);
        let Some(raw_id) = id.text() else { return };
        let error = Json::of_message(error);
        if raw_id.len() + error.len() > OUTBOUND_MESSAGE_BYTES - 64 {
            return self.refuse(id, &ActionError::too_large());
        }
        let start = text(r#"{"jsonrpc":"2.0","id":"#);
        self.outbox
            .text(Traffic::Reply, &[start, text(raw_id), text(r#","error":"#), shared(&error), text("}")]);
    }

    pub fn notify(&self, method: &str, params: &impl Serialize) {
        self.notify_around(method, "", &Json::of_message(params), "");
    }

    pub fn notify_around(&self, method: &str, before: &str, value: &Json, after: &str) {
        let start = text(r#"{"jsonrpc":"2.0","method":""#);
        let parts = [
            start,
            text(method),
            text(r#"","params":"#),
            text(before),
            shared(value),
            text(after),
            text("}"),
        ];
        self.outbox.text(Traffic::Reply, &parts);
    }

    /// Sends a request, and returns the id that its answer will have.
    pub fn ask(&self, method: &str, params: &impl Serialize) -> u64 {
        #[derive(Serialize)]
        struct Request<'a, P> {
            jsonrpc: &'a str,
            id: u64,
            method: &'a str,
            params: P,
        }
        self.last_id.update(|id| id + 1);
        let request = Request { jsonrpc: "2.0", id: self.last_id.get(), method, params };
        self.outbox.text(Traffic::Reply, &[shared(&Json::of_message(&request))]);
        request.id
    }
}

/// The one answer that a request is owed. Until it is given, the request counts as in flight.
pub struct Reply {
    peer: Rc<Peer>,
    id: Id,
    request_bytes: usize,
}

impl Reply {
    pub fn new(peer: &Rc<Peer>, id: Id, request_bytes: usize) -> Self {
        peer.owed.update(|(replies, bytes)| (replies + 1, bytes + request_bytes));
        Self { peer: peer.clone(), id, request_bytes }
    }

    pub fn ok(self, result: &impl Serialize) {
        self.around("", &Json::of_message(result), "");
    }

    /// Answers with a result that has an already serialised value in it.
    pub fn around(self, before: &str, value: &Json, after: &str) {
        let Some(raw_id) = self.id.text() else { return };
        let start = text(r#"{"jsonrpc":"2.0","id":"#);
        let parts =
            [start, text(raw_id), text(r#","result":"#), text(before), shared(value), text(after), text("}")];
        if parts.iter().map(|part| part.bytes().len()).sum::<usize>() > OUTBOUND_MESSAGE_BYTES {
            return self.refuse(&ActionError::too_large());
        }
        self.peer.outbox.text(Traffic::Reply, &parts);
    }

    pub fn outcome(self, before: &str, outcome: Result<Json, ActionError>, after: &str) {
        match outcome {
            Ok(value) => self.around(before, &value, after),
            Err(refusal) => self.refuse(&refusal),
        }
    }

    /// Answers with what `read` gives. If there is no room for that, it is not held, but read again
    /// once there is.
    pub async fn read<F>(self, before: &str, mut read: impl FnMut() -> F, after: &str)
    where
        F: Future<Output = Result<Json, ActionError>>,
    {
        let (peer, mut turn) = (self.peer.clone(), None);
        loop {
            let outcome = read().await;
            let bytes = outcome.as_ref().map_or(0, Json::len);
            if bytes > OUTBOUND_MESSAGE_BYTES || peer.outbox.has_room_for_reply(bytes) {
                return self.outcome(before, outcome, after);
            }
            drop(outcome);
            if turn.is_none() {
                turn = Some(peer.rereading.lock().await);
            }
            peer.outbox.room_for_reply(bytes).await;
        }
    }

    pub fn refuse(self, error: &ActionError) {
        self.peer.refuse(&self.id, error);
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.peer.owed.update(|(replies, bytes)| (replies - 1, bytes - self.request_bytes));
        self.peer.waiting_session.take().into_iter().for_each(Waker::wake);
    }
}
