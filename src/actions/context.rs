//! What a running handler can tell its caller, and ask of it.

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::common::{failure::ActionError, json::Json};

/// Lets a handler report to the agent that invoked it, and ask that agent's user.
///
/// On cancellation, a timeout or a disconnect, the handler's future is dropped. Work that it has
/// handed to other tasks or threads learns of that from a clone of this context.
#[derive(Clone, Debug)]
pub struct ActionContext {
    pub(super) steps: mpsc::Sender<InvocationStep>,
    pub(super) ended: CancellationToken,
}

impl ActionContext {
    /// Reports progress, from 0 to 100. A figure below an earlier one is raised to it.
    pub async fn progress(&self, percent: u8, message: Option<&str>) {
        let _ = self.steps.send(InvocationStep::Progress { percent, message: message.map(Into::into) }).await;
    }

    /// Asks the agent's user a yes-or-no question. Anything but a clear yes is `false`, and so is
    /// a client that cannot ask.
    pub async fn confirm(&self, question: impl Into<String>) -> bool {
        let (answer, answered) = oneshot::channel();
        let _ = self.steps.send(InvocationStep::Confirm { question: question.into(), answer }).await;
        answered.await.unwrap_or(false)
    }

    /// Whether the invocation is over, so that nobody waits for its work any more.
    pub fn is_cancelled(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Resolves when [`is_cancelled`](Self::is_cancelled) becomes true.
    pub async fn cancelled(&self) {
        self.ended.cancelled().await;
    }
}

pub enum InvocationStep {
    Progress {
        percent: u8,
        message: Option<String>,
    },
    /// Dropping `answer` is a no.
    Confirm {
        question: String,
        answer: oneshot::Sender<bool>,
    },
    Done(Result<Json, ActionError>),
}
