//! Things that agents can ask the application to do.

mod definition;
mod invocation;

use std::{sync::Arc, time::Instant};

pub use definition::{Action, Compiled, Descriptor};
use indexmap::IndexMap;
pub use invocation::{ActionContext, Invocation, Step};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::{
    delivery::Audience,
    failure::{ActionError, code},
    json::Json,
    metrics::Counted,
    supervise::{Application, Supervisor},
};

type Listed = IndexMap<Arc<str>, Arc<Compiled>>;

pub struct Actions {
    /// The whole list, once for each change to it.
    pub list_news: Audience<Json>,
    listed: Mutex<Listed>,
    changed_at: Mutex<Option<Instant>>,
    application: Application,
    supervisor: Supervisor,
}

fn descriptors(listed: &Listed) -> Vec<Descriptor> {
    listed.values().map(|action| action.descriptor.clone()).collect()
}

impl Actions {
    pub fn new(application: Application, supervisor: Supervisor) -> Self {
        Self {
            list_news: Audience::default(),
            listed: Mutex::default(),
            changed_at: Mutex::default(),
            application,
            supervisor,
        }
    }

    pub fn descriptors(&self) -> Vec<Descriptor> {
        descriptors(&self.listed.lock())
    }

    #[cfg(feature = "mcp")]
    pub fn changed_since(&self, moment: Instant) -> bool {
        *self.changed_at.lock() >= Some(moment)
    }

    /// Invocations of the action that this replaces run to their end.
    pub fn upsert(&self, action: Compiled) {
        let mut listed = self.listed.lock();
        listed.insert(action.descriptor.name.clone(), Arc::new(action));
        self.announce(&listed);
    }

    pub fn remove(&self, name: &str) -> bool {
        let mut listed = self.listed.lock();
        listed.shift_remove(name).inspect(|_| self.announce(&listed)).is_some()
    }

    /// Called under the lock, which keeps the announcements in the order of the changes.
    fn announce(&self, listed: &Listed) {
        *self.changed_at.lock() = Some(Instant::now());
        self.list_news.tell(|| Json::of_message(&descriptors(listed)));
    }

    /// No input is an empty one.
    pub fn invoke(&self, name: &str, input: Option<Value>) -> Result<Invocation, ActionError> {
        let unknown = || ActionError::coded(code::UNKNOWN_NAME, format!("Action not found: {name}"));
        let action = self.listed.lock().get(name).cloned().ok_or_else(unknown)?;
        let counted = Counted::new(&self.supervisor.metrics().invocations);
        Ok(Invocation::start(action, input.unwrap_or(Value::Object(Map::new())), &self.application, counted))
    }
}
