//! The `actions/*` methods.

use std::{cell::RefCell, collections::HashMap, rc::Rc, sync::Arc};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::{
    family::{Call, Family, Handled, InFlight, Method},
    lists::ListFollower,
    peer::Peer,
    rpc::{Answer, check_length},
};
use crate::{
    actions::{Actions, Descriptor, Invocation, Step},
    delivery::{ListChange, Mail},
    failure::{ActionError, code},
    json::Json,
    limits::SESSION_INVOCATIONS,
};

const CANCEL: &str = "actions/cancel";

pub enum ActionEvent {
    ListChanged(Arc<ListChange<Descriptor>>),
}

pub struct ActionMethods {
    actions: Arc<Actions>,
    peer: Rc<Peer>,
    mail: Mail<ActionEvent>,
    /// An id stays taken until its invocation is answered.
    running: HashMap<Arc<str>, Running>,
    pub list: ListFollower<Descriptor>,
    in_flight: InFlight<Self>,
}

struct Running {
    /// Dropping it cancels.
    cancel: Option<oneshot::Sender<()>>,
    questions: Questions,
}

/// Who waits for the answer to each request of the server's.
type Questions = Rc<RefCell<HashMap<u64, oneshot::Sender<bool>>>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invoke<'a> {
    name: String,
    invocation_id: Arc<str>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cancel {
    invocation_id: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Progress<'a> {
    invocation_id: &'a str,
    percent: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Question<'a> {
    invocation_id: &'a str,
    question: String,
    schema: EmptyForm,
}

/// A form without fields is shown as a plain choice between accept and decline.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "object")]
struct EmptyForm {
    properties: HashMap<String, ()>,
    required: [(); 0],
}

#[derive(Deserialize, PartialEq)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Choice {
    Accept,
}

pub fn too_many_invocations() -> ActionError {
    ActionError::invalid_params(format!(
        "over the limit of {SESSION_INVOCATIONS} invocations in flight in a session"
    ))
}

impl Family for ActionMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("actions/list", |this, call| this.list(call)),
        Method::request("actions/invoke", |this, call| this.invoke(call, call.params()?)),
        Method::either(CANCEL, |this, call| this.cancel(call, call.params()?)),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl ActionMethods {
    pub fn new(actions: &Arc<Actions>, peer: &Rc<Peer>, mail: Mail<ActionEvent>) -> Self {
        Self {
            actions: actions.clone(),
            peer: peer.clone(),
            mail,
            running: HashMap::new(),
            list: ListFollower::default(),
            in_flight: InFlight::default(),
        }
    }

    fn list(&self, call: &Call<'_>) -> Handled {
        let list = Json::of_message(&self.actions.descriptors(&self.peer.principal));
        call.reply().around(r#"{"actions":"#, &list, "}");
        Ok(())
    }

    fn invoke(&mut self, call: &Call<'_>, Invoke { name, invocation_id, input }: Invoke<'_>) -> Handled {
        check_length("invocationId", &invocation_id)?;
        if self.running.contains_key(&invocation_id) {
            return Err(ActionError::invalid_params("invocationId is that of an invocation in flight"));
        }
        if self.running.len() >= SESSION_INVOCATIONS {
            return Err(too_many_invocations());
        }
        let invocation = self.actions.invoke(&self.peer.principal, &name, input)?;
        let ((cancel, cancelled), questions) = (oneshot::channel(), Questions::default());
        self.running
            .insert(invocation_id.clone(), Running { cancel: Some(cancel), questions: questions.clone() });
        let (reply, peer, own_id) = (call.reply(), self.peer.clone(), invocation_id.clone());
        let running = async move {
            tokio::select! {
                biased;
                _ = cancelled => Err(ActionError::coded(code::CANCELLED, "Invocation cancelled")),
                outcome = relay_steps(invocation, &own_id, &peer, questions) => outcome,
            }
        };
        // Written in the turn in which there was room for it.
        let start = format!(r#"{{"invocationId":{},"output":"#, Json::of_message(&invocation_id).text());
        let answering = running.map(move |outcome| reply.outcome(&start, outcome, "}"));
        self.in_flight.after(answering, move |this, ()| drop(this.running.remove(&invocation_id)));
        Ok(())
    }

    fn cancel(&mut self, call: &Call<'_>, Cancel { invocation_id }: Cancel) -> Handled {
        self.running.get_mut(&*invocation_id).and_then(|running| running.cancel.take());
        call.acknowledge()
    }

    /// Whether the call cancels an invocation that is running. One for an invocation that has yet
    /// to start must stay behind it.
    pub fn is_cancelled_by(&self, call: &Call<'_>) -> bool {
        let is_running = |Cancel { invocation_id }| {
            self.running.get(&*invocation_id).is_some_and(|running| running.cancel.is_some())
        };
        call.method == CANCEL && call.params().is_ok_and(is_running)
    }

    pub fn answered(&mut self, answer: &Answer<'_>) {
        let asker =
            self.running.values().find_map(|running| running.questions.borrow_mut().remove(&answer.id?));
        asker.map(|asker| asker.send(answer.parse() == Ok(Choice::Accept)));
    }

    pub fn follow_list(&mut self) {
        let mail = self.mail.clone();
        self.list
            .follow(&self.actions.list_changes, move |change| mail.post(ActionEvent::ListChanged(change)));
    }

    pub fn hear(&mut self, ActionEvent::ListChanged(change): ActionEvent) {
        if self.peer.principal.may_invoke(&change.name) {
            self.list.hear(change);
            self.announce();
        }
    }

    pub fn announce(&mut self) {
        let Some(change) = self.list.take_due(&self.peer.outbox) else { return };
        let list = change.list.json(|action| self.peer.principal.may_invoke(&action.name));
        self.peer.notify_around("actions/list_changed", r#"{"actions":"#, &list, "}");
    }
}

async fn relay_steps(
    mut invocation: Invocation,
    invocation_id: &str,
    peer: &Peer,
    questions: Questions,
) -> Result<Json, ActionError> {
    let client = peer.capabilities.get();
    loop {
        let step = invocation.next().await;
        // An output cannot be had again, so it waits where it is.
        peer.outbox.room_for_reply(if let Step::Done(Ok(output)) = &step { output.len() } else { 0 }).await;
        match step {
            Step::Done(outcome) => return outcome,
            Step::Progress { percent, message } if client.streaming != Some(false) => {
                peer.notify("actions/progress", &Progress { invocation_id, percent, message });
            }
            Step::Confirm { question, answer } if client.elicitation == Some(true) => {
                let id = peer.ask(
                    "elicitation/request",
                    &Question { invocation_id, question, schema: EmptyForm::default() },
                );
                let mut questions = questions.borrow_mut();
                // Those that the handler has given up would pile up for a peer that never answers.
                questions.retain(|_, asker| !asker.is_closed());
                questions.insert(id, answer);
            }
            Step::Progress { .. } | Step::Confirm { .. } => {}
        }
    }
}
