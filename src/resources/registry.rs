//! The actor that starts, replaces and removes resources.
//!
//! A change to the list takes effect at once. It is announced, in order, only after the
//! subscriptions that it ends have stopped, so that a session knows which of its own those were.

use std::{
    collections::{HashMap, VecDeque},
    pin::Pin,
    sync::Arc,
};

use actix::{Actor, Addr, Context, Handler, Supervised};

use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::{
    Reading, Resource, ResourceDescriptor,
    catalog::{Catalog, Entry},
    inbox::Batch,
    messages::{
        Added, Changed, Event, Handover, Join, MadeChange, Record, Remove, Replacement, Retire, Subscribe,
        Swap, Upsert,
    },
    resource::ResourceActor,
};
use crate::{
    common::{
        limits::{RESOURCE_LIST_BYTES, RESOURCES},
        list::{List, ListChange},
        listeners::Listeners,
    },
    supervise::{Kind, OnDrained, Supervisor, Wake},
};

#[derive(Clone, Default)]
pub struct Changes {
    pub list: Listeners<Arc<ListChange<ResourceDescriptor>>>,
    /// The name of a resource that was published to, registered or removed.
    pub touched: Listeners<Arc<str>>,
    pub(super) added: Listeners<Added>,
}

pub struct Registry {
    catalog: Arc<Catalog>,
    changes: Changes,
    /// Subscriptions that follow a name which no subscribable resource has.
    parked: HashMap<Arc<str>, Vec<Join>>,
    /// How many more may be parked before those that have ended are dropped.
    room_to_park: usize,
    last_change: u64,
    unannounced: VecDeque<Announcement>,
    announced: watch::Sender<u64>,
    supervisor: Supervisor,
}

/// A change to the list that is being made.
struct ListEdit {
    names: Vec<Arc<str>>,
    handover: Arc<Handover>,
    handed_over: CancellationToken,
}

impl ListEdit {
    fn new(first_batch: Option<Batch>) -> Self {
        let handed_over = CancellationToken::new();
        let handover = Arc::new(Handover { first_batch, _done: handed_over.clone().drop_guard() });
        Self { names: Vec::new(), handover, handed_over }
    }
}

