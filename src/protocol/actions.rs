//! The `actions/*` methods.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{
    lists::ListFollower,
    method_group::{Handled, InFlight, Method, MethodGroup, RpcCall, check_length},
    peer::{Peer, Reply},
};
use crate::{
    actions::{ActionDescriptor, Actions, Invocation, InvocationStep},
    common::{
        failure::{ActionError, code},
        json::Json,
        limits::SESSION_INVOCATIONS,
    },
    wire::{
        jsonrpc::{Answer, Params},
        tesseron::{Cancel, Choice, EmptyForm, Invoke, Progress, Question},
    },
};

const CANCEL: &str = "actions/cancel";

pub struct ActionMethods {
    actions: Arc<Actions>,
    peer: Rc<Peer>,
    /// By invocation id, which stays taken until its invocation is answered.
    running: HashMap<Arc<str>, RunningInvocation>,
    pub list: ListFollower<ActionDescriptor>,
    pub max_running: usize,
    in_flight: InFlight<Self>,
}

struct RunningInvocation {
    reply: Reply,
    cancelled: CancellationToken,
    /// Who waits for the answer to each question, by the id of its request.
    questions: HashMap<u64, oneshot::Sender<bool>>,
}

#[derive(Serialize)]
struct ActionList {
    actions: Vec<ActionDescriptor>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InvocationResult<'a> {
    invocation_id: &'a str,
    output: &'a Json,
}

pub fn too_many_invocations() -> ActionError {
    ActionError::invalid_params(format!(
        "over the limit of {SESSION_INVOCATIONS} invocations in flight in a session"
    ))
}

impl MethodGroup for ActionMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("actions/list", Self::list),
        Method::request("actions/invoke", Self::invoke),
        Method::either(CANCEL, Self::cancel),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl ActionMethods {
    pub fn new(actions: &Arc<Actions>, peer: &Rc<Peer>) -> Self {
        Self {
            actions: actions.clone(),
            peer: peer.clone(),
            running: HashMap::new(),
            list: ListFollower::default(),
            max_running: SESSION_INVOCATIONS,
            in_flight: InFlight::default(),
        }
    }

    fn list(&mut self, call: &RpcCall<'_>) -> Handled {
        call.reply().ok(&ActionList { actions: self.actions.descriptors(&self.peer.principal()) });
        Ok(())
    }

    fn invoke(&mut self, call: &RpcCall<'_>) -> Handled {
        let Invoke::<&RawValue> { name, invocation_id, input } = call.params()?;
        check_length("invocationId", &invocation_id)?;
        if self.running.contains_key(&invocation_id) {
            return Err(ActionError::invalid_params("invocationId is that of an invocation in flight"));
        }
        if self.running.len() >= self.max_running {
            return Err(too_many_invocations());
        }
        let invocation = self.actions.invoke(&self.peer.principal(), &name, input)?;
        let cancelled = CancellationToken::new();
        let running = RunningInvocation {
            reply: call.reply(),
            cancelled: cancelled.clone(),
            questions: HashMap::new(),
        };
        self.running.insert(invocation_id.clone(), running);
        self.await_step(invocation_id, invocation, cancelled);
        Ok(())
    }

    fn await_step(
        &mut self,
        invocation_id: Arc<str>,
        mut invocation: Invocation,
        cancelled: CancellationToken,
    ) {
        let outbox = self.peer.outbox.clone();
        let next_step = async move {
            let step_with_room = async {
                let step = invocation.next().await;
                // An output cannot be had again, so it waits where it is.
                let bytes = if let InvocationStep::Done(Ok(output)) = &step { output.len() } else { 0 };
                outbox.room_for_reply(bytes).await;
                step
            };
            let step = tokio::select! {
                biased;
                () = cancelled.cancelled() => {
                    InvocationStep::Done(Err(ActionError::coded(code::CANCELLED, "Invocation cancelled")))
                }
                step = step_with_room => step,
            };
            (invocation, step)
        };
        self.in_flight
            .after(next_step, |this, (invocation, step)| this.send_step(invocation_id, invocation, step));
    }

    fn send_step(&mut self, invocation_id: Arc<str>, invocation: Invocation, step: InvocationStep) {
        let Some(mut running) = self.running.remove(&invocation_id) else { return };
        let client = self.peer.capabilities.get();
        match step {
            InvocationStep::Done(Ok(output)) => {
                return running
                    .reply
                    .ok(&InvocationResult { invocation_id: &invocation_id, output: &output });
            }
            InvocationStep::Done(Err(error)) => return running.reply.refuse(&error),
            InvocationStep::Progress { percent, message } if client.streaming != Some(false) => {
                let progress =
                    Progress { invocation_id: invocation_id.clone(), percent: Some(percent), message };
                self.peer.notify("actions/progress", &progress);
            }
            InvocationStep::Confirm { question, answer } if client.elicitation == Some(true) => {
                let question = Question {
                    invocation_id: invocation_id.clone(),
                    question,
                    schema: Some(EmptyForm::default()),
                };
                // Those that the handler has given up would pile up for a peer that never answers.
                running.questions.retain(|_, asker| !asker.is_closed());
                running.questions.insert(self.peer.ask("elicitation/request", &question), answer);
            }
            InvocationStep::Progress { .. } | InvocationStep::Confirm { .. } => {}
        }
        self.await_step(invocation_id.clone(), invocation, running.cancelled.clone());
        self.running.insert(invocation_id, running);
    }

    fn cancel(&mut self, call: &RpcCall<'_>) -> Handled {
        let Cancel { invocation_id } = call.params()?;
        if let Some(running) = self.running.get(&invocation_id) {
            running.cancelled.cancel();
        }
        call.acknowledge()
    }

    /// Whether a call cancels an invocation that is running. One for an invocation that has yet to
    /// start must stay behind it.
    pub fn is_cancelled_by(&self, method: &str, params: Params<'_>) -> bool {
        if method != CANCEL {
            return false;
        }
        let Ok(Cancel { invocation_id }) = params.parse() else { return false };
        self.running.get(&invocation_id).is_some_and(|running| !running.cancelled.is_cancelled())
    }

    pub fn answered(&mut self, answer: &Answer<'_>) {
        let Some(id) = answer.id else { return };
        if let Some(asker) = self.running.values_mut().find_map(|running| running.questions.remove(&id)) {
            let _ = asker.send(matches!(answer.parse(), Ok(Choice::Accept { .. })));
        }
    }

    pub fn announce(&mut self) {
        let Some(change) = self.list.take_due(&self.peer.outbox) else { return };
        let principal = self.peer.principal();
        let list = change.list.json(|action| principal.may_invoke(&action.name));
        self.peer.notify_list_changed("actions", &list, &[]);
    }
}
