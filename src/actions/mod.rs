//! Things that agents can ask the application to do.

mod definition;
mod invocation;

use std::{sync::Arc, time::Instant};

pub use definition::{Action, Compiled, Descriptor};
use indexmap::IndexMap;
pub use invocation::{ActionContext, Invocation, Step};
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::{
    access::Principal,
    delivery::{Audience, List, ListChange},
    failure::{ActionError, code},
    json::count_marks,
    limits::INPUT_CONTAINERS,
    metrics::Counted,
    supervise::{Application, Supervisor},
};

#[derive(Default)]
struct Listed {
    actions: IndexMap<Arc<str>, Arc<Compiled>>,
    changes: u64,
    changed_at: Option<Instant>,
}

pub struct Actions {
    pub list_changes: Audience<Arc<ListChange<Descriptor>>>,
    listed: Mutex<Listed>,
    application: Application,
    supervisor: Supervisor,
}

impl Listed {
    fn descriptors(&self) -> impl Iterator<Item = Descriptor> {
        self.actions.values().map(|action| action.descriptor.clone())
    }
}

impl Actions {
    pub fn new(application: Application, supervisor: Supervisor) -> Arc<Self> {
        Arc::new(Self {
            list_changes: Audience::default(),
            listed: Mutex::default(),
            application,
            supervisor,
        })
    }

    pub fn descriptors(&self, principal: &Principal) -> Vec<Descriptor> {
        self.listed.lock().descriptors().filter(|action| principal.may_invoke(&action.name)).collect()
    }

    #[cfg(feature = "mcp")]
    pub fn changed_since(&self, moment: Instant) -> bool {
        self.listed.lock().changed_at >= Some(moment)
    }

    #[cfg(feature = "mcp")]
    pub fn contains(&self, principal: &Principal, name: &str) -> bool {
        principal.may_invoke(name) && self.listed.lock().actions.contains_key(name)
    }

    /// Invocations of the action that this replaces run to their end.
    pub fn upsert(&self, action: Compiled) {
        let (mut listed, name) = (self.listed.lock(), action.descriptor.name.clone());
        listed.actions.insert(name.clone(), Arc::new(action));
        self.announce(name, &mut listed);
    }

    /// Replaces or removes only `old`, or takes a free name. False if another action has the name.
    pub fn swap(&self, name: &Arc<str>, old: Option<&Arc<Compiled>>, new: Option<Arc<Compiled>>) -> bool {
        let mut listed = self.listed.lock();
        if listed.actions.get(name).is_some_and(|present| !old.is_some_and(|old| Arc::ptr_eq(old, present))) {
            return false;
        }
        let is_changed = new.is_some() || old.is_some();
        match new {
            Some(action) => listed.actions.insert(name.clone(), action),
            None => listed.actions.shift_remove(name),
        };
        if is_changed {
            self.announce(name.clone(), &mut listed);
        }
        true
    }

    pub fn remove(&self, name: &str) -> bool {
        let mut listed = self.listed.lock();
        listed.actions.shift_remove_entry(name).map(|(name, _)| self.announce(name, &mut listed)).is_some()
    }

    /// Called under the lock, which keeps the announcements in the order of the changes.
    fn announce(&self, name: Arc<str>, listed: &mut Listed) {
        (listed.changes, listed.changed_at) = (listed.changes + 1, Some(Instant::now()));
        let list = || List::new(listed.changes, listed.descriptors().collect());
        self.list_changes.tell(|| Arc::new(ListChange { name, list: list() }));
    }

    /// No input is an empty one.
    pub fn invoke(
        &self,
        principal: &Principal,
        name: &str,
        input: Option<&RawValue>,
    ) -> Result<Invocation, ActionError> {
        let unknown = || ActionError::coded(code::UNKNOWN_NAME, format!("Action not found: {name}"));
        let action = self.listed.lock().actions.get(name).filter(|_| principal.may_invoke(name)).cloned();
        let (action, counted) =
            (action.ok_or_else(unknown)?, Counted::new(&self.supervisor.metrics().invocations));
        let input = input.map_or("{}", RawValue::get);
        if count_marks(input.as_bytes(), b"[{") > INPUT_CONTAINERS {
            let cause = format!("the input is over the limit of {INPUT_CONTAINERS} objects and arrays");
            return Err(ActionError::invalid_params(cause));
        }
        let input = serde_json::from_str(input).map_err(ActionError::invalid_params)?;
        Ok(Invocation::start(action, input, &self.application, counted))
    }
}
