//! Things that agents can ask the application to do.

mod context;
mod definition;
mod input_check;
mod invocation;

use std::{sync::Arc, time::Instant};

pub use context::{ActionContext, InvocationStep};
pub use definition::{Action, ActionDescriptor, Compiled};
use indexmap::IndexMap;
pub use invocation::Invocation;
use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::{
    access::Principal,
    common::{
        failure::{ActionError, code},
        json::count_marks,
        limits::INPUT_CONTAINERS,
        list::{List, ListChange},
        listeners::Listeners,
        metrics::Counted,
    },
    supervise::{Application, Supervisor},
};

#[derive(Default)]
struct ActionTable {
    actions: IndexMap<Arc<str>, Arc<Compiled>>,
    changes: u64,
    changed_at: Option<Instant>,
}

/// Replaces or removes only `old`, or with none, takes only a free name.
pub struct ActionReplacement {
    pub name: Arc<str>,
    pub old: Option<Arc<Compiled>>,
    pub new: Option<Arc<Compiled>>,
}

pub struct Actions {
    pub list_changes: Listeners<Arc<ListChange<ActionDescriptor>>>,
    listed: Mutex<ActionTable>,
    application: Application,
    supervisor: Supervisor,
}

impl ActionTable {
    fn descriptors(&self) -> impl Iterator<Item = ActionDescriptor> {
        self.actions.values().map(|action| action.descriptor.clone())
    }
}

impl Actions {
    pub fn new(application: Application, supervisor: Supervisor) -> Arc<Self> {
        Arc::new(Self {
            list_changes: Listeners::default(),
            listed: Mutex::default(),
            application,
            supervisor,
        })
    }

    pub fn descriptors(&self, principal: &Principal) -> Vec<ActionDescriptor> {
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

    #[cfg(feature = "mcp")]
    pub fn takes_no_object(&self, principal: &Principal, name: &str) -> bool {
        principal.may_invoke(name)
            && self.listed.lock().actions.get(name).is_some_and(|action| action.descriptor.takes_no_object())
    }

    /// Invocations of the action that this replaces run to their end.
    pub fn upsert(&self, action: Compiled) {
        let mut listed = self.listed.lock();
        let name = action.descriptor.name.clone();
        listed.actions.insert(name.clone(), Arc::new(action));
        self.announce(vec![name], &mut listed);
    }

    /// Makes one change to the list of them all. Returns the names that other actions have.
    pub fn swap(&self, replacements: Vec<ActionReplacement>) -> Vec<Arc<str>> {
        let mut listed = self.listed.lock();
        let mut changed = Vec::new();
        let mut refused = Vec::new();
        for ActionReplacement { name, old, new } in replacements {
            let present = listed.actions.get(&name);
            if present.is_some_and(|present| !old.is_some_and(|old| Arc::ptr_eq(&old, present))) {
                refused.extend(new.map(|_| name));
            } else if let Some(action) = new {
                listed.actions.insert(name.clone(), action);
                changed.push(name);
            } else if listed.actions.shift_remove(&name).is_some() {
                changed.push(name);
            }
        }
        if !changed.is_empty() {
            self.announce(changed, &mut listed);
        }
        refused
    }

    pub fn remove(&self, name: &str) -> bool {
        let mut listed = self.listed.lock();
        let Some((name, _)) = listed.actions.shift_remove_entry(name) else { return false };
        self.announce(vec![name], &mut listed);
        true
    }

    /// Called under the lock, which keeps the announcements in the order of the changes.
    fn announce(&self, names: Vec<Arc<str>>, listed: &mut ActionTable) {
        listed.changes += 1;
        listed.changed_at = Some(Instant::now());
        let list = || List::new(listed.changes, listed.descriptors().collect());
        self.list_changes.tell(|| Arc::new(ListChange { names, list: list() }));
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
        let action = action.ok_or_else(unknown)?;
        let counted = Counted::new(&self.supervisor.metrics().invocations);
        let input = input.map_or("{}", RawValue::get);
        if count_marks(input.as_bytes(), b"[{") > INPUT_CONTAINERS {
            let cause = format!("the input is over the limit of {INPUT_CONTAINERS} objects and arrays");
            return Err(ActionError::invalid_params(cause));
        }
        let input = serde_json::from_str(input).map_err(ActionError::invalid_params)?;
        Ok(Invocation::start(action, input, &self.application, counted))
    }
}
