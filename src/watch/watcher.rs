//! The actor behind one watch: its subscriptions, and its lifetime.

use std::{collections::HashMap, time::Duration};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient};

use super::{
    handles::ChannelListing,
    messages::{FromWatcher, Settled, ToTree, ToWatcher},
};
use crate::{
    common::ids::{SubscriptionId, WatcherId},
    supervise::{Kind, Supervisor},
};

const UNSUBSCRIBED_LIFETIME: Duration = Duration::from_secs(30);

pub struct Watcher {
    id: WatcherId,
    tree: Recipient<ToTree>,
    /// Its place among the channels, unless it is the server's own.
    listing: Option<ChannelListing>,
    members: HashMap<SubscriptionId, Member>,
    supervisor: Supervisor,
}

struct Member {
    subscription: Recipient<FromWatcher>,
    /// False until the changes from before its time have passed by.
    is_current: bool,
}

impl Watcher {
    pub fn new(
        id: WatcherId,
        tree: Recipient<ToTree>,
        listing: Option<ChannelListing>,
        supervisor: Supervisor,
    ) -> Self {
        Self { id, tree, listing, members: HashMap::new(), supervisor }
    }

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
        self.listing = None;
        self.tree.do_send(ToTree::Release(self.id));
        // Members are left only after a failure.
        for member in self.members.values() {
            member.subscription.do_send(FromWatcher::Failed);
        }
    }
}

impl Handler<ToWatcher> for Watcher {
    type Result = ();

    fn handle(&mut self, message: ToWatcher, ctx: &mut Context<Self>) {
        match message {
            ToWatcher::Changed(report) => {
                self.supervisor.fault_point(Kind::Watcher);
                for member in self.members.values().filter(|member| member.is_current) {
                    member.subscription.do_send(FromWatcher::Changed(report.clone()));
                }
            }
            ToWatcher::Settled(Settled { joining, done }) => {
                if let Some(member) = joining.and_then(|id| self.members.get_mut(&id)) {
                    member.is_current = true;
                }
                let _ = done.send(());
            }
            ToWatcher::Failed => {
                // They are told at once, since the next message may be one that says that they have caught up.
                for (_, member) in self.members.drain() {
                    member.subscription.do_send(FromWatcher::Failed);
                }
                ctx.terminate();
            }
            ToWatcher::Join { id, subscription, done } => {
                self.members.insert(id, Member { subscription, is_current: false });
                self.tree.do_send(ToTree::Settle(self.id, Settled { joining: Some(id), done }));
            }
            ToWatcher::CatchUp(done) => {
                self.tree.do_send(ToTree::Settle(self.id, Settled { joining: None, done }))
            }
            ToWatcher::Choose(choice, answer) => self.tree.do_send(ToTree::Choose(self.id, choice, answer)),
            ToWatcher::Leave(id) => {
                self.members.remove(&id);
                self.stop_if_unused(ctx);
            }
            ToWatcher::Offered => {
                ctx.run_later(UNSUBSCRIBED_LIFETIME, Self::stop_if_unused);
            }
            ToWatcher::Abandoned => self.stop_if_unused(ctx),
        }
    }
}
