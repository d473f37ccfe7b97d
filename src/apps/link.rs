//! The way to one app, from any thread. Ids are the link's own, so agents' ids never meet.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::wire::{self, Incoming, Params, Progress, Valued};
use crate::{
    failure::ActionError,
    json::Json,
    limits::{APP_CALLS, APP_UNSENT_BYTES, PUBLISHED_VALUE_BYTES},
    resources::Inbox,
};

pub type Outcome = Result<Json, ActionError>;

/// What an app says of an invocation before it ends.
pub enum Remark {
    Progress(Progress),
    Question { id: Box<RawValue>, question: String },
}

/// Who waits for an answer.
pub enum Asker {
    Caller(oneshot::Sender<Outcome>, Option<mpsc::Sender<Remark>>),
    /// A value that may have been missed, to be pushed in its place among the updates.
    Resource(Arc<Inbox>),
}

pub struct Link {
    state: Mutex<State>,
    outgoing: mpsc::UnboundedSender<String>,
    /// The app reads so little that not even cancellations fit.
    pub overflowed: CancellationToken,
}

#[derive(Default)]
struct State {
    last_id: u64,
    askers: HashMap<u64, Asker>,
    /// By id: the app's name for the resource, and where its values go.
    subscriptions: HashMap<String, (Arc<str>, Arc<Inbox>)>,
    unsent_bytes: usize,
    is_gone: bool,
}

/// A request in flight. Dropping it gives the request up.
pub struct Call {
    link: Arc<Link>,
    id: u64,
    answer: oneshot::Receiver<Outcome>,
}

fn gone() -> ActionError {
    ActionError::new("The app has gone")
}

pub fn value_of(raw: Option<&RawValue>) -> Outcome {
    let text = raw.map_or("null", RawValue::get);
    if text.len() > PUBLISHED_VALUE_BYTES {
        return Err(ActionError::new("The app's value is over the limit of 8 MiB"));
    }
    Json::parse(text.as_bytes()).map_err(|cause| ActionError::new(format!("The app's value is {cause}")))
}

impl Call {
    pub async fn outcome(&mut self) -> Outcome {
        (&mut self.answer).await.unwrap_or_else(|_| Err(gone()))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let asker = self.link.state.lock().askers.remove(&self.id);
        if let Some(Asker::Caller(_, Some(_))) = asker {
            self.link.send(wire::request(
                None,
                "actions/cancel",
                &Params { invocation_id: Some(&self.id.to_string()), ..Params::default() },
            ));
        }
    }
}

