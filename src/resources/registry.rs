//! The actor that starts, replaces and removes resources.
//!
//! A change to the list takes effect at once. It is announced, in order, only after the
//! subscriptions that it ends have stopped, so that a session knows which of its own those were.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use actix::{Actor, Addr, Context, Handler, Supervised};

use tokio::sync::{oneshot, watch};

use super::{
    Resource, ResourceDescriptor,
    catalog::{Catalog, Entry},
    messages::{Added, Changed, Event, Join, Record, Remove, Replacement, Retire, Subscribe, Swap, Upsert},
    resource::ResourceActor,
};
use crate::{
    limits::{RESOURCE_LIST_BYTES, RESOURCES},
    list::{List, ListChange},
    listeners::Listeners,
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
    /// The change that is being made.
    changing: ListEdit,
    unannounced: VecDeque<Announcement>,
    announced: watch::Sender<u64>,
    supervisor: Supervisor,
}

#[derive(Default)]
struct ListEdit {
    names: Vec<Arc<str>>,
    awaited: Vec<oneshot::Receiver<()>>,
}

struct Announcement {
    number: u64,
    /// Left out if nobody listened. Whoever asks for the list later has the change in it.
    change: Option<ListChange<ResourceDescriptor>>,
    /// The subscriptions that it ends, and the patterns that it concerns.
    awaited: Vec<oneshot::Receiver<()>>,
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
            changing: ListEdit::default(),
            unannounced: VecDeque::new(),
            announced,
            supervisor: supervisor.clone(),
        };
        (supervisor.keep_alive(Kind::Registry, registry), heard)
    }

    fn put(&mut self, resource: Resource, place: Option<u64>) {
        let is_subscribable = resource.descriptor.subscribable;
        let name = resource.descriptor.name.clone();
        let actor = ResourceActor::start(&resource, &self.supervisor);
        resource.inbox.register(name.clone(), self.changes.touched.clone());
        if is_subscribable {
            for join in self.parked.remove(&name).unwrap_or_default() {
                actor.do_send(join);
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
            let (followed, is_followed) = oneshot::channel();
            self.changes.added.tell(|| Added { name: name.clone(), _followed: Arc::new(followed) });
            self.changing.awaited.push(is_followed);
        }
        if let Some(replaced) = replaced {
            self.retire(&replaced, !is_subscribable);
        }
        self.changing.names.push(name);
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
        self.parked.entry(name).or_default().push(join);
    }

    fn retire(&mut self, outgoing: &Entry, is_removal: bool) {
        let (_stopped, stopped) = oneshot::channel();
        outgoing.actor.do_send(Retire { change: self.last_change + 1, is_removal, _stopped });
        self.changing.awaited.push(stopped);
    }

    /// Ends the change that is being made, if any is.
    fn finish_change(&mut self) -> Changed {
        let ListEdit { names, awaited } = std::mem::take(&mut self.changing);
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
        self.unannounced.push_back(Announcement { number, change, awaited });
        Some(number)
    }

    fn store(&mut self, Record { name, description, place, values, .. }: Record) {
        let Some(newest) = values.last().cloned() else { return };
        if let Some(entry) = self.catalog.get(&name) {
            match entry.place {
                // The stored one stays in the store, hidden for as long as the name is owned.
                None => return,
                // It was removed and made again, and only the second was seen.
                Some(earlier) if earlier != place => self.remove(name.clone()),
                Some(_) if entry.descriptor.description == description => return entry.inbox.push(values),
                Some(_) => {}
            }
        }
        self.supervisor.metrics().publishes.inc();
        self.put(
            Resource::of_value(ResourceDescriptor { name, description, subscribable: true }, newest),
            Some(place),
        );
    }

    fn remove(&mut self, name: Arc<str>) {
        if let Some(removed) = self.catalog.remove(&name) {
            self.retire(&removed, true);
            self.changing.names.push(name);
        }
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
        let mut is_due = |next: &mut Announcement| {
            next.awaited.retain_mut(|awaited| wake.output(awaited).is_none());
            next.awaited.is_empty()
        };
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
        match self.catalog.get(&name).filter(|entry| entry.descriptor.subscribable) {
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
        if self.has_room_for(&resource) {
            self.put(resource, None);
        }
        self.finish_change()
    }
}

impl Handler<Swap> for Registry {
    type Result = ();

    fn handle(&mut self, Swap { replacements, renewed, answer }: Swap, _: &mut Context<Self>) {
        let mut refused = Vec::new();
        for Replacement { name, old, new } in replacements {
            let present = self.catalog.get(&name);
            let is_anothers =
                present.is_some_and(|entry| !old.is_some_and(|old| Arc::ptr_eq(&old, &entry.inbox)));
            match new {
                None if is_anothers => {}
                None => self.remove(name),
                Some(_) if is_anothers => refused.push(name),
                Some(resource) if self.has_room_for(&resource) => self.put(resource, None),
                Some(_) => {
                    self.remove(name.clone());
                    refused.push(name);
                }
            }
        }
        self.changing.names.extend(renewed);
        self.finish_change();
        let _ = answer.send(refused);
    }
}

impl Handler<Remove> for Registry {
    type Result = Changed;

    fn handle(&mut self, Remove(name): Remove, _: &mut Context<Self>) -> Changed {
        self.remove(name);
        self.finish_change()
    }
}

impl Handler<Event> for Registry {
    type Result = Changed;

    fn handle(&mut self, event: Event, _: &mut Context<Self>) -> Changed {
        self.supervisor.fault_point(Kind::Registry);
        match event {
            Event::Stored(record) => self.store(record),
            Event::Removed(name) if self.catalog.get(&name).is_some_and(|entry| entry.place.is_some()) => {
                self.remove(name)
            }
            Event::Removed(_) => {}
        }
        self.finish_change()
    }
}
