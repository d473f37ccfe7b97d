//! The actor of one resource: its subscribers, and the fan-out of what is published to it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    task::{self, Poll},
    thread::ThreadId,
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Recipient, Supervised};
use tokio::sync::Semaphore;
use tokio_util::sync::PollSemaphore;

use super::{
    Inbox, Resource,
    definition::{OnSubscribe, Source},
    demand::Demand,
    messages::{Admission, Feed, Join, Leave, Members, PassOn, Retire},
};
use crate::supervise::{Kind, Pumped, Supervisor};

pub struct ResourceActor {
    inbox: Arc<Inbox>,
    holds_value: bool,
    on_subscribe: Option<OnSubscribe>,
    demand: Option<Arc<Demand>>,
    lanes: HashMap<ThreadId, (Recipient<PassOn>, Members)>,
    /// The one that all its subscriptions share.
    address: Weak<Recipient<Leave>>,
    /// One batch is on its way at a time. What is published meanwhile becomes the next.
    turn: PollSemaphore,
    supervisor: Supervisor,
}

impl ResourceActor {
    pub fn start(resource: &Resource, supervisor: &Supervisor) -> Addr<Self> {
        let actor = Self {
            inbox: resource.inbox.clone(),
            holds_value: matches!(resource.source, Source::Latest),
            on_subscribe: resource.on_subscribe.clone(),
            demand: resource.demand.clone(),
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
        Self::start_pump(ctx);
    }
}

impl Supervised for ResourceActor {}

impl Drop for ResourceActor {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

impl Pumped for ResourceActor {
    fn pump(&mut self, _: &mut Context<Self>, task: &mut task::Context<'_>) {
        while self.inbox.has_values(task.waker())
            && let Poll::Ready(Some(turn)) = self.turn.poll_acquire(task)
        {
            self.supervisor.fault_point(Kind::Resource);
            if let Some(batch) = self.inbox.take() {
                self.fan_out(&Feed::Values { batch, _turn: Some(Arc::new(turn)) });
            }
        }
    }
}

impl Handler<Join> for ResourceActor {
    type Result = ();

    fn handle(&mut self, Join { id, arbiter, relay, member, answer, .. }: Join, ctx: &mut Context<Self>) {
        // Held weakly, so that an actor which nobody else can reach still ends.
        let resource = self.address.upgrade().unwrap_or_else(|| Arc::new(ctx.address().recipient()));
        self.address = Arc::downgrade(&resource);
        let (first, latest) = self.inbox.position();
        let admission = Admission {
            resource,
            first,
            present: latest.filter(|_| self.holds_value),
            inbox: self.inbox.clone(),
            on_subscribe: self.on_subscribe.clone(),
            interest: self.demand.as_ref().map(Demand::interest),
        };
        if answer.send(Some(admission.into())).is_ok() {
            let (_, members) = self.lanes.entry(arbiter).or_insert_with(|| (relay, Members::default()));
            Arc::make_mut(members).insert(id, member);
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