struct Announcement {
    number: u64,
    /// Left out if nobody listened. Whoever asks for the list later has the change in it.
    change: Option<ListChange<ResourceDescriptor>>,
    handed_over: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl Registry {
    pub fn start(
        catalog: Arc<Catalog>,
        changes: Changes,
        supervisor: &Supervisor,
    ) -> (Addr<Self>, watch::Receiver<u64>) {
        let (announced, heard) = watch::channel(0);
        let registry = Self {
            catalog,
            changes,
            parked: HashMap::new(),
            room_to_park: 0,
            last_change: 0,
            unannounced: VecDeque::new(),
            announced,
            supervisor: supervisor.clone(),
        };
        (supervisor.keep_alive(Kind::Registry, registry), heard)
    }

    fn put(&mut self, edit: &mut ListEdit, resource: Resource, place: Option<u64>) {
        let is_subscribable = resource.descriptor.subscribable;
        let name = resource.descriptor.name.clone();
        let actor = ResourceActor::start(&resource, &edit.handover, &self.supervisor);
        resource.inbox.register(name.clone(), self.changes.touched.clone());
        if is_subscribable {
            for join in self.parked.remove(&name).unwrap_or_default() {
                actor.do_send(Join { handover: Some(edit.handover.clone()), ..join });
            }
        }
        let replaced = self.catalog.put(Entry {
            descriptor: resource.descriptor,
            source: resource.source,
            place,
            inbox: resource.inbox,
            #[cfg(feature = "news")]
            demand: resource.demand,
            actor,
        });
        if is_subscribable {
            self.changes.added.tell(|| Added { name: name.clone(), handover: edit.handover.clone() });
        }
        if let Some(replaced) = replaced {
            self.retire(edit, &replaced, !is_subscribable);
        }
        edit.names.push(name);
    }

    fn has_room_for(&self, resource: &Resource) -> bool {
        let replaced_bytes =
            self.catalog.get(&resource.descriptor.name).map(|entry| entry.descriptor.bytes());
        let more_bytes = resource.descriptor.bytes().saturating_sub(replaced_bytes.unwrap_or(0));
        (self.catalog.len() < RESOURCES || replaced_bytes.is_some())
            && (more_bytes == 0 || self.catalog.list_bytes() + more_bytes <= RESOURCE_LIST_BYTES)
    }

    fn park(&mut self, name: Arc<str>, join: Join) {
        if self.room_to_park == 0 {
            for joins in self.parked.values_mut() {
                joins.retain(|join| !join.answer.is_closed());
            }
            self.parked.retain(|_, joins| !joins.is_empty());
            self.room_to_park = self.parked.values().map(Vec::len).sum::<usize>() + 64;
        }
        self.room_to_park -= 1;
        // It may wait for ever, and must hold up no announcement meanwhile.
        self.parked.entry(name).or_default().push(Join { handover: None, ..join });
    }

    fn retire(&self, edit: &ListEdit, outgoing: &Entry, is_removal: bool) {
        let change = self.last_change + 1;
        outgoing.actor.do_send(Retire { change, is_removal, _handover: edit.handover.clone() });
    }

    /// `None` if the edit has changed nothing.
    fn finish(&mut self, ListEdit { names, handed_over, .. }: ListEdit) -> Option<MadeChange> {
        if names.is_empty() {
            return None;
        }
        self.last_change += 1;
        let number = self.last_change;
        self.supervisor.metrics().resources.set(self.catalog.len() as i64);
        for name in &names {
            self.changes.touched.tell(|| name.clone());
        }
        let change = (!self.changes.list.is_empty())
            .then(|| ListChange { names, list: List::new(number, self.catalog.descriptors()) });
        let announcement =
            Announcement { number, change, handed_over: Box::pin(handed_over.clone().cancelled_owned()) };
        self.unannounced.push_back(announcement);
        Some(MadeChange { number, handed_over })
    }

    fn store(&mut self, record: Record) -> Option<MadeChange> {
        let Record { name, description, place, revision, values, .. } = record;
        let newest = Reading { value: values.last()?.clone(), revision: Some(revision) };
        let entry = self.catalog.get(&name);
        if let Some(entry) = &entry {
            // The stored one stays in the store, hidden for as long as the name is owned.
            entry.place?;
            if entry.place == Some(place) && entry.descriptor.description == description {
                entry.inbox.push_with_revision(values, Some(revision));
                return None;
            }
        }
        self.supervisor.metrics().publishes.inc_by(values.len() as u64);
        let mut edit = ListEdit::new(Some(Batch::new(0, values)));
        if entry.is_some_and(|entry| entry.place != Some(place)) {
            // It was removed and made again, and only the second was seen.
            self.remove(&mut edit, name.clone());
        }
        let descriptor = ResourceDescriptor { name, description, subscribable: true };
        self.put(&mut edit, Resource::of_value(descriptor, newest), Some(place));
        self.finish(edit)
    }

    fn remove(&mut self, edit: &mut ListEdit, name: Arc<str>) {
        if let Some(removed) = self.catalog.remove(&name) {
            self.retire(edit, &removed, true);
            edit.names.push(name);
        }
    }

    fn remove_alone(&mut self, name: Arc<str>) -> Option<MadeChange> {
        let mut edit = ListEdit::new(None);
        self.remove(&mut edit, name);
        self.finish(edit)
    }
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl Supervised for Registry {}

impl OnDrained for Registry {
    fn on_drained(&mut self, _: &mut Context<Self>, wake: &mut Wake<'_>) {
        let mut is_due = |next: &mut Announcement| wake.output(&mut next.handed_over).is_some();
        while let Some(Announcement { number, change, .. }) = self.unannounced.pop_front_if(&mut is_due) {
            if let Some(change) = change {
                self.changes.list.tell(|| Arc::new(change));
            }
            self.announced.send_replace(number);
        }
    }
}

impl Handler<Subscribe> for Registry {
    type Result = ();

    fn handle(&mut self, Subscribe(name, mut join): Subscribe, _: &mut Context<Self>) {
        match self.catalog.subscribable(&name) {
            Some(entry) => entry.actor.do_send(join),
            None => match join.parked.take() {
                Some(parked) => {
                    self.park(name, join);
                    let _ = parked.send(());
                }
                None => {
                    let _ = join.answer.send(None);
                }
            },
        }
    }
}

impl Handler<Upsert> for Registry {
    type Result = Changed;

    fn handle(&mut self, Upsert(resource): Upsert, _: &mut Context<Self>) -> Changed {
        let mut edit = ListEdit::new(None);
        if self.has_room_for(&resource) {
            self.put(&mut edit, resource, None);
        }
        Some(self.finish(edit)?.number)
    }
}

impl Handler<Swap> for Registry {
    type Result = ();

    fn handle(&mut self, Swap { replacements, renewed, answer }: Swap, _: &mut Context<Self>) {
        let mut edit = ListEdit::new(None);
        let mut refused = Vec::new();
        for Replacement { name, old, new } in replacements {
            let present = self.catalog.get(&name);
            let is_anothers =
                present.is_some_and(|entry| !old.is_some_and(|old| Arc::ptr_eq(&old, &entry.inbox)));
            match new {
                None if is_anothers => {}
                None => self.remove(&mut edit, name),
                Some(_) if is_anothers => refused.push(name),
                Some(resource) if self.has_room_for(&resource) => self.put(&mut edit, resource, None),
                Some(_) => {
                    self.remove(&mut edit, name.clone());
                    refused.push(name);
                }
            }
        }
        edit.names.extend(renewed);
        self.finish(edit);
        let _ = answer.send(refused);
    }
}

impl Handler<Remove> for Registry {
    type Result = Changed;

    fn handle(&mut self, Remove(name): Remove, _: &mut Context<Self>) -> Changed {
        Some(self.remove_alone(name)?.number)
    }
}

impl Handler<Event> for Registry {
    type Result = Option<MadeChange>;

    fn handle(&mut self, event: Event, _: &mut Context<Self>) -> Self::Result {
        self.supervisor.fault_point(Kind::Registry);
        match event {
            Event::Stored(record) => self.store(record),
            Event::Removed(name) if self.catalog.get(&name).is_some_and(|entry| entry.place.is_some()) => {
                self.remove_alone(name)
            }
            Event::Removed(_) => None,
        }
    }
}
