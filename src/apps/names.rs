//! An app's id, and the names that it has in the lists. They go when this is dropped.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{
    Apps,
    link::Link,
    schema,
    service::Live,
    suppliers,
    wire::{self, ActionOffer, Hello, ResourceOffer},
};
use crate::{
    access::Principal,
    actions::Compiled,
    failure::ActionError,
    limits::{ALL_APPS_ACTION_BYTES, APP_ACTION_BYTES, APP_NAMES, APPS, NAME_BYTES},
    report::Moment,
    resources::Inbox,
};

pub struct Names {
    apps: Arc<Apps>,
    link: Arc<Link>,
    pub id: String,
    pub last_heard: Arc<parking_lot::Mutex<Moment>>,
    resources: IndexMap<Arc<str>, (ResourceOffer, Arc<Inbox>)>,
    actions: IndexMap<Arc<str>, (ActionOffer, Arc<Compiled>)>,
}

fn invalid<T>(cause: String) -> Result<T, ActionError> {
    Err(ActionError::invalid_params(cause))
}

impl Names {
    pub async fn claim(
        apps: &Arc<Apps>,
        link: &Arc<Link>,
        principal: &Principal,
        hello: Hello<'_>,
    ) -> Result<Self, ActionError> {
        let (id, version) = (hello.app.id, hello.protocol_version);
        if version.split('.').next() != wire::VERSION.split('.').next() {
            return Err(ActionError::coded(
                wire::WRONG_VERSION,
                format!("Tidings speaks protocol {}, and the app {version:.20}", wire::VERSION),
            ));
        } else if !(apps.is_valid_id)(&id) || id.contains("__") || id.ends_with('_') || id.len() > 64 {
            return invalid(format!(
                "the app id {id:.80?} must be up to 64 of a-z, 0-9 and _, begin with a letter, and have no __ in it or _ at its end"
            ));
        } else if !principal.may_publish(&format!("{id}__*")) {
            return Err(ActionError::coded(wire::FORBIDDEN, format!("This token may not publish {id}__*")));
        } else if (&id, hello.app.origin.as_ref()) == (&apps.own_identity.0, Some(&apps.own_identity.1)) {
            return invalid("a server cannot be attached to itself".into());
        }
        let last_heard = Arc::new(parking_lot::Mutex::new(Moment::now()));
        match &mut *apps.live.lock() {
            live if live.contains_key(&id) => {
                return invalid(format!("an app with the id {id} is attached already"));
            }
            live if live.len() >= APPS => {
                return invalid(format!("the server is at its limit of {APPS} apps"));
            }
            live => live.insert(id.clone(), Live { action_bytes: 0, last_heard: last_heard.clone() }),
        };
        let mut names = Self {
            apps: apps.clone(),
            link: link.clone(),
            id,
            last_heard,
            resources: IndexMap::new(),
            actions: IndexMap::new(),
        };
        names.set_actions(hello.actions).await?;
        names.set_resources(hello.resources).await?;
        Ok(names)
    }

