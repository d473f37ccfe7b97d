//! One actor an arbiter, so that a batch crosses to each thread once, not once a subscriber.

use std::{cell::OnceCell, collections::VecDeque, task};

use actix::{Actor, Addr, Context, Handler, Supervised};

use super::{
    messages::{Feed, PassOn},
    shortcuts::Shortcuts,
};
use crate::supervise::{Kind, Pumped, Supervisor};

/// How many subscriptions are brought into the cache at a time.
const PREFETCHED: usize = 64;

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
        Self::start_pump(ctx);
    }
}

impl Supervised for Relay {}

impl Pumped for Relay {
    fn pump(&mut self, _: &mut Context<Self>, _: &mut task::Context<'_>) {
        // Values of several resources that come together are left to share a write.
        let (shortcuts, at_once) = (Shortcuts::of_this_arbiter(), self.queue.len() == 1);
        while let Some(PassOn(feed, members)) = self.queue.front() {
            self.supervisor.fault_point(Kind::Relay);
            let mut ahead = members.values().map(|member| member.shortcut);
            for (index, (&id, member)) in members.iter().enumerate() {
                if index % PREFETCHED == 0 {
                    shortcuts.prefetch(ahead.by_ref().take(PREFETCHED));
                }
                let deliver = || {
                    let Feed::Values { batch, .. } = feed else { return false };
                    shortcuts.deliver((id, member.shortcut), batch, |shortcut| {
                        self.supervisor.fault_point(Kind::Subscription);
                        shortcut.offer(&batch.values, at_once)
                    })
                };
                match self.supervisor.catch(Kind::Subscription, deliver) {
                    Some(true) => {}
                    Some(false) => member.feed.do_send(feed.clone()),
                    None => member.feed.do_send(Feed::Failed),
                }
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
