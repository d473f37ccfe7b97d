//! The actor that starts, replaces and removes resources.
//!
//! A change to the list takes effect at once. It is announced, in order, only after the
//! subscriptions that it ends have stopped, so that a session knows which of its own those were.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    task,
};

use actix::{Actor, Addr, Context, Handler, Supervised};
use futures_util::FutureExt;
use tokio::sync::{oneshot, watch};

use super::{
    Descriptor, Resource,
    catalog::{Catalog, Entry},
    messages::{Changed, Event, Join, Record, Remove, Retire, Subscribe, Swap, Upsert},
    resource::ResourceActor,
};
use crate::{
    delivery::{Audience, List, ListChange},
    limits::{RESOURCE_LIST_BYTES, RESOURCES},
    supervise::{Kind, Pumped, Supervisor},
};

#[derive(Clone, Default)]
pub struct Changes {
    pub list: Audience<Arc<ListChange<Descriptor>>>,
    /// The name of a resource that was published to, registered or removed.
    pub touched: Audience<Arc<str>>,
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

struct Announcement {
    number: u64,
    /// Left out if nobody listened. Whoever asks for the list later has the change in it.
    change: Option<ListChange<Descriptor>>,
    stopped: Option<oneshot::Receiver<()>>,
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

    fn put(&mut self, resource: Resource, place: Option<u64>, removed: Option<Arc<Entry>>) -> Changed {
        let (name, actor) =
            (resource.descriptor.name.clone(), ResourceActor::start(&resource, &self.supervisor));
        resource.inbox.register(name.clone(), self.changes.touched.clone());
        if resource.descriptor.subscribable {
            self.parked.remove(&name).into_iter().flatten().for_each(|join| actor.do_send(join));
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
        self.changed(name, removed.or(replaced))
    }

    fn park(&mut self, name: Arc<str>, join: Join) {
        if self.room_to_park == 0 {
            self.parked.values_mut().for_each(|joins| joins.retain(|join| !join.answer.is_closed()));
            self.parked.retain(|_, joins| !joins.is_empty());
            self.room_to_park = self.parked.values().map(Vec::len).sum::<usize>() + 64;
        }
        self.room_to_park -= 1;
        self.parked.entry(name).or_default().push(join);
    }

    fn changed(&mut self, name: Arc<str>, outgoing: Option<Arc<Entry>>) -> Changed {
        self.last_change += 1;
        let number = self.last_change;
        self.supervisor.metrics().resources.set(self.catalog.len() as i64);
        self.changes.touched.tell(|| name.clone());
        let stopped = outgoing.map(|outgoing| {
            let (_stopped, stopped) = oneshot::channel();
            outgoing.actor.do_send(Retire { change: number, _stopped });
            stopped
        });
        let change = (!self.changes.list.is_empty())
            .then(|| ListChange { name, list: List::new(number, self.catalog.descriptors()) });
        self.unannounced.push_back(Announcement { number, change, stopped });
        Some(number)
    }

    fn store(&mut self, Record { name, description, place, values }: Record) -> Changed {
        let newest = values.last()?.clone();
        let mut removed = None;
        if let Some(entry) = self.catalog.get(&name) {
            // The stored one stays in the store, hidden for as long as the name is owned.
            if entry.place? != place {
                // It was removed and made again, and only the second was seen.
                removed = self.catalog.remove(&name);
            } else if entry.descriptor.description == description {
                entry.inbox.push(values);
                return None;
            }
        }
        self.put(
            Resource::of_value(Descriptor { name, description, subscribable: true }, newest),
            Some(place),
            removed,
        )
    }

    fn remove(&mut self, name: Arc<str>) -> Changed {
        let removed = self.catalog.remove(&name)?;
        self.changed(name, Some(removed))
    }
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::start_pump(ctx);
    }
}

impl Supervised for Registry {}

impl Pumped for Registry {
    fn pump(&mut self, _: &mut Context<Self>, task: &mut task::Context<'_>) {
        let mut is_due = |next: &mut Announcement| {
            next.stopped.as_mut().is_none_or(|stopped| stopped.poll_unpin(task).is_ready())
        };
        while let Some(Announcement { number, change, .. }) = self.unannounced.pop_front_if(&mut is_due) {
            change.into_iter().for_each(|change| self.changes.list.tell(|| Arc::new(change)));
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
                None => drop(join.answer.send(None)),
            },
        }
    }
}

impl Handler<Upsert> for Registry {
    type Result = Changed;

    fn handle(&mut self, Upsert(resource): Upsert, _: &mut Context<Self>) -> Changed {
        let replaced_bytes =
            self.catalog.get(&resource.descriptor.name).map(|entry| entry.descriptor.bytes());
        let more_bytes = resource.descriptor.bytes().saturating_sub(replaced_bytes.unwrap_or(0));
        let has_room = (self.catalog.len() < RESOURCES || replaced_bytes.is_some())
            && (more_bytes == 0 || self.catalog.list_bytes() + more_bytes <= RESOURCE_LIST_BYTES);
        has_room.then(|| self.put(resource, None, None))?
    }
}

impl Handler<Swap> for Registry {
    type Result = Changed;

    fn handle(&mut self, Swap { name, old, new }: Swap, ctx: &mut Context<Self>) -> Changed {
        let present = self.catalog.get(&name);
        if present.is_some_and(|entry| !old.is_some_and(|old| Arc::ptr_eq(&old, &entry.inbox))) {
            return None;
        }
        match new {
            Some(resource) => self.handle(Upsert(resource), ctx),
            None => self.remove(name),
        }
    }
}

impl Handler<Remove> for Registry {
    type Result = Changed;

    fn handle(&mut self, Remove(name): Remove, _: &mut Context<Self>) -> Changed {
        self.remove(name)
    }
}

impl Handler<Event> for Registry {
    type Result = Changed;

    fn handle(&mut self, event: Event, _: &mut Context<Self>) -> Changed {
        self.supervisor.fault_point(Kind::Registry);
        match event {
            Event::Stored(record) => self.store(record),
            Event::Removed(name) => self.catalog.get(&name)?.place.and_then(|_| self.remove(name)),
        }
    }
}
