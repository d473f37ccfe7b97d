//! One run of an action, as its caller follows it.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{ActionContext, Compiled, InvocationStep};
use crate::{
    common::{failure::ActionError, json::Json, metrics::Counted},
    supervise::Application,
};

/// A handler that gets this far ahead of its caller waits.
const WAITING_STEPS: usize = 16;

/// Stops the handler when dropped.
pub struct Invocation {
    // Before `outcome`, so that a handler that is being dropped sees itself cancelled.
    _ended: DropGuard,
    outcome: HandlerState,
    steps: mpsc::Receiver<InvocationStep>,
    percent: u8,
    #[cfg(feature = "mcp")]
    timing: (std::time::Instant, std::time::Duration),
    _counted: Counted,
}

enum HandlerState {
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
        let (sender, steps) = mpsc::channel(WAITING_STEPS);
        let ended = CancellationToken::new();
        let context = ActionContext { steps: sender, ended: ended.clone() };
        let running =
            application.run(&action.descriptor.name, action.timeout, action.clone().run(input, context));
        Self {
            _ended: ended.drop_guard(),
            outcome: HandlerState::Running(running.boxed()),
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
    pub async fn next(&mut self) -> InvocationStep {
        let mut step = loop {
            match &mut self.outcome {
                HandlerState::Known(outcome) => {
                    break self.steps.try_recv().unwrap_or_else(|_| InvocationStep::Done(outcome.clone()));
                }
                HandlerState::Running(running) => tokio::select! {
                    // The outcome first, so that endless progress cannot keep a timeout away.
                    biased;
                    outcome = running => {
                        self.steps.close();
                        self.outcome = HandlerState::Known(outcome);
                    }
                    Some(step) = self.steps.recv() => break step,
                },
            }
        };
        if let InvocationStep::Progress { percent, .. } = &mut step {
            self.percent = (*percent).clamp(self.percent, 100);
            *percent = self.percent;
        }
        step
    }
}