impl Link {
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<String>) {
        let (outgoing, unsent) = mpsc::unbounded_channel();
        (Arc::new(Self { state: Mutex::default(), outgoing, overflowed: CancellationToken::new() }), unsent)
    }

    pub fn send(&self, message: String) {
        let unsent_bytes = &mut self.state.lock().unsent_bytes;
        *unsent_bytes += message.len();
        if *unsent_bytes > 2 * APP_UNSENT_BYTES {
            return self.overflowed.cancel();
        }
        let _ = self.outgoing.send(message);
    }

    pub fn note_sent(&self, bytes: usize) {
        self.state.lock().unsent_bytes -= bytes;
    }

    fn next_id(&self) -> u64 {
        let last_id = &mut self.state.lock().last_id;
        *last_id += 1;
        *last_id
    }

    fn ask(&self, method: &str, params: Params<'_>, asker: Asker) -> Result<u64, ActionError> {
        let (id, mut state) = (self.next_id(), self.state.lock());
        if state.is_gone {
            return Err(gone());
        } else if state.askers.len() >= APP_CALLS || state.unsent_bytes > APP_UNSENT_BYTES {
            return Err(ActionError::new(format!(
                "The app is over the limit of {APP_CALLS} calls, or 16 MiB, that it has yet to take"
            )));
        }
        let invocation_id = matches!(asker, Asker::Caller(_, Some(_))).then(|| id.to_string());
        state.askers.insert(id, asker);
        drop(state);
        self.send(wire::request(
            Some(id),
            method,
            &Params { invocation_id: invocation_id.as_deref(), ..params },
        ));
        Ok(id)
    }

    /// With `remarks`, it is an invocation.
    pub fn call(
        self: &Arc<Self>,
        method: &str,
        params: Params<'_>,
        remarks: Option<mpsc::Sender<Remark>>,
    ) -> Result<Call, ActionError> {
        let (caller, answer) = oneshot::channel();
        Ok(Call { id: self.ask(method, params, Asker::Caller(caller, remarks))?, link: self.clone(), answer })
    }

    /// Returns the subscription's id, and the call unless the app has too many in hand.
    pub fn subscribe(self: &Arc<Self>, name: &Arc<str>, inbox: &Arc<Inbox>) -> (String, Option<Call>) {
        let id = self.next_id().to_string();
        self.state.lock().subscriptions.insert(id.clone(), (name.clone(), inbox.clone()));
        let call = self.call(
            "resources/subscribe",
            Params { name: Some(name), subscription_id: Some(&id), ..Params::default() },
            None,
        );
        (id, call.ok())
    }

    pub fn unsubscribe(&self, id: &str) {
        if self.state.lock().subscriptions.remove(id).is_some() {
            self.tell("resources/unsubscribe", None, id);
        }
    }

    /// A request whose answer is of no interest.
    fn tell(&self, method: &str, name: Option<&str>, subscription: &str) {
        self.send(wire::request(
            Some(self.next_id()),
            method,
            &Params { name, subscription_id: Some(subscription), ..Params::default() },
        ));
    }

    /// Subscribes again where the app may have ended a subscription, and reads what was missed.
    pub fn renew(&self, may_have_ended: impl Fn(&String) -> bool) {
        let ended = Vec::from_iter(
            self.state
                .lock()
                .subscriptions
                .iter()
                .filter(|(id, _)| may_have_ended(id))
                .map(|(id, to)| (id.clone(), to.clone())),
        );
        for (id, (name, inbox)) in ended {
            self.tell("resources/unsubscribe", None, &id);
            self.tell("resources/subscribe", Some(&name), &id);
            // Its last follower may have left between the two.
            if self.inbox_of(&id).is_none() {
                self.tell("resources/unsubscribe", None, &id);
            }
            let _ = self.ask(
                "resources/read",
                Params { name: Some(&name), ..Params::default() },
                Asker::Resource(inbox),
            );
        }
    }

    pub fn inbox_of(&self, subscription: &str) -> Option<Arc<Inbox>> {
        self.state.lock().subscriptions.get(subscription).map(|(_, inbox)| inbox.clone())
    }

    /// False if nobody takes it: the invocation is over, or its agent is far behind.
    pub fn remark(&self, invocation: &str, remark: Remark) -> bool {
        let state = self.state.lock();
        matches!(invocation.parse().ok().and_then(|id| state.askers.get(&id)), Some(Asker::Caller(_, Some(remarks))) if remarks.try_send(remark).is_ok())
    }

    pub fn answered(&self, answer: &Incoming<'_>) {
        let Some(asker) = answer
            .id
            .and_then(|id| id.get().parse().ok())
            .and_then(|id| self.state.lock().askers.remove(&id))
        else {
            return;
        };
        let nonsense = |_| ActionError::new("The app's answer is not one of Tesseron's");
        let outcome = match (answer.error, answer.result) {
            (Some(error), _) if error.get().len() > crate::limits::MIB => {
                Err(ActionError::new("The app's error is over the limit of 1 MiB"))
            }
            (Some(error), _) => Err(serde_json::from_str(error.get()).unwrap_or_else(nonsense)),
            (None, Some(result)) => serde_json::from_str(result.get())
                .map_err(nonsense)
                .and_then(|Valued { value }| value_of(value)),
            (None, None) => value_of(None),
        };
        match asker {
            Asker::Caller(caller, _) => drop(caller.send(outcome)),
            Asker::Resource(inbox) => outcome
                .into_iter()
                .filter(|now| inbox.latest().is_none_or(|last| last.bytes() != now.bytes()))
                .for_each(|now| inbox.push([now])),
        }
    }

    /// Fails the calls in flight, and all later ones.
    pub fn close(&self) {
        let mut state = self.state.lock();
        (state.is_gone, state.askers, state.subscriptions) = (true, HashMap::new(), HashMap::new());
    }
}
