//! An action as a tool call, with its progress and its questions.

use std::collections::HashMap;

use parking_lot::Mutex;
use rmcp::{
    RoleServer,
    model::{
        CallToolResponse, ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction,
        ElicitationSchema, InputRequest, InputRequiredResult, InputResponses, ProgressNotificationParam,
        ProtocolVersion,
    },
    service::RequestContext,
};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::tools;
use crate::{
    access::Owner,
    actions::{Invocation, InvocationStep},
    common::{failure::ActionError, limits::SESSION_INVOCATIONS},
};

const QUESTION_KEY: &str = "confirm";

/// Marks a request whose client takes only the response, so that a question would never reach it.
#[derive(Clone, Copy)]
pub struct NoStream;

/// What the HTTP layer attached to the request.
pub fn attached<T: Send + Sync + 'static>(context: &RequestContext<RoleServer>) -> Option<&T> {
    context.extensions.get::<http::request::Parts>()?.extensions.get::<rmcp::model::Extensions>()?.get()
}

/// Invocations that wait for an answer. From revision 2026-07-28 a question ends the call, and the
/// client calls again with the answer.
#[derive(Clone, Default)]
pub struct Suspended(std::sync::Arc<Mutex<HashMap<(Owner, String), SuspendedCall>>>);

struct SuspendedCall {
    invocation: Invocation,
    answer: oneshot::Sender<bool>,
    _expiry: AbortOnDropHandle<()>,
}

impl Suspended {
    /// Gives the answer to the invocation that waits for it.
    pub fn resume(
        &self,
        owner: &Owner,
        state: &str,
        responses: Option<InputResponses>,
    ) -> Result<Invocation, ActionError> {
        let waiting = self.0.lock().remove(&(owner.clone(), state.into()));
        let waiting = waiting.ok_or_else(|| {
            ActionError::invalid_params("requestState is unknown, or its invocation has timed out")
        })?;
        let response =
            responses.and_then(|mut responses| serde_json::from_value(responses.remove(QUESTION_KEY)?).ok());
        let _ = waiting.answer.send(is_accepted(response));
        Ok(waiting.invocation)
    }

    fn suspend(
        &self,
        owner: Owner,
        invocation: Invocation,
        question: ElicitRequestParams,
        answer: oneshot::Sender<bool>,
    ) -> CallToolResponse {
        let mut waiting = self.0.lock();
        if waiting.len() >= SESSION_INVOCATIONS {
            return tools::result(Err(crate::protocol::actions::too_many_invocations())).into();
        }
        let state = uuid::Uuid::new_v4().to_string();
        let suspended = self.clone();
        let expired = (owner.clone(), state.clone());
        let left = invocation.time_left();
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(left).await;
            suspended.0.lock().remove(&expired);
        });
        waiting.insert(
            (owner, state.clone()),
            SuspendedCall { invocation, answer, _expiry: AbortOnDropHandle::new(expiry) },
        );
        let requests = [(QUESTION_KEY.into(), InputRequest::Elicitation(ElicitRequest::new(question)))];
        CallToolResponse::InputRequired(InputRequiredResult::new(Some(requests.into()), Some(state)))
    }

    pub async fn run(
        &self,
        owner: Owner,
        mut invocation: Invocation,
        context: &RequestContext<RoleServer>,
    ) -> CallToolResponse {
        let can_ask = context.client_capabilities().is_some_and(|client| client.elicitation.is_some());
        let has_sessions =
            context.protocol_version().is_none_or(|version| version < ProtocolVersion::V_2026_07_28);
        let can_ask = can_ask && !(has_sessions && attached::<NoStream>(context).is_some());
        // Questions are put beside the invocation, whose timeout goes on running.
        let mut questions = tokio::task::JoinSet::new();
        loop {
            match invocation.next().await {
                InvocationStep::Done(outcome) => return tools::result(outcome).into(),
                InvocationStep::Progress { percent, message } => {
                    let Some(token) = context.meta.get_progress_token() else { continue };
                    let mut progress =
                        ProgressNotificationParam::new(token, percent.into()).with_total(100.0);
                    progress.message = message;
                    let _ =
                        tokio::time::timeout(invocation.time_left(), context.peer.notify_progress(progress))
                            .await;
                }
                InvocationStep::Confirm { .. } if !can_ask => {}
                InvocationStep::Confirm { question, answer } => {
                    let requested_schema = ElicitationSchema::new(Default::default());
                    let question = ElicitRequestParams::FormElicitationParams {
                        meta: None,
                        message: question,
                        requested_schema,
                    };
                    if !has_sessions {
                        return self.suspend(owner, invocation, question, answer);
                    }
                    let peer = context.peer.clone();
                    questions.spawn(async move {
                        answer.send(is_accepted(peer.create_elicitation(question).await.ok()))
                    });
                }
            }
        }
    }
}

fn is_accepted(result: Option<ElicitResult>) -> bool {
    result.is_some_and(|result| result.action == ElicitationAction::Accept)
}
