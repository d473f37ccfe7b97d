//! The actor of one resource: its subscribers, and the fan-out of what is published to it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    thread::ThreadId,
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Recipient, Supervised};
use tokio::sync::Semaphore;
use tokio_util::sync::PollSemaphore;

use super::{
    Inbox, Resource,
    definition::{OnSubscribe, Source},
    demand::Demand,
    messages::{Admission, Feed, Handover, Join, Leave, Members, PassOn, Present, Retire},
};
use crate::supervise::{Kind, OnDrained, Supervisor, Wake};

pub struct ResourceActor {
    inbox: Arc<Inbox>,
    source: Source,
    on_subscribe: Option<OnSubscribe>,
    demand: Option<Arc<Demand>>,
    /// That of the change which made the resource, for as long as it lasts.
    handover: Weak<Handover>,
    lanes: HashMap<ThreadId, (Recipient<PassOn>, Members)>,
    /// The one that all its subscriptions share.
    address: Weak<Recipient<Leave>>,
    /// One batch is on its way at a time. What is published meanwhile becomes the next.
    turn: PollSemaphore,
    supervisor: Supervisor,
}

impl ResourceActor {
    pub fn start(resource: &Resource, handover: &Arc<Handover>, supervisor: &Supervisor) -> Addr<Self> {
        let actor = Self {
            inbox: resource.inbox.clone(),
            source: resource.source.clone(),
            on_subscribe: resource.on_subscribe.clone(),
            demand: resource.demand.clone(),
            handover: Arc::downgrade(handover),
            lanes: HashMap::new(),
            address: Weak::new(),
            turn: PollSemaphore::new(Arc::new(Semaphore::new(1))),
            supervisor: supervisor.clone(),
        };
        supervisor.keep_alive(Kind::Resource, actor)
    }

    fn fan_out(&self, feed: &Feed) {
        for (relay, members) in self.lanes.values() {
            relay.do_send(PassOn(feed.clone(), members.clone()));
        }
    }
}

impl Actor for ResourceActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl Supervised for ResourceActor {}

impl Drop for ResourceActor {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

impl OnDrained for ResourceActor {
    fn on_drained(&mut self, _: &mut Context<Self>, wake: &mut Wake<'_>) {
        while self.inbox.has_values(wake)
            && let Some(turn) = wake.permits(&mut self.turn, 1)
        {
            self.supervisor.fault_point(Kind::Resource);
            if let Some(batch) = self.inbox.take() {
                self.supervisor.metrics().publishes.inc_by(batch.values.len() as u64);
                self.fan_out(&Feed::Values { batch, _turn: Some(Arc::new(turn)) });
            }
        }
    }
}

impl Handler<Join> for ResourceActor {
    type Result = ();

    fn handle(&mut self, join: Join, ctx: &mut Context<Self>) {
        let first_batch = self.handover.upgrade().and_then(|handover| handover.first_batch.clone());
        let Join { id, arbiter, relay, feed, answer, handover: _until_joined, .. } = join;
        // Held weakly, so that an actor which nobody else can reach still ends.
        let resource = self.address.upgrade().unwrap_or_else(|| Arc::new(ctx.address().recipient()));
        self.address = Arc::downgrade(&resource);
        let (first, latest) = self.inbox.position();
        let admission = Admission {
            resource,
            first,
            initial: latest.clone().filter(|_| self.inbox.has_initial_value()),
            present: match (&self.source, first_batch) {
                (Source::Latest, Some(batch)) if first == 0 => Some(Present::FirstBatch(batch)),
                (Source::Latest, _) => latest.map(Present::Known),
                (Source::Reader(read), _) => Some(Present::ToBeRead(read.clone())),
            },
            inbox: self.inbox.clone(),
            on_subscribe: self.on_subscribe.clone(),
            interest: self.demand.as_ref().map(Demand::interest),
        };
        if answer.send(Some(admission.into())).is_ok() {
            let (_, members) = self.lanes.entry(arbiter).or_insert_with(|| (relay, Members::default()));
            Arc::make_mut(members).insert(id, feed);
        }
    }
}

impl Handler<Leave> for ResourceActor {
    type Result = ();

    fn handle(&mut self, Leave(arbiter, id): Leave, _: &mut Context<Self>) {
        let Some((_, members)) = self.lanes.get_mut(&arbiter) else { return };
        Arc::make_mut(members).swap_remove(&id);
        if members.is_empty() {
            self.lanes.remove(&arbiter);
        }
    }
}

impl Handler<Retire> for ResourceActor {
    type Result = ();

    fn handle(&mut self, retire: Retire, ctx: &mut Context<Self>) {
        if let Some(batch) = self.inbox.close() {
            self.fan_out(&Feed::Values { batch, _turn: None });
        }
        self.fan_out(&Feed::Retired(Arc::new(retire)));
        ctx.stop();
    }
}
