//! The names that an app has in the lists. They go when this is dropped.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{claim::ClaimedId, schema, service::Offers, suppliers};
use crate::{
    access::Held,
    actions::{ActionReplacement, Compiled},
    common::{
        failure::ActionError,
        limits::{ALL_APPS_ACTION_BYTES, APP_ACTION_BYTES, APP_NAMES, NAME_BYTES},
    },
    resources::{Inbox, Replacement, ResourceDescriptor},
    wire::tesseron::{ActionOffer, AppHello, ResourceOffer},
};

pub struct AppNames {
    pub app: ClaimedId,
    resources: IndexMap<Arc<str>, (ResourceOffer, Arc<Inbox>)>,
    resource_lists: u64,
    actions: IndexMap<Arc<str>, (ActionOffer, Arc<Compiled>)>,
    held_names: Held,
    held_list_bytes: Held,
    held_action_bytes: Held,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ListOutcome {
    Changed,
    Same,
}

fn invalid<T>(cause: impl std::fmt::Display) -> Result<T, ActionError> {
    Err(ActionError::invalid_params(cause))
}

impl AppNames {
    pub async fn register(app: ClaimedId, hello: AppHello) -> Result<Self, ActionError> {
        let mut names = Self {
            app,
            resources: IndexMap::new(),
            resource_lists: 0,
            actions: IndexMap::new(),
            held_names: Held::default(),
            held_list_bytes: Held::default(),
            held_action_bytes: Held::default(),
        };
        names.set_actions(hello.actions.as_deref()).await?;
        names.set_resources(hello.resources).await?;
        names.publish_offers();
        names.app.apps.welcomed.notify_one();
        Ok(names)
    }

    /// Lets the other replicas hear of the lists as they are now.
    pub fn publish_offers(&self) {
        if self.app.apps.replicas.get().is_some() && !self.app.is_relayed {
            self.app.offers.send_replace(Some(Offers {
                resources: self.resources.values().map(|(offer, _)| offer.clone()).collect(),
                resource_lists: self.resource_lists,
                actions: self.actions.values().map(|(offer, _)| offer.clone()).collect(),
            }));
        }
    }

    fn full_names<'a>(
        &self,
        names: impl ExactSizeIterator<Item = &'a String>,
    ) -> Result<Vec<Arc<str>>, ActionError> {
        if names.len() > APP_NAMES {
            return invalid(format!("over the limit of {APP_NAMES} resources, or actions, in an app"));
        }
        let mut earlier = HashSet::new();
        let mut full_names = Vec::new();
        for name in names {
            let full_name = format!("{}__{name}", self.app.id);
            if name.is_empty() || full_name.len() > NAME_BYTES {
                return invalid(format!(
                    "a name is empty, or over the limit of {NAME_BYTES} bytes with the app's id"
                ));
            }
            if !earlier.insert(name) {
                return invalid(format!("the name {name:?} is there twice"));
            }
            full_names.push(full_name.into());
        }
        Ok(full_names)
    }

    /// What a name is called in requests over the app's link.
    fn name_on_link(&self, full_name: &Arc<str>, own_name: &str) -> Arc<str> {
        if self.app.is_relayed { full_name.clone() } else { own_name.into() }
    }

    fn reserve_names(&mut self, names: &[Arc<str>], offers: &[ResourceOffer]) -> Result<(), ActionError> {
        let listed = names.iter().zip(offers);
        let bytes = listed
            .map(|(name, offer)| {
                ResourceDescriptor::list_bytes(name, offer.description.as_deref().unwrap_or_default())
            })
            .sum();
        let shares = &self.app.apps.core.shares;
        let subject = self.app.subject.as_ref();
        shares.list_bytes.exchange(&mut self.held_list_bytes, subject, bytes).or_else(invalid)?;
        shares.names.exchange(&mut self.held_names, subject, names.len()).or_else(invalid)
    }

    /// A name that is taken is left out, and is the error.
    pub async fn set_resources(&mut self, offers: Vec<ResourceOffer>) -> Result<ListOutcome, ActionError> {
        let names = self.full_names(offers.iter().map(|offer| &offer.name))?;
        self.reserve_names(&names, &offers)?;
        self.resource_lists += 1;
        let kept = HashSet::<_>::from_iter(&names);
        let mut replacements = Vec::new();
        for (name, (_, inbox)) in self.resources.extract_if(.., |name, _| !kept.contains(name)) {
            replacements.push(Replacement { name, old: Some(inbox), new: None });
        }
        for (name, offer) in names.iter().zip(offers) {
            if self.resources.get(name).is_some_and(|(old, _)| *old == offer) {
                continue;
            }
            let resource =
                suppliers::resource(&self.app.link, name, self.name_on_link(name, &offer.name), &offer);
            // It is noted first, so that it is withdrawn even if the app goes while the registry is at it.
            let old = self.resources.insert(name.clone(), (offer, resource.inbox.clone()));
            replacements.push(Replacement {
                name: name.clone(),
                old: old.map(|(_, inbox)| inbox),
                new: Some(resource),
            });
        }
        // An equal list says that some resource was replaced by one like it, but not which.
        let outcome = if replacements.is_empty() { ListOutcome::Same } else { ListOutcome::Changed };
        let renewed = if outcome == ListOutcome::Same { names.clone() } else { Vec::new() };
        let refused = self.app.apps.core.resources.swap(replacements, renewed).await;
        self.resources.retain(|name, _| !refused.contains(name));
        match refused.first() {
            Some(name) => invalid(format!(
                "the resource {name:?} exists already, or the server is at its limit of resources"
            )),
            None => Ok(outcome),
        }
    }

