//! Actions for a test's server to offer.

use tidings::{Action, ActionContext, BoxError};

use super::{Counter, Value, json};

struct CountsItsDrop(Counter);

impl Drop for CountsItsDrop {
    fn drop(&mut self) {
        self.0.add();
    }
}

/// An action that never returns, and counts how often it was started and stopped.
pub fn endless(name: &str, starts: &Counter, stops: &Counter) -> Action {
    let (starts, stops) = (starts.clone(), stops.clone());
    Action::new(name, move |_: Value, context: ActionContext| {
        let guard = (CountsItsDrop(stops.clone()), starts.add());
        async move {
            // Stands for work that was handed elsewhere, and stops when it is told to.
            tokio::spawn(async move { (context.cancelled().await, drop(guard)) });
            std::future::pending::<Result<(), BoxError>>().await
        }
    })
}

/// Reports progress, and returns the answer to a question.
pub fn asking() -> Action {
    Action::new("ask", async |_: Value, context: ActionContext| {
        for percent in [40, 10, 200] {
            context.progress(percent, Some("working")).await;
        }
        Ok(json!({"sure": context.confirm("Sure?").await}))
    })
}
