//! One actor an arbiter, so that a batch crosses to each thread once, not once a subscriber.

use std::{cell::OnceCell, collections::VecDeque};

use actix::{Actor, Addr, Context, Handler, Supervised};

use super::messages::PassOn;
use crate::supervise::{Kind, OnDrained, Supervisor, Wake};

pub struct Relay {
    /// A message stays here until it is passed on in full, so that a panic loses none.
    queue: VecDeque<PassOn>,
    supervisor: Supervisor,
}

impl Relay {
    pub fn of_this_arbiter(supervisor: &Supervisor) -> Addr<Self> {
        thread_local!(static RELAY: OnceCell<Addr<Relay>> = const { OnceCell::new() });
        let start = || {
            supervisor
                .keep_alive(Kind::Relay, Self { queue: VecDeque::new(), supervisor: supervisor.clone() })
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
    fn on_drained(&mut self, _: &mut Context<Self>, _: &mut Wake<'_>) {
        while let Some(PassOn(feed, members)) = self.queue.front() {
            self.supervisor.fault_point(Kind::Relay);
            for subscription in members.values() {
                subscription.do_send(feed.clone());
            }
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
