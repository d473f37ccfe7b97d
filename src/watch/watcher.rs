//! The actor behind one watch channel: its subscribers, and its lifetime.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{
    Change, Directory, Seat,
    tree::{Release, Settle, Tree},
};
use crate::{
    metrics::Counted,
    roots::RelPath,
    supervise::{Kind, Supervisor},
};

const UNSUBSCRIBED_LIFETIME: Duration = Duration::from_secs(30);

pub struct Watcher {
    pub(super) id: u64,
    pub(super) base: RelPath,
    pub(super) tree: Addr<Tree>,
    /// Where it is listed, unless it is the server's own.
    pub(super) listing: Option<(Directory, Arc<str>, Counted)>,
    pub(super) members: HashMap<u64, Member>,
    pub(super) supervisor: Supervisor,
}

pub struct Member {
    seat: Arc<Seat>,
    /// False until the changes from before its time have passed by.
    is_current: bool,
}

/// Whether a message was done with. Dropped unsent, it means that the watch is gone.
pub type Done = oneshot::Sender<()>;

#[derive(Message)]
#[rtype("()")]
pub struct Join {
    pub member: u64,
    pub seat: Arc<Seat>,
    pub done: Done,
}

/// Asks for every change made so far to be in the seats.
#[derive(Message)]
#[rtype("()")]
pub struct CatchUp(pub Done);

#[derive(Message)]
#[rtype("()")]
pub struct Settled {
    joining: Option<u64>,
    done: Done,
}

#[derive(Message)]
#[rtype("()")]
pub struct Leave(pub u64);

/// The watch is armed, and from now on waits a limited time for a subscriber.
#[derive(Message)]
#[rtype("()")]
pub struct Offered;

/// Its creator no longer keeps it, which ends it if it has no subscriber.
#[derive(Message)]
#[rtype("()")]
pub struct Abandoned;

#[derive(Message)]
#[rtype("()")]
pub struct Changed {
    pub changes: Arc<[Change]>,
    pub _in_flight: Arc<OwnedSemaphorePermit>,
}

impl Watcher {
    fn stop_if_unused(&mut self, ctx: &mut Context<Self>) {
        if self.members.is_empty() {
            ctx.stop();
        }
    }

    fn settle(&self, joining: Option<u64>, done: Done, ctx: &mut Context<Self>) {
        self.tree.do_send(Settle { watcher: ctx.address(), answer: Settled { joining, done } });
    }
}

impl Actor for Watcher {
    type Context = Context<Self>;
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((directory, channel, _)) = &self.listing {
            directory.lock().remove(channel);
        }
        self.tree.do_send(Release { id: self.id, base: self.base.clone() });
        // Members are left only after a panic.
        self.members.values().for_each(|member| member.seat.fail());
    }
}

impl Handler<Join> for Watcher {
    type Result = ();

    fn handle(&mut self, Join { member, seat, done }: Join, ctx: &mut Context<Self>) {
        self.members.insert(member, Member { seat, is_current: false });
        self.settle(Some(member), done, ctx);
    }
}

impl Handler<CatchUp> for Watcher {
    type Result = ();

    fn handle(&mut self, CatchUp(done): CatchUp, ctx: &mut Context<Self>) {
        self.settle(None, done, ctx);
    }
}

impl Handler<Settled> for Watcher {
    type Result = ();

    fn handle(&mut self, Settled { joining, done }: Settled, _: &mut Context<Self>) {
        if let Some(member) = joining.and_then(|id| self.members.get_mut(&id)) {
            member.is_current = true;
        }
        let _ = done.send(());
    }
}

impl Handler<Leave> for Watcher {
    type Result = ();

    fn handle(&mut self, Leave(member): Leave, ctx: &mut Context<Self>) {
        self.members.remove(&member);
        self.stop_if_unused(ctx);
    }
}

impl Handler<Offered> for Watcher {
    type Result = ();

    fn handle(&mut self, _: Offered, ctx: &mut Context<Self>) {
        ctx.run_later(UNSUBSCRIBED_LIFETIME, Self::stop_if_unused);
    }
}

impl Handler<Abandoned> for Watcher {
    type Result = ();

    fn handle(&mut self, _: Abandoned, ctx: &mut Context<Self>) {
        self.stop_if_unused(ctx);
    }
}

impl Handler<Changed> for Watcher {
    type Result = ();

    fn handle(&mut self, report: Changed, _: &mut Context<Self>) {
        self.supervisor.fault_point(Kind::Watcher);
        let now = Instant::now();
        for member in self.members.values().filter(|member| member.is_current) {
            member.seat.push(&report.changes, now);
        }
    }
}