    fn reserve_action_bytes(&mut self, bytes: usize) -> Result<(), ActionError> {
        let mut attached = self.app.apps.attached.lock();
        let others = attached.iter().filter(|(id, _)| **id != self.app.id);
        let others_bytes: usize = others.map(|(_, app)| app.action_bytes).sum();
        // Another replica has checked the list, and writes it a little longer than the app did.
        if !self.app.is_relayed && (bytes > APP_ACTION_BYTES || others_bytes + bytes > ALL_APPS_ACTION_BYTES)
        {
            return invalid("the actions are over the limit of 1 MiB in an app, or 8 MiB in all apps");
        }
        let share = &self.app.apps.core.shares.action_bytes;
        share.exchange(&mut self.held_action_bytes, self.app.subject.as_ref(), bytes).or_else(invalid)?;
        if let Some(own) = attached.get_mut(&self.app.id) {
            own.action_bytes = bytes;
        }
        Ok(())
    }

    /// An action that cannot be used is left out, and is the error.
    pub async fn set_actions(&mut self, list: Option<&RawValue>) -> Result<(), ActionError> {
        let list = list.map_or("[]", RawValue::get);
        self.reserve_action_bytes(list.len())?;
        let offers: Vec<ActionOffer> = serde_json::from_str(list)
            .or_else(|cause| invalid(format!("actions: {:.300}", cause.to_string())))?;
        let names = self.full_names(offers.iter().map(|offer| &offer.name))?;
        let mut room = schema::ROOM;
        for ActionOffer { name, input_schema, .. } in &offers {
            if let Some(input_schema) = input_schema
                && let Err(cause) = schema::check(input_schema, &mut room)
            {
                return invalid(format!("the input schema of {name:?} cannot be used: {cause}"));
            }
        }
        let mut outcome = Ok(());
        let mut next = IndexMap::new();
        for (name, offer) in names.into_iter().zip(offers) {
            match self.compile(&name, &offer).await {
                Ok(compiled) => drop(next.insert(name, (offer, compiled))),
                Err(cause) => {
                    outcome = invalid(format!("the input schema of {name:?} cannot be used: {cause:.300}"))
                }
            }
        }
        match self.replace_actions(next).first() {
            Some(name) => invalid(format!("the action {name:?} exists already")),
            None => outcome,
        }
    }

    async fn compile(&self, name: &Arc<str>, offer: &ActionOffer) -> Result<Arc<Compiled>, String> {
        if let Some((_, compiled)) = self.actions.get(name).filter(|(old, _)| old == offer) {
            return Ok(compiled.clone());
        }
        let action = suppliers::action(&self.app.link, name, self.name_on_link(name, &offer.name), offer);
        match tokio::task::spawn_blocking(|| action.compile_for_app()).await {
            Ok(compiled) => compiled.map(Arc::new).map_err(|cause| cause.to_string()),
            Err(_) => Err("it is not understood".into()),
        }
    }

    /// Returns the names that other actions have.
    fn replace_actions(&mut self, next: IndexMap<Arc<str>, (ActionOffer, Arc<Compiled>)>) -> Vec<Arc<str>> {
        let mut before = std::mem::replace(&mut self.actions, next);
        let mut replacements = Vec::new();
        for (name, (_, new)) in &self.actions {
            let old = before.swap_remove(name).map(|(_, old)| old);
            if !old.as_ref().is_some_and(|old| Arc::ptr_eq(old, new)) {
                replacements.push(ActionReplacement { name: name.clone(), old, new: Some(new.clone()) });
            }
        }
        replacements.extend(before.into_iter().map(|(name, (_, old))| ActionReplacement {
            name,
            old: Some(old),
            new: None,
        }));
        let refused = self.app.apps.core.actions.swap(replacements);
        self.actions.retain(|name, _| !refused.contains(name));
        refused
    }
}

impl Drop for AppNames {
    fn drop(&mut self) {
        let resources = self.resources.drain(..).rev();
        let removals = resources.map(|(name, (_, inbox))| Replacement { name, old: Some(inbox), new: None });
        drop(self.app.apps.core.resources.swap(removals.collect(), Vec::new()));
        self.replace_actions(IndexMap::new());
    }
}
