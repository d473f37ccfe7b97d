//! One run of an action, seen from the handler's side and from the caller's.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Compiled;
use crate::{failure::ActionError, json::Json, metrics::Counted, supervise::Application};

/// A handler that gets this far ahead of its caller waits.
const WAITING_STEPS: usize = 16;

/// A handler's line to the agent that invoked it.
///
/// On cancellation, a timeout or a disconnect, the handler's future is dropped. Work that it has
/// handed to other tasks or threads learns of that from a clone of this context.
#[derive(Clone, Debug)]
pub struct ActionContext {
    steps: mpsc::Sender<Step>,
    ended: CancellationToken,
}

impl ActionContext {
    /// Reports progress, from 0 to 100. A figure below an earlier one is raised to it.
    pub async fn progress(&self, percent: u8, message: Option<&str>) {
        let _ = self.steps.send(Step::Progress { percent, message: message.map(Into::into) }).await;
    }

    /// Asks the agent's user a yes-or-no question. Anything but a clear yes is `false`, and so is
    /// a client that cannot ask.
    pub async fn confirm(&self, question: impl Into<String>) -> bool {
        let (answer, answered) = oneshot::channel();
        let _ = self.steps.send(Step::Confirm { question: question.into(), answer }).await;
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

pub enum Step {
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

/// Stops the handler when dropped.
pub struct Invocation {
    // Before `outcome`, so that a handler that is being dropped sees itself cancelled.
    _ended: DropGuard,
    outcome: Outcome,
    steps: mpsc::Receiver<Step>,
    percent: u8,
    #[cfg(feature = "mcp")]
    timing: (std::time::Instant, std::time::Duration),
    _counted: Counted,
}

enum Outcome {
    Running(BoxFuture<'static, Result<Json, ActionError>>),
    Known(Result<Json, ActionError>),
}

impl Invocation {
    pub(super) fn start(
        action: Arc<Compiled>,
        input: Value,
        application: &Application,
        counted: Counted,
    ) -> Self {
        let ((sender, steps), ended) = (mpsc::channel(WAITING_STEPS), CancellationToken::new());
        let context = ActionContext { steps: sender, ended: ended.clone() };
        let running =
            application.run(&action.descriptor.name, action.timeout, action.clone().run(input, context));
        Self {
            _ended: ended.drop_guard(),
            outcome: Outcome::Running(running.boxed()),
            steps,
            percent: 0,
            #[cfg(feature = "mcp")]
            timing: (std::time::Instant::now(), action.timeout),
            _counted: counted,
        }
    }

    #[cfg(feature = "mcp")]
    pub fn time_left(&self) -> std::time::Duration {
        let (started, timeout) = self.timing;
        timeout.saturating_sub(started.elapsed())
    }

    /// `Done` comes last. Nothing is lost when the future is dropped.
    pub async fn next(&mut self) -> Step {
        let mut step = loop {
            match &mut self.outcome {
                Outcome::Known(outcome) => {
                    break self.steps.try_recv().unwrap_or_else(|_| Step::Done(outcome.clone()));
                }
                Outcome::Running(running) => tokio::select! {
                    // The outcome first, so that endless progress cannot keep a timeout away.
                    biased;
                    outcome = running => {
                        self.steps.close();
                        self.outcome = Outcome::Known(outcome);
                    }
                    Some(step) = self.steps.recv() => break step,
                },
            }
        };
        if let Step::Progress { percent, .. } = &mut step {
            self.percent = (*percent).clamp(self.percent, 100);
            *percent = self.percent;
        }
        step
    }
}
