//! The list of resources. The registry alone writes it; reads come straight from any arbiter.

use std::{sync::Arc, time::Instant};

use actix::Addr;
use indexmap::IndexMap;
use parking_lot::RwLock;

use super::{Inbox, ResourceDescriptor, definition::Source, resource::ResourceActor};

pub struct Entry {
    pub descriptor: ResourceDescriptor,
    pub(super) source: Source,
    /// Orders the resources that a store keeps, the same after a restart and on every replica. One
    /// that the library or a file owns has none.
    pub(super) place: Option<u64>,
    pub inbox: Arc<Inbox>,
    #[cfg(feature = "news")]
    pub demand: Option<Arc<super::demand::Demand>>,
    pub(super) actor: Addr<ResourceActor>,
}

#[derive(Default)]
pub struct Catalog(RwLock<ResourceTable>);

#[derive(Default)]
struct ResourceTable {
    entries: IndexMap<Arc<str>, Arc<Entry>>,
    list_bytes: usize,
    changed_at: Option<Instant>,
}

impl Catalog {
    pub fn get(&self, name: &str) -> Option<Arc<Entry>> {
        self.0.read().entries.get(name).cloned()
    }

    pub fn subscribable(&self, name: &str) -> Option<Arc<Entry>> {
        self.get(name).filter(|entry| entry.descriptor.subscribable)
    }

    pub fn len(&self) -> usize {
        self.0.read().entries.len()
    }

    pub fn list_bytes(&self) -> usize {
        self.0.read().list_bytes
    }

    pub fn descriptors(&self) -> Vec<ResourceDescriptor> {
        self.0.read().entries.values().map(|entry| entry.descriptor.clone()).collect()
    }

    #[cfg(feature = "mcp")]
    pub fn changed_since(&self, moment: Instant) -> bool {
        self.0.read().changed_at >= Some(moment)
    }

    /// Replaces the entry of that name where it stands, or adds one. Returns the replaced one.
    pub(super) fn put(&self, entry: Entry) -> Option<Arc<Entry>> {
        let mut listed = self.0.write();
        listed.changed_at = Some(Instant::now());
        let name = entry.descriptor.name.clone();
        let place = entry.place;
        let mut index = listed.entries.get_index_of(&name).unwrap_or(listed.entries.len());
        if place.is_some() && index == listed.entries.len() {
            // Another replica's older resource can be seen after a newer one of this replica.
            let published =
                listed.entries.values().enumerate().rev().filter(|(_, other)| other.place.is_some());
            index = published.take_while(|(_, other)| other.place > place).last().map_or(index, |(at, _)| at);
        }
        listed.list_bytes += entry.descriptor.bytes();
        let replaced = listed.entries.shift_insert(index, name, Arc::new(entry));
        replaced.inspect(|replaced| listed.list_bytes -= replaced.descriptor.bytes())
    }

    pub(super) fn remove(&self, name: &str) -> Option<Arc<Entry>> {
        let mut listed = self.0.write();
        let removed = listed.entries.shift_remove(name)?;
        listed.list_bytes -= removed.descriptor.bytes();
        listed.changed_at = Some(Instant::now());
        Some(removed)
    }
}
