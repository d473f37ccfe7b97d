//! The limits on what is published in all. They hold for new writes: what a store has is served.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::interface::{Change, Write, WriteError};
use crate::{
    json::Json,
    limits::{RESOURCE_LIST_BYTES, RESOURCES},
    resources::{Descriptor, Resources, messages::Event},
};

pub struct Quota {
    most_bytes: usize,
    pub bytes: Arc<AtomicUsize>,
    by_name: HashMap<Arc<str>, usize>,
}

/// What the writes of one group add, before any of them is stored.
pub struct Admission<'a> {
    quota: &'a Quota,
    resources: &'a Resources,
    /// What each name's value and its place in the list take.
    granted: HashMap<Arc<str>, (usize, usize)>,
    names: usize,
    value_bytes: usize,
    list_bytes: usize,
}

impl Quota {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, bytes: Arc::default(), by_name: HashMap::new() }
    }

    pub fn note(&mut self, event: &Event) {
        self.bytes.fetch_sub(self.by_name.remove(event.name()).unwrap_or(0), Relaxed);
        if let Event::Stored(record) = event {
            let bytes = record.values.last().map_or(0, Json::len);
            self.by_name.insert(record.name.clone(), bytes);
            self.bytes.fetch_add(bytes, Relaxed);
        }
    }

    pub fn admission<'a>(&'a self, resources: &'a Resources) -> Admission<'a> {
        let (names, list_bytes) = (resources.catalog.len(), resources.catalog.list_bytes());
        Admission {
            quota: self,
            resources,
            granted: HashMap::new(),
            names,
            value_bytes: self.bytes.load(Relaxed),
            list_bytes,
        }
    }
}

impl Admission<'_> {
    pub fn admit(&mut self, Write { name, change, .. }: &Write) -> Result<(), WriteError> {
        if self.resources.is_owned(name) {
            return Err(WriteError::Owned);
        }
        let Change::Put { description, values } = change else { return Ok(()) };
        let held =
            || Some((*self.quota.by_name.get(name)?, self.resources.catalog.get(name)?.descriptor.bytes()));
        let before = self.granted.get(name).copied().or_else(held);
        let (value_before, listed_before) = before.unwrap_or_default();
        let value = value_before.max(values.last().map_or(0, Json::len));
        let listed =
            listed_before.max(Descriptor::list_bytes(name, description.as_deref().unwrap_or_default()));
        if before.is_none() && self.names >= RESOURCES {
            return Err(WriteError::TooMany);
        }
        if listed > listed_before && self.list_bytes + listed - listed_before > RESOURCE_LIST_BYTES {
            return Err(WriteError::LongList);
        }
        if value > value_before && self.value_bytes + value - value_before > self.quota.most_bytes {
            return Err(WriteError::Full(self.quota.most_bytes));
        }
        self.names += usize::from(before.is_none());
        self.value_bytes += value - value_before;
        self.list_bytes += listed - listed_before;
        self.granted.insert(name.clone(), (value, listed));
        Ok(())
    }
}
