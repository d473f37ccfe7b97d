//! The actor of a subscription to a pattern. It starts an ordinary subscription for each name that
//! matches, so that each has the order, the skipping and the patches that one name has.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};

use super::{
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
    /// By name. The parts run on this actor's thread, so none ends during its turn.
    parts: HashMap<Arc<str>, (ResourceSubscription, TakenSlot)>,
    /// Counts the names of all of the subscriber's patterns.
    matched_names: Slots,
    is_stopping: bool,
    has_finished: bool,
    subscriptions: Arc<Subscriptions>,
    _listening: ListenerGuard<Added>,
    _tracked: Tracked,
}

#[derive(Message)]
#[rtype("()")]
struct PartFinished(Arc<str>);

impl PatternActor {
    /// Starts it on this arbiter.
    pub fn start(
        pattern: Pattern,
        mut sink: Box<dyn PatternSink>,
        matched_names: Slots,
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
            subscriptions: subscriptions.clone(),
            _listening: listening,
            _tracked: supervisor.track(&supervisor.metrics().subscriptions),
        };
        for resource in subscriptions.catalog.descriptors() {
            if pattern.matches(&resource.name) {
                actor.add_part(resource.name, None, address.clone());
            }
        }
        actix::spawn(supervisor.catch_panics_in_place(Kind::Subscription, context.into_future(actor)));
        ResourceSubscription(Arc::new(address.recipient()))
    }

    fn add_part(&mut self, name: Arc<str>, handover: Option<Arc<Handover>>, pattern: Addr<Self>) {
        let can_be_followed = self.subscriptions.catalog.subscribable(&name).is_some();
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
        self.parts.insert(name, (part, slot));
    }

    fn remove_part_if_ended(&mut self, name: &str) {
        if self.parts.get(name).is_some_and(|(part, _)| !part.0.connected()) {
            self.parts.remove(name);
        }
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
        // The name can come back before its last part's `PartFinished` is here.
        self.remove_part_if_ended(&added.name);
        self.add_part(added.name, Some(added.handover), ctx.address());
    }
}

impl Handler<PartFinished> for PatternActor {
    type Result = ();

    fn handle(&mut self, PartFinished(name): PartFinished, ctx: &mut Context<Self>) {
        self.remove_part_if_ended(&name);
        self.finish_if_done(ctx);
    }
}

/// It is a member of no resource, so all that it gets is its subscriber's `Stop`.
impl Handler<Feed> for PatternActor {
    type Result = ();

    fn handle(&mut self, _: Feed, ctx: &mut Context<Self>) {
        self.is_stopping = true;
        for (part, _) in self.parts.values() {
            part.0.do_send(Feed::Stop);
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

    fn finish(&mut self, _: Ending) {
        self.pattern.do_send(PartFinished(self.name.clone()));
    }

    fn fail(&mut self) {
        self.subscriber.fail();
        self.pattern.do_send(PartFinished(self.name.clone()));
    }
}
