//! One actor an arbiter, so that a batch crosses to each thread once, not once a subscriber.

use std::{cell::OnceCell, collections::VecDeque};

use actix::{Actor, Addr, Context, Handler, Supervised};

use super::messages::PassOn;
use crate::supervise::{Kind, OnDrained, Supervisor, Wake};

/// So many subscriptions get a message before they, and their sessions, have their turn. Each step then finds
/// in the processor's cache what the step before has touched.
const MEMBERS_PER_TURN: usize = 4;

pub struct Relay {
    /// A message stays here until it is passed on in full, so that a panic loses none.
    queue: VecDeque<PassOn>,
    /// How many members have got the first message.
    served: usize,
    supervisor: Supervisor,
}

impl Relay {
    pub fn of_this_arbiter(supervisor: &Supervisor) -> Addr<Self> {
        thread_local!(static RELAY: OnceCell<Addr<Relay>> = const { OnceCell::new() });
        let start = || {
            supervisor.keep_alive(
                Kind::Relay,
                Self { queue: VecDeque::new(), served: 0, supervisor: supervisor.clone() },
            )
        };
        RELAY.with(|relay| relay.get_or_init(start).clone())
    }
}

impl Actor for Relay {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl Supervised for Relay {}

impl OnDrained for Relay {
    fn on_drained(&mut self, _: &mut Context<Self>, wake: &mut Wake<'_>) {
        while let Some(PassOn(feed, members)) = self.queue.front() {
            self.supervisor.fault_point(Kind::Relay);
            let end = members.len().min(self.served + MEMBERS_PER_TURN);
            for subscription in members[self.served..end].values() {
                subscription.do_send(feed.clone());
            }
            if end < members.len() {
                self.served = end;
                return wake.again();
            }
            self.served = 0;
            self.queue.pop_front();
        }
    }
}

impl Handler<PassOn> for Relay {
    type Result = ();

    fn handle(&mut self, message: PassOn, _: &mut Context<Self>) {
        self.queue.push_back(message);
    }
}