    fn full_names<'a>(
        &self,
        names: impl ExactSizeIterator<Item = &'a String>,
    ) -> Result<Vec<Arc<str>>, ActionError> {
        if names.len() > APP_NAMES {
            return invalid(format!("over the limit of {APP_NAMES} resources, or actions, in an app"));
        }
        let mut earlier = HashSet::new();
        let full_name = |name: &'a String| match format!("{}__{name}", self.id) {
            full if name.is_empty() || full.len() > NAME_BYTES => {
                invalid(format!("a name is empty, or over the limit of {NAME_BYTES} bytes with the app's id"))
            }
            _ if !earlier.insert(name) => invalid(format!("the name {name:?} is there twice")),
            full => Ok(full.into()),
        };
        names.map(full_name).collect()
    }

    /// True if the list is another than before. A name that is taken is left out, and is the error.
    pub async fn set_resources(&mut self, offers: Vec<ResourceOffer>) -> Result<bool, ActionError> {
        let (names, resources, mut outcome) =
            (self.full_names(offers.iter().map(|offer| &offer.name))?, &self.apps.resources, Ok(false));
        let kept = HashSet::<_>::from_iter(&names);
        for (name, (_, inbox)) in self.resources.extract_if(.., |name, _| !kept.contains(name)) {
            resources.withdraw(name, inbox);
            outcome = Ok(true);
        }
        for (name, offer) in names.iter().zip(offers) {
            let old = self.resources.get(name);
            if old.is_some_and(|(old, _)| *old == offer) {
                continue;
            }
            let (old, resource) = (
                old.map(|(_, inbox)| inbox.clone()),
                suppliers::resource(&self.link, name.to_string(), &offer),
            );
            // Noted first, so that it is withdrawn even if the app goes while the registry is at it.
            let replaced = self.resources.insert(name.clone(), (offer, resource.inbox.clone()));
            if resources.supply(resource, old).await {
                outcome = outcome.and(Ok(true));
            } else {
                self.resources.shift_remove(name);
                replaced.into_iter().for_each(|(_, inbox)| resources.withdraw(name.clone(), inbox));
                outcome = invalid(format!(
                    "the resource {name:?} exists already, or the server is at its limit of resources"
                ));
            }
        }
        outcome
    }

    /// An action that cannot be used is left out, and is the error.
    pub async fn set_actions(&mut self, list: Option<&RawValue>) -> Result<(), ActionError> {
        let list = list.map_or("[]", RawValue::get);
        match &mut *self.apps.live.lock() {
            live if list.len() > APP_ACTION_BYTES
                || live
                    .iter()
                    .filter(|(id, _)| **id != self.id)
                    .map(|(_, app)| app.action_bytes)
                    .sum::<usize>()
                    + list.len()
                    > ALL_APPS_ACTION_BYTES =>
            {
                return invalid(
                    "the actions are over the limit of 1 MiB in an app, or 8 MiB in all apps".into(),
                );
            }
            live => live.get_mut(&self.id).map(|app| app.action_bytes = list.len()),
        };
        let offers: Vec<ActionOffer> = serde_json::from_str(list)
            .or_else(|cause| invalid(format!("actions: {:.300}", cause.to_string())))?;
        let (names, actions, mut outcome) =
            (self.full_names(offers.iter().map(|offer| &offer.name))?, &self.apps.actions, Ok(()));
        let mut room = schema::ROOM;
        for ActionOffer { name, input_schema, .. } in &offers {
            let checked = input_schema.iter().try_for_each(|schema| schema::check(schema, &mut room));
            checked
                .or_else(|cause| invalid(format!("the input schema of {name:?} cannot be used: {cause}")))?;
        }
        let kept = HashSet::<_>::from_iter(&names);
        self.actions
            .extract_if(.., |name, _| !kept.contains(name))
            .for_each(|(name, (_, old))| _ = actions.swap(&name, Some(&old), None));
        for (name, offer) in names.iter().zip(offers) {
            if self.actions.get(name).is_some_and(|(old, _)| *old == offer) {
                continue;
            }
            let action = suppliers::action(&self.link, name.to_string(), &offer);
            let compiled = tokio::task::spawn_blocking(|| action.compile())
                .await
                .unwrap_or_else(|_| Err("it is not understood".into()));
            let old = self.actions.shift_remove(name).map(|(_, old)| old);
            let compiled = compiled.map(Arc::new);
            match (actions.swap(name, old.as_ref(), compiled.clone().ok()), compiled) {
                (true, Ok(new)) => drop(self.actions.insert(name.clone(), (offer, new))),
                (_, Err(cause)) => {
                    outcome = invalid(format!("the input schema of {name:?} cannot be used: {cause:.300}"))
                }
                (false, _) => outcome = invalid(format!("the action {name:?} exists already")),
            }
        }
        outcome
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        self.link.close();
        self.resources
            .drain(..)
            .rev()
            .for_each(|(name, (_, inbox))| self.apps.resources.withdraw(name, inbox));
        self.actions
            .drain(..)
            .rev()
            .for_each(|(name, (_, old))| _ = self.apps.actions.swap(&name, Some(&old), None));
        self.apps.live.lock().remove(&self.id);
    }
}
