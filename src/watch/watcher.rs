//! The actor behind one watch channel: its subscribers, and its lifetime.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler};

use super::{
    Seat,
    handles::Listed,
    messages::{Settled, ToTree, ToWatcher},
    tree::Tree,
};
use crate::supervise::{Kind, Supervisor};

const UNSUBSCRIBED_LIFETIME: Duration = Duration::from_secs(30);

pub struct Watcher {
    pub(super) id: u64,
    pub(super) tree: Addr<Tree>,
    /// Its place among the channels, unless it is the server's own.
    pub(super) listed: Option<Listed>,
    pub(super) members: HashMap<u64, Member>,
    pub(super) supervisor: Supervisor,
}

pub struct Member {
    seat: Arc<Seat>,
    /// False until the changes from before its time have passed by.
    is_current: bool,
}

impl Watcher {
    fn stop_if_unused(&mut self, ctx: &mut Context<Self>) {
        if self.members.is_empty() {
            ctx.stop();
        }
    }
}

impl Actor for Watcher {
    type Context = Context<Self>;
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.listed = None;
        self.tree.do_send(ToTree::Release(self.id));
        // Members are left only after a failure.
        self.members.values().for_each(|member| member.seat.fail());
    }
}

impl Handler<ToWatcher> for Watcher {
    type Result = ();

    fn handle(&mut self, message: ToWatcher, ctx: &mut Context<Self>) {
        match message {
            ToWatcher::Changed { view, .. } => {
                self.supervisor.fault_point(Kind::Watcher);
                let now = Instant::now();
                self.members
                    .values()
                    .filter(|member| member.is_current)
                    .for_each(|member| member.seat.push(&view, now));
            }
            ToWatcher::Settled(Settled { joining, done }) => {
                if let Some(member) = joining.and_then(|id| self.members.get_mut(&id)) {
                    member.is_current = true;
                }
                let _ = done.send(());
            }
            ToWatcher::Failed => {
                // At once: the next message may be the one that says that they have caught up.
                self.members.drain().for_each(|(_, member)| member.seat.fail());
                ctx.terminate();
            }
            ToWatcher::Join { member, seat, done } => {
                self.members.insert(member, Member { seat, is_current: false });
                self.tree.do_send(ToTree::Settle(self.id, Settled { joining: Some(member), done }));
            }
            ToWatcher::CatchUp(done) => {
                self.tree.do_send(ToTree::Settle(self.id, Settled { joining: None, done }))
            }
            ToWatcher::Inventory(path, answer) => self.tree.do_send(ToTree::Inventory(self.id, path, answer)),
            ToWatcher::Leave(member) => {
                self.members.remove(&member);
                self.stop_if_unused(ctx);
            }
            ToWatcher::Offered => drop(ctx.run_later(UNSUBSCRIBED_LIFETIME, Self::stop_if_unused)),
            ToWatcher::Abandoned => self.stop_if_unused(ctx),
        }
    }
}
