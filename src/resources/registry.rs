//! The actor that starts, replaces and removes resources, one change at a time.
//!
//! A change is announced only after the subscriptions that it ends have stopped, so a session
//! knows which of its own those were.

use std::sync::Arc;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, Supervised, fut::wrap_future};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    Catalog, Descriptor, Inbox, News, Resource,
    catalog::{Entry, Source},
    definition::OnSubscribe,
    resource::{Join, ResourceActor, Retire},
    store::{Event, Record},
    subscription::Applicant,
};
use crate::{
    json::Json,
    limits::RESOURCES,
    supervise::{Kind, Supervisor},
};

pub struct Registry {
    pub(super) catalog: Arc<Catalog>,
    pub(super) news: News,
    pub(super) supervisor: Supervisor,
}

#[derive(Message)]
#[rtype("()")]
pub struct Subscribe(pub Arc<str>, pub Applicant);

/// Answers false if there is no room for another resource.
#[derive(Message)]
#[rtype("bool")]
pub struct Upsert(pub Resource);

/// Answers whether there was such a resource.
#[derive(Message)]
#[rtype("bool")]
pub struct Remove(pub Arc<str>);

/// Something that the store has made durable.
#[derive(Message)]
#[rtype("()")]
pub struct Apply(pub Event);

/// Answered once the changes before it have been announced.
#[derive(Message)]
#[rtype("()")]
pub struct Flush;

impl Registry {
    fn put(
        &self,
        descriptor: Descriptor,
        source: Source,
        inbox: Arc<Inbox>,
        on_subscribe: Option<OnSubscribe>,
    ) -> Option<Arc<Entry>> {
        inbox.register(descriptor.name.clone(), self.news.touched.clone());
        let actor = ResourceActor::start(inbox.clone(), on_subscribe, &self.supervisor);
        self.catalog.put(Entry { descriptor, source, inbox, actor })
    }

    fn changed(&self, name: &Arc<str>, outgoing: Option<Arc<Entry>>, ctx: &mut Context<Self>) {
        self.supervisor.metrics().resources.set(self.catalog.len() as i64);
        self.news.touched.tell(|| name.clone());
        let Some(outgoing) = outgoing else { return self.announce() };
        let (retiring, retired) = oneshot::channel();
        outgoing.actor.do_send(Retire(retiring));
        ctx.wait(wrap_future(retired).map(|_, registry: &mut Self, _| registry.announce()));
    }

    fn announce(&self) {
        self.news.list.tell(|| Json::of_message(&self.catalog.descriptors()));
    }

    fn store(&self, Record { name, description, place, values }: Record, ctx: &mut Context<Self>) {
        let Some(newest) = values.last().cloned() else { return };
        let mut outgoing = None;
        if let Some(entry) = self.catalog.get(&name) {
            match &entry.source {
                // The stored one stays in the store, hidden for as long as the name is owned.
                Source::Reader(_) => return,
                // It was removed and made again, and only the second was seen.
                Source::Published { place: before, .. } if *before != place => {
                    outgoing = self.catalog.remove(&name)
                }
                Source::Published { latest, .. } if entry.descriptor.description == description => {
                    *latest.lock() = newest;
                    return entry.inbox.push(values);
                }
                Source::Published { .. } => {}
            }
        }
        let descriptor = Descriptor { name: name.clone(), description, subscribable: true };
        let replaced = self.put(
            descriptor,
            Source::Published { place, latest: Mutex::new(newest) },
            Arc::default(),
            None,
        );
        self.changed(&name, outgoing.or(replaced), ctx);
    }

    fn remove(&self, name: &Arc<str>, ctx: &mut Context<Self>) -> bool {
        self.catalog.remove(name).map(|removed| self.changed(name, Some(removed), ctx)).is_some()
    }
}

impl Actor for Registry {
    type Context = Context<Self>;
}

impl Supervised for Registry {}

impl Handler<Subscribe> for Registry {
    type Result = ();

    fn handle(&mut self, Subscribe(name, applicant): Subscribe, _: &mut Context<Self>) {
        match self.catalog.get(&name).filter(|entry| entry.descriptor.subscribable) {
            Some(entry) => entry.actor.do_send(Join(applicant)),
            None => applicant.answer(None),
        }
    }
}

impl Handler<Upsert> for Registry {
    type Result = bool;

    fn handle(&mut self, Upsert(resource): Upsert, ctx: &mut Context<Self>) -> bool {
        let Resource { descriptor, reader, on_subscribe, inbox } = resource;
        let name = descriptor.name.clone();
        if self.catalog.len() >= RESOURCES && self.catalog.get(&name).is_none() {
            return false;
        }
        let replaced = self.put(descriptor, Source::Reader(reader), inbox, on_subscribe);
        self.changed(&name, replaced, ctx);
        true
    }
}

impl Handler<Remove> for Registry {
    type Result = bool;

    fn handle(&mut self, Remove(name): Remove, ctx: &mut Context<Self>) -> bool {
        self.remove(&name, ctx)
    }
}

impl Handler<Apply> for Registry {
    type Result = ();

    fn handle(&mut self, Apply(event): Apply, ctx: &mut Context<Self>) {
        self.supervisor.fault_point(Kind::Registry);
        match event {
            Event::Stored(record) => self.store(record, ctx),
            Event::Removed(name) => {
                if self.catalog.get(&name).is_some_and(|entry| entry.place().is_some()) {
                    self.remove(&name, ctx);
                }
            }
        }
    }
}

impl Handler<Flush> for Registry {
    type Result = ();

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) {}
}
