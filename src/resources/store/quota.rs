//! The limits on what is published, in all and by one subject. They hold for new writes: what a store has is served.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::interface::{Change, Write, WriteError};
use crate::{
    access::{Held, Shares},
    common::{
        json::Json,
        limits::{RESOURCE_LIST_BYTES, RESOURCES},
    },
    resources::{ResourceDescriptor, Resources, messages::Event},
};

pub struct Quota {
    max_bytes: usize,
    pub bytes: Arc<AtomicUsize>,
    by_name: HashMap<Arc<str>, (Usage, [Held; 3])>,
    shares: Arc<Shares>,
}

/// What one name takes.
#[derive(Clone, Default)]
struct Usage {
    value_bytes: usize,
    list_bytes: usize,
    holder: Option<Arc<str>>,
}

/// What the writes of one group add, before any of them is stored.
pub struct Admission<'a> {
    quota: &'a Quota,
    resources: &'a Resources,
    granted: HashMap<Arc<str>, Usage>,
    held: Vec<[Held; 3]>,
    names: usize,
    value_bytes: usize,
    list_bytes: usize,
}

impl Quota {
    pub fn new(max_bytes: usize, shares: Arc<Shares>) -> Self {
        Self { max_bytes, bytes: Arc::default(), by_name: HashMap::new(), shares }
    }

    pub fn note(&mut self, event: &Event) {
        if let Some((before, _)) = self.by_name.remove(event.name()) {
            self.bytes.fetch_sub(before.value_bytes, Relaxed);
        }
        let Event::Stored(record) = event else { return };
        let usage = Usage {
            value_bytes: record.values.last().map_or(0, Json::len),
            list_bytes: ResourceDescriptor::list_bytes(&record.name, &record.description),
            holder: record.terms.holder.clone(),
        };
        let holder = usage.holder.as_ref();
        let held = [
            self.shares.names.count(holder, 1),
            self.shares.list_bytes.count(holder, usage.list_bytes),
            self.shares.stored_bytes.count(holder, usage.value_bytes),
        ];
        self.bytes.fetch_add(usage.value_bytes, Relaxed);
        self.by_name.insert(record.name.clone(), (usage, held));
    }

    pub fn admission<'a>(&'a self, resources: &'a Resources) -> Admission<'a> {
        Admission {
            quota: self,
            resources,
            granted: HashMap::new(),
            held: Vec::new(),
            names: resources.catalog.len(),
            value_bytes: self.bytes.load(Relaxed),
            list_bytes: resources.catalog.list_bytes(),
        }
    }
}

impl Admission<'_> {
    pub fn admit(&mut self, Write { name, change, .. }: &Write) -> Result<(), WriteError> {
        if self.resources.is_owned(name) {
            return Err(WriteError::Owned);
        }
        let Change::Put { description, values, terms } = change else { return Ok(()) };
        let present = self.granted.get(name).or_else(|| self.quota.by_name.get(name).map(|(usage, _)| usage));
        let before = present.cloned().unwrap_or_default();
        let listed = ResourceDescriptor::list_bytes(name, description.as_deref().unwrap_or_default());
        let after = Usage {
            value_bytes: values.last().map_or(0, Json::len),
            list_bytes: before.list_bytes.max(listed),
            holder: terms.holder.clone(),
        };
        let more_listed = after.list_bytes - before.list_bytes;
        let more_stored = after.value_bytes.saturating_sub(before.value_bytes);
        if present.is_none() && self.names >= RESOURCES {
            return Err(WriteError::TooMany);
        }
        if more_listed > 0 && self.list_bytes + more_listed > RESOURCE_LIST_BYTES {
            return Err(WriteError::LongList);
        }
        if more_stored > 0 && self.value_bytes + more_stored > self.quota.max_bytes {
            return Err(WriteError::Full(self.quota.max_bytes));
        }
        // Whoever publishes to a name takes it over, with all that it holds.
        let is_own = present.is_some() && before.holder == after.holder;
        let holder = after.holder.as_ref();
        let shares = &self.quota.shares;
        self.held.push([
            shares.names.take(holder, usize::from(!is_own))?,
            shares.list_bytes.take(holder, if is_own { more_listed } else { after.list_bytes })?,
            shares.stored_bytes.take(holder, if is_own { more_stored } else { after.value_bytes })?,
        ]);
        self.names += usize::from(present.is_none());
        self.value_bytes += more_stored;
        self.list_bytes += more_listed;
        self.granted.insert(name.clone(), Usage { value_bytes: before.value_bytes + more_stored, ..after });
        Ok(())
    }
}
