//! The `actions/*` methods.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{
    Conversation, Event,
    conversation::{Handled, Stage, method_not_found},
    peer::{Asked, Peer},
    rpc::{Id, Params, check_length},
};
use crate::{
    actions::{Invocation, Step},
    delivery::Listening,
    failure::{ActionError, code},
    json::Json,
    limits::SESSION_INVOCATIONS,
};

#[derive(Default)]
pub struct State {
    pub capabilities: Capabilities,
    /// Dropping the sender cancels. The id stays taken until the invocation is answered.
    running: HashMap<Arc<str>, Option<oneshot::Sender<()>>>,
    listening: Option<Listening<Json>>,
}

/// What the client says it can take.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    #[serde(deserialize_with = "flag")]
    streaming: Option<bool>,
    #[serde(deserialize_with = "flag")]
    elicitation: Option<bool>,
}

/// Another protocol may use the same name for an object, which says nothing of ours.
fn flag<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    Ok(Value::deserialize(from)?.as_bool())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InvokeParams {
    name: String,
    invocation_id: Arc<str>,
    input: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CancelParams {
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
    schema: Value,
}

#[derive(Deserialize, PartialEq)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Answer {
    Accept,
}

pub fn is_accepted(outcome: Result<Params<'_>, ActionError>) -> bool {
    outcome.and_then(Params::parse) == Ok(Answer::Accept)
}

pub fn too_many_invocations() -> ActionError {
    ActionError::invalid_params(format!(
        "over the limit of {SESSION_INVOCATIONS} invocations in flight in a session"
    ))
}

impl Conversation {
    pub(super) fn call_actions(&mut self, id: &Id, method: &str, params: Params<'_>) -> Handled {
        if let Stage::Ahp(_) = self.stage {
            self.listen_to_action_list();
        }
        match method {
            "actions/invoke" => self.invoke(id, params.parse()?),
            "actions/cancel" => {
                let CancelParams { invocation_id } = params.parse()?;
                self.actions.running.get_mut(&*invocation_id).and_then(Option::take);
                self.acknowledge(id)
            }
            "actions/list" => {
                let list = Json::of_message(&self.services.actions.descriptors());
                self.peer.reply_around(id, r#"{"actions":"#, &list, "}");
                Ok(())
            }
            _ => Err(method_not_found(method)),
        }
    }

    pub(super) fn listen_to_action_list(&mut self) {
        if self.actions.listening.is_none() {
            self.actions.listening =
                Some(self.services.actions.list_news.listen(self.forward(Event::ActionList)));
        }
    }

    fn invoke(&mut self, id: &Id, InvokeParams { name, invocation_id, input }: InvokeParams) -> Handled {
        check_length("invocationId", &invocation_id)?;
        if self.actions.running.contains_key(&invocation_id) {
            return Err(ActionError::invalid_params("invocationId is that of an invocation in flight"));
        }
        if self.actions.running.len() >= SESSION_INVOCATIONS {
            return Err(too_many_invocations());
        }
        let invocation = self.services.actions.invoke(&name, input)?;
        let (cancel, cancelled) = oneshot::channel();
        self.actions.running.insert(invocation_id.clone(), Some(cancel));
        let (id, peer, capabilities, own_id) =
            (id.clone(), self.peer.clone(), self.actions.capabilities, invocation_id.clone());
        let running = async move {
            tokio::select! {
                biased;
                _ = cancelled => Err(ActionError::coded(code::CANCELLED, "Invocation cancelled")),
                outcome = relay_steps(invocation, &own_id, &peer, capabilities) => outcome,
            }
        };
        self.after(running, move |this, outcome| {
            this.actions.running.remove(&invocation_id);
            let start = format!(r#"{{"invocationId":{},"output":"#, Json::of_message(&invocation_id).text());
            match outcome {
                Ok(output) => this.peer.reply_around(&id, &start, &output, "}"),
                Err(refusal) => this.peer.refuse(&id, &refusal),
            }
        });
        Ok(())
    }
}

async fn relay_steps(
    mut invocation: Invocation,
    invocation_id: &str,
    peer: &Peer,
    client: Capabilities,
) -> Result<Json, ActionError> {
    loop {
        match invocation.next().await {
            Step::Done(outcome) => return outcome,
            Step::Progress { percent, message } if client.streaming != Some(false) => {
                peer.notify("actions/progress", &Progress { invocation_id, percent, message });
            }
            Step::Confirm { question, answer } if client.elicitation == Some(true) => {
                // A form without fields is shown as a plain choice between accept and decline.
                let schema = json!({"type": "object", "properties": {}, "required": []});
                peer.ask(
                    "elicitation/request",
                    &Question { invocation_id, question, schema },
                    Asked::Confirmation(answer),
                );
            }
            Step::Progress { .. } | Step::Confirm { .. } => {}
        }
    }
}
