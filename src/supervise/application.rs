//! Runs the application's own code, so that it can neither block an arbiter nor take one down.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::supervisor::panic_message;
use crate::common::{
    failure::{ActionError, BoxError, code},
    json::Json,
};

/// The runtime from which the host was started.
#[derive(Clone)]
pub struct Application(pub Handle);

impl Application {
    /// Starts the reader or handler called `name`. Dropping the future stops it.
    pub fn run<W>(
        &self,
        name: &str,
        timeout: Duration,
        work: W,
    ) -> impl Future<Output = Result<Json, ActionError>> + Send + use<W>
    where
        W: Future<Output = Result<Json, BoxError>> + Send + 'static,
    {
        let task = AbortOnDropHandle::new(self.0.spawn(work));
        let name = name.to_owned();
        let deadline = tokio::time::Instant::now().checked_add(timeout);
        async move {
            let outcome = match deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, task).await,
                None => Ok(task.await),
            };
            let cause = match outcome {
                Ok(Ok(Ok(value))) => return Ok(value),
                Ok(Ok(Err(error))) => match error.downcast::<ActionError>() {
                    Ok(for_the_agent) => return Err(*for_the_agent),
                    Err(other) => other.to_string(),
                },
                Ok(Err(panicked)) => panicked.to_string(),
                Err(_) => {
                    let message = format!("{name} took longer than the limit of {timeout:?}");
                    return Err(ActionError::coded(code::TIMEOUT, message));
                }
            };
            tracing::error!(name, cause, "a reader or handler failed");
            Err(ActionError::internal())
        }
    }

    /// Calls a callback here and now. What it spawns goes to the application's runtime.
    pub fn call<T>(&self, callback: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
        let _entered = self.0.enter();
        catch_unwind(AssertUnwindSafe(callback)).unwrap_or_else(|panic| Err(panic_message(&*panic).into()))
    }
}
