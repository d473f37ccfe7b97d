//! The actor of a subscription to a pattern. It starts an ordinary subscription for each name that
//! matches, so that each has the order, the skipping and the patches that one name has.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};

use super::{
    catalog::Catalog,
    messages::{Added, Feed, Handover},
    sink::{Ending, PatternSink, ValueSink, Values},
    subscription::{ResourceSubscription, SubscriptionMode, Subscriptions},
};
use crate::{
    access::{Principal, name_matches},
    common::{
        limits::SESSION_MATCHED_NAMES,
        listeners::{ListenerGuard, Listeners},
        metrics::{Slots, TakenSlot},
        send_window::{Room, SendWindow},
    },
    supervise::{Kind, Tracked},
};

#[derive(Clone)]
pub struct Pattern {
    pub text: Arc<str>,
    pub principal: Principal,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        name_matches(&self.text, name) && self.principal.may_follow(name)
    }
}

pub(super) struct PatternActor {
    sink: Box<dyn PatternSink>,
    /// By name. One that is stopping has no subscription any more.
    parts: HashMap<Arc<str>, (Option<ResourceSubscription>, TakenSlot)>,
    /// Counts the names of all of the subscriber's patterns.
    matched_names: Slots,
    is_stopping: bool,
    has_finished: bool,
    catalog: Arc<Catalog>,
    subscriptions: Arc<Subscriptions>,
    _listening: ListenerGuard<Added>,
    _tracked: Tracked,
}

#[derive(Message)]
#[rtype("()")]
struct PartFinished {
    name: Arc<str>,
    /// Its app refused the subscription, or it failed. Starting it again would only repeat that.
    has_failed: bool,
}

impl PatternActor {
    /// Starts it on this arbiter.
    pub fn start(
        pattern: Pattern,
        mut sink: Box<dyn PatternSink>,
        matched_names: Slots,
        catalog: &Arc<Catalog>,
        additions: &Listeners<Added>,
        subscriptions: &Arc<Subscriptions>,
    ) -> ResourceSubscription {
        let context = Context::<Self>::new();
        let address = context.address();
        let listener = address.clone();
        let wanted = pattern.clone();
        // The listening comes before the list is read, so that no name falls between the two.
        let listening = additions.listen(move |added| {
            if wanted.matches(&added.name) {
                listener.do_send(added.clone());
            }
        });
        sink.acknowledge();
        let supervisor = &subscriptions.supervisor;
        let mut actor = Self {
            sink,
            parts: HashMap::new(),
            matched_names,
            is_stopping: false,
            has_finished: false,
            catalog: catalog.clone(),
            subscriptions: subscriptions.clone(),
            _listening: listening,
            _tracked: supervisor.track(&supervisor.metrics().subscriptions),
        };
        for resource in catalog.descriptors().into_iter().filter(|resource| pattern.matches(&resource.name)) {
            actor.add_part(resource.name, None, address.clone());
        }
        actix::spawn(supervisor.catch_panics_in_place(Kind::Subscription, context.into_future(actor)));
        ResourceSubscription(Arc::new(address.recipient()))
    }

    fn add_part(&mut self, name: Arc<str>, handover: Option<Arc<Handover>>, pattern: Addr<Self>) {
        let can_be_followed = self.catalog.get(&name).is_some_and(|entry| entry.descriptor.subscribable);
        if self.is_stopping || !can_be_followed || self.parts.contains_key(&name) {
            return;
        }
        let Some(slot) = self.matched_names.take_below(SESSION_MATCHED_NAMES) else {
            return self.sink.overflow();
        };
        let sink = PartSink { name: name.clone(), subscriber: self.sink.for_name(&name), pattern };
        let part = self.subscriptions.start(
            name.clone(),
            SubscriptionMode::PartOfPattern(handover),
            true,
            Box::new(sink),
        );
        self.parts.insert(name, (Some(part), slot));
    }

    fn finish_if_done(&mut self, ctx: &mut Context<Self>) {
        if self.is_stopping && self.parts.is_empty() {
            self.has_finished = true;
            ctx.stop();
        }
    }
}

impl Actor for PatternActor {
    type Context = Context<Self>;
}

impl Handler<Added> for PatternActor {
    type Result = ();

    fn handle(&mut self, added: Added, ctx: &mut Context<Self>) {
        self.add_part(added.name, Some(added.handover), ctx.address());
    }
}

impl Handler<PartFinished> for PatternActor {
    type Result = ();

    fn handle(&mut self, PartFinished { name, has_failed }: PartFinished, ctx: &mut Context<Self>) {
        self.parts.remove(&name);
        if !has_failed {
            // The name may have come back while its part was ending.
            self.add_part(name, None, ctx.address());
        }
        self.finish_if_done(ctx);
    }
}

/// It is a member of no resource, so all that it gets is its subscriber's `Stop`.
impl Handler<Feed> for PatternActor {
    type Result = ();

    fn handle(&mut self, _: Feed, ctx: &mut Context<Self>) {
        self.is_stopping = true;
        for (part, _) in self.parts.values_mut() {
            *part = None;
        }
        self.finish_if_done(ctx);
    }
}

impl Drop for PatternActor {
    fn drop(&mut self) {
        if self.has_finished { self.sink.finish(Ending::Unsubscribed) } else { self.sink.fail() }
    }
}

/// A part's values go straight to the subscriber, and its end to the pattern.
struct PartSink {
    name: Arc<str>,
    subscriber: Box<dyn ValueSink>,
    pattern: Addr<PatternActor>,
}

impl ValueSink for PartSink {
    fn window(&self) -> &Arc<SendWindow> {
        self.subscriber.window()
    }

    fn acknowledge(&mut self) {}

    fn deliver(&mut self, values: Values) {
        self.subscriber.deliver(values);
    }

    fn tell_removal(&mut self, room: Option<Room>) {
        self.subscriber.tell_removal(room);
    }

    fn finish(&mut self, ending: Ending) {
        self.pattern.do_send(PartFinished { name: self.name.clone(), has_failed: ending == Ending::Refused });
    }

    fn fail(&mut self) {
        self.subscriber.fail();
        self.pattern.do_send(PartFinished { name: self.name.clone(), has_failed: true });
    }
}
