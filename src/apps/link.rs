//! The way to one app, from any thread. Ids are the link's own, so agents' ids never meet.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use actix::{Message, Recipient};
use tokio::sync::{mpsc, oneshot};

use crate::{
    common::{failure::ActionError, json::Json},
    resources::Inbox,
    session::Close,
    wire::{jsonrpc::RequestId, tesseron::Choice},
};

pub type AppOutcome = Result<Json, ActionError>;

/// The id of a request to the app. It also names the subscription or invocation that the request starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CallId(pub u64);

/// To an app's session.
#[derive(Message)]
#[rtype("()")]
pub enum ToApp {
    Call {
        id: CallId,
        request: AppRequest,
        answer: oneshot::Sender<AppOutcome>,
    },
    /// Nobody waits for the answer any more.
    GiveUp(CallId),
    /// Ends the subscription that feeds this inbox.
    Unsubscribe(Arc<Inbox>),
    /// An agent's answer to one of the app's questions.
    Answer(RequestId, Choice),
    /// The sender is used if the app is alive. Otherwise it is dropped, once the app's id is free.
    Probe(oneshot::Sender<()>),
    #[cfg_attr(not(feature = "nats"), expect(dead_code))]
    Close(Close),
}

/// Names are the app's own, without its id before them.
pub enum AppRequest {
    Read { name: Arc<str> },
    Subscribe { name: Arc<str>, inbox: Arc<Inbox> },
    Invoke { name: Arc<str>, input: serde_json::Value, remarks: mpsc::Sender<Remark> },
}

/// What an app says of an invocation before it ends.
pub enum Remark {
    Progress { percent: Option<f64>, message: Option<String> },
    Question { id: RequestId, question: String },
}

pub struct AppLink {
    session: Recipient<ToApp>,
    last_id: AtomicU64,
}

/// A request in flight. Dropping it gives the request up.
pub struct AppCall {
    link: Arc<AppLink>,
    id: CallId,
    answer: oneshot::Receiver<AppOutcome>,
}

impl AppLink {
    pub fn new(session: Recipient<ToApp>) -> Arc<Self> {
        Arc::new(Self { session, last_id: AtomicU64::new(0) })
    }

    pub fn next_id(&self) -> CallId {
        CallId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn send(&self, message: ToApp) {
        self.session.do_send(message);
    }

    pub async fn is_alive(&self) -> bool {
        let (alive, answer) = oneshot::channel();
        self.send(ToApp::Probe(alive));
        answer.await.is_ok()
    }

    pub fn call(self: &Arc<Self>, request: AppRequest) -> AppCall {
        let id = self.next_id();
        let (answer, answered) = oneshot::channel();
        self.send(ToApp::Call { id, request, answer });
        AppCall { link: self.clone(), id, answer: answered }
    }
}

impl AppCall {
    pub async fn outcome(&mut self) -> AppOutcome {
        (&mut self.answer).await.unwrap_or_else(|_| Err(ActionError::new("The app has gone")))
    }
}

impl Drop for AppCall {
    fn drop(&mut self) {
        if !self.answer.is_terminated() {
            self.link.send(ToApp::GiveUp(self.id));
        }
    }
}
