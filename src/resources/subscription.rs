//! The actor of one subscription to a resource.
//!
//! It lives on its subscriber's arbiter, and is the only one that sends for its id, from its
//! acknowledgement to its last value. The sink hears that it has finished only after the cleanup has run.

use std::{sync::Arc, thread};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient};
use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio_util::sync::PollSemaphore;

use super::{
    backlog::{Backlog, Unsent},
    callbacks::Callbacks,
    catalog::Catalog,
    definition::Emitter,
    demand::Interest,
    following::{FirstRead, Following},
    inbox::{Batch, Inbox},
    messages::{Admission, Feed, Handover, Join, Leave, Present, Retire, Subscribe},
    own_source::{CallbackState, OwnSource},
    relay::Relay,
    sink::{Ending, ValueSink, Values},
};
use crate::{
    common::{
        ids::SubscriptionId,
        limits::{LAG_BYTES, READER_TIMEOUT},
        send_window::SendWindow,
    },
    supervise::{Application, Kind, OnDrained, Supervisor, Tracked, Wake},
};

pub enum SubscriptionMode {
    /// It ends with its resource.
    Plain,
    /// It gets the present value first, and goes on with whichever resource has the name next.
    Follow,
    /// The same until no resource has the name. It has a handover if the name has just come.
    PartOfPattern(Option<Arc<Handover>>),
}

/// What all of a server's subscriptions share.
pub struct Subscriptions {
    pub registry: Recipient<Subscribe>,
    pub catalog: Arc<Catalog>,
    pub callbacks: Callbacks,
    pub application: Application,
    pub supervisor: Supervisor,
}

/// Ends the subscription when dropped.
pub struct ResourceSubscription(pub(super) Arc<Recipient<Feed>>);

impl Drop for ResourceSubscription {
    fn drop(&mut self) {
        self.0.do_send(Feed::Stop);
    }
}

impl Subscriptions {
    /// Starts the actor on this arbiter. To a subscriber that may not see it, no resource ever has the name.
    pub(super) fn start(
        self: &Arc<Self>,
        name: Arc<str>,
        mode: SubscriptionMode,
        is_visible: bool,
        sink: Box<dyn ValueSink>,
    ) -> ResourceSubscription {
        let context = Context::new();
        let feed = Arc::new(context.address().recipient());
        let mut actor = SubscriptionActor {
            id: SubscriptionId::next(),
            room: sink.window().semaphore(),
            sink,
            stage: SubscriptionStage::Hidden,
            arrived: Vec::new(),
            backlog: Backlog::default(),
            counted_lag: 0,
            own_source: None,
            interest: None,
            following: None,
            is_acknowledged: false,
            ending: None,
            has_finished: false,
            retiring: None,
            _tracked: self.supervisor.track(&self.supervisor.metrics().subscriptions),
            shared: self.clone(),
        };
        match (mode, is_visible) {
            (SubscriptionMode::Plain, false) => actor.ending = Some(Ending::Refused),
            (_, false) => actor.acknowledge(),
            (SubscriptionMode::Plain, true) => {
                self.registry.do_send(Subscribe(name, actor.new_join(feed.clone(), None)))
            }
            (SubscriptionMode::Follow, true) => {
                actor.following = Some(Following::new(name, false));
                actor.join_by_name(feed.clone(), None);
            }
            (SubscriptionMode::PartOfPattern(handover), true) => {
                actor.following = Some(Following::new(name, true));
                actor.join_by_name(feed.clone(), handover);
            }
        }
        actix::spawn(self.supervisor.catch_panics_in_place(Kind::Subscription, context.into_future(actor)));
        ResourceSubscription(feed)
    }
}

struct SubscriptionActor {
    id: SubscriptionId,
    sink: Box<dyn ValueSink>,
    room: PollSemaphore,
    stage: SubscriptionStage,
    /// Batches from the mailbox that came before the admission was seen.
    arrived: Vec<Batch>,
    backlog: Backlog,
    /// This subscription's share of its subscriber's lag.
    counted_lag: usize,
    own_source: Option<Box<OwnSource>>,
    interest: Option<Box<Interest>>,
    following: Option<Box<Following>>,
    is_acknowledged: bool,
    ending: Option<Ending>,
    has_finished: bool,
    /// The registry announces the resource's end only once this is dropped.
    retiring: Option<Arc<Retire>>,
    _tracked: Tracked,
    shared: Arc<Subscriptions>,
}

enum SubscriptionStage {
    /// The subscriber may not see the name, so no resource is asked.
    Hidden,
    Joining(oneshot::Receiver<Option<Box<Admission>>>),
    /// `expected` is the number of the value that comes next.
    Live {
        resource: Arc<Recipient<Leave>>,
        expected: u64,
    },
}

impl SubscriptionActor {
    fn new_join(&mut self, feed: Arc<Recipient<Feed>>, parked: Option<oneshot::Sender<()>>) -> Join {
        let (answer, answered) = oneshot::channel();
        self.stage = SubscriptionStage::Joining(answered);
        let relay = Relay::of_this_arbiter(&self.shared.supervisor).recipient();
        Join { id: self.id, arbiter: thread::current().id(), relay, feed, answer, parked, handover: None }
    }

    /// Asks for the resource that has the followed name, now or next.
    fn join_by_name(&mut self, feed: Arc<Recipient<Feed>>, handover: Option<Arc<Handover>>) {
        let (parked, is_parked) = oneshot::channel();
        let join = Join { handover, ..self.new_join(feed, Some(parked)) };
        if let Some(following) = &mut self.following {
            following.parked = Some(is_parked);
            following.reading = None;
            self.shared.registry.do_send(Subscribe(following.name.clone(), join));
        }
    }

    fn acknowledge(&mut self) {
        if !self.is_acknowledged {
            self.is_acknowledged = true;
            self.sink.acknowledge();
        }
    }

    fn is_retired(&self) -> bool {
        matches!(self.ending, Some(Ending::Retired(_)))
    }

    /// A follower that has found its next place no longer holds up the news of the last one's end.
    fn release_old_resource(&mut self) {
        if !self.is_retired() {
            self.retiring = None;
        }
    }

    fn begin(&mut self, admission: Admission) {
        let Admission { resource, first, present, initial, inbox, on_subscribe, interest } = admission;
        self.stage = SubscriptionStage::Live { resource, expected: first };
        self.interest = interest.map(Box::new);
        if let Some(callback) = on_subscribe {
            let own = Arc::<Inbox>::default();
            let emitter = Emitter { own: own.clone(), shared: inbox.clone() };
            let hold = self.shared.supervisor.hold_shutdown();
            let (callback, signals) = self.shared.callbacks.start(self.id, callback, emitter, hold);
            self.own_source = Some(OwnSource::new(own, callback, signals));
        }
        match (&mut self.following, present, initial) {
            (_, _, Some(value)) | (Some(_), Some(Present::Known(value)), _) => self.backlog.push_one(value),
            (Some(_), Some(Present::FirstBatch(batch)), _) => _ = self.backlog.push(batch, &mut 0),
            (Some(following), Some(Present::ToBeRead(read)), _) => {
                let value =
                    self.shared.application.run(&following.name, READER_TIMEOUT, async move { read().await });
                following.reading = Some(FirstRead { value: value.boxed(), inbox, first });
            }
            _ => {}
        }
        if let Some(following) = &mut self.following {
            following.parked = None;
            following.is_parked = false;
        }
    }

    fn leave(&mut self) {
        self.own_source = None;
        self.interest = None;
        let leave = Leave(thread::current().id(), self.id);
        match &mut self.stage {
            SubscriptionStage::Live { resource, .. } => resource.do_send(leave),
            SubscriptionStage::Joining(answered) => {
                answered.close();
                if let Ok(Some(admission)) = answered.try_recv() {
                    admission.resource.do_send(leave);
                }
            }
            SubscriptionStage::Hidden => {}
        }
    }

    /// It fails if the registry or the resource has dropped the request.
    fn check_admission(&mut self, wake: &mut Wake<'_>) -> Result<(), oneshot::error::RecvError> {
        // A follower whose name no resource has yet is acknowledged all the same.
        if self.following.as_mut().is_some_and(|following| following.check_parked(wake)) {
            self.acknowledge();
            self.release_old_resource();
        }
        let SubscriptionStage::Joining(answered) = &mut self.stage else { return Ok(()) };
        match wake.output(answered).transpose()? {
            Some(Some(admission)) => {
                self.begin(*admission);
                self.release_old_resource();
            }
            Some(None) => {
                self.stage = SubscriptionStage::Hidden;
                self.ending = Some(Ending::Refused);
            }
            // It waits for its name, and still has the last resource's values to send.
            None if self.is_acknowledged && self.is_retired() => self.ending = None,
            None => {}
        }
        Ok(())
    }

    /// Acknowledges once the supplier pushes, so that nothing after the acknowledgement is missed.
    fn check_supplier(&mut self, wake: &mut Wake<'_>) {
        if self.is_acknowledged || self.ending == Some(Ending::Refused) {
            return;
        }
        let has_started = match &mut self.interest {
            Some(interest) => wake.output(&mut interest.started),
            None => Some(true),
        };
        match has_started {
            None if self.ending.is_none() => {}
            Some(false) if self.ending.is_none() => self.ending = Some(Ending::Refused),
            _ => self.acknowledge(),
        }
    }

    fn check_first_read(&mut self, wake: &mut Wake<'_>) {
        if let Some(value) = self.following.as_mut().and_then(|following| following.take_first_value(wake))
            && !self.own_source.as_ref().is_some_and(|source| source.has_emitted())
        {
            self.backlog.push_one(value);
        }
    }

    /// Moves what has arrived into the backlog. Returns how many values never did arrive.
    fn collect(&mut self, wake: &Wake<'_>) -> u64 {
        let mut missing =
            self.own_source.as_mut().map_or(0, |source| source.collect(&mut self.backlog, wake));
        if let SubscriptionStage::Live { expected, .. } = &mut self.stage {
            for batch in std::mem::take(&mut self.arrived) {
                missing += self.backlog.push(batch, expected);
            }
        }
        missing
    }

    fn send(&mut self, wake: &mut Wake<'_>) {
        let mut skipped = self.collect(wake);
        // No room is waited for after the end, and the last value always arrives.
        let is_last_chance = self.is_retired() && self.following.is_none();
        while self.is_acknowledged
            && let Some(weight) = self.backlog.next_weight()
        {
            let room = wake.permits(&mut self.room, SendWindow::share_of(weight));
            if room.is_none() && !is_last_chance {
                break;
            }
            self.shared.supervisor.fault_point(Kind::Subscription);
            match self.backlog.pop() {
                Some(Unsent::Values(run)) => {
                    self.shared.supervisor.metrics().deliveries.inc_by(run.values.len() as u64);
                    self.sink.deliver(Values {
                        skipped: run.skipped,
                        values: run.values,
                        patches: run.patches,
                        room,
                    });
                }
                Some(Unsent::Removal) => self.sink.tell_removal(room),
                None => {}
            }
        }
        if self.count_lag() > LAG_BYTES {
            skipped += self.backlog.skip_to_newest();
            self.count_lag();
        }
        if skipped > 0 {
            self.shared.supervisor.metrics().updates_skipped.inc_by(skipped);
        }
    }

    /// Brings the subscriber's lag up to date. Returns it, or 0 if this subscription adds nothing to it.
    fn count_lag(&mut self) -> usize {
        let before = std::mem::replace(&mut self.counted_lag, self.backlog.weight());
        if before == 0 && self.counted_lag == 0 {
            return 0;
        }
        self.sink.window().update_lag(before, self.counted_lag)
    }

    /// What is unsent stays in the backlog.
    fn go_on_to_next_resource(&mut self, ctx: &mut Context<Self>) {
        if self.retiring.as_ref().is_some_and(|retiring| retiring.is_removal) {
            self.backlog.push_removal();
        }
        self.ending = None;
        self.leave();
        self.join_by_name(Arc::new(ctx.address().recipient()), None);
    }

    /// Whether a pattern's part may end. If its name comes back after this, the pattern starts a new part.
    fn has_outlived_its_name(&self) -> bool {
        let (Some(following), SubscriptionStage::Joining(admission)) = (&self.following, &self.stage) else {
            return false;
        };
        if !following.ends_with_name || !following.is_parked || self.backlog.weight() > 0 {
            return false;
        }
        // The admission is checked last, because a name that has just come and gone again leaves only that.
        self.shared.catalog.subscribable(&following.name).is_none() && admission.is_empty()
    }
}

impl Actor for SubscriptionActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl OnDrained for SubscriptionActor {
    fn on_drained(&mut self, ctx: &mut Context<Self>, wake: &mut Wake<'_>) {
        if self.check_admission(wake).is_err() {
            return ctx.stop();
        }
        if matches!(self.stage, SubscriptionStage::Joining(_)) && !self.is_acknowledged {
            return;
        }
        let callback = self.own_source.as_mut().map_or(CallbackState::Returned, |source| source.state(wake));
        if callback == CallbackState::Failed {
            self.acknowledge();
            return ctx.stop();
        }
        if callback == CallbackState::Returned {
            self.check_supplier(wake);
            self.check_first_read(wake);
        }
        self.send(wake);
        if self.has_outlived_its_name() {
            self.ending = Some(Ending::Unsubscribed);
        }
        if self.ending.is_none() || callback == CallbackState::Running {
            return;
        }
        if self.own_source.as_mut().is_some_and(|source| !source.clean_up(wake)) {
            return;
        }
        self.own_source = None;
        if self.following.is_some() && self.is_retired() {
            self.go_on_to_next_resource(ctx);
            wake.again();
        } else {
            self.has_finished = true;
            ctx.stop();
        }
    }
}

impl Handler<Feed> for SubscriptionActor {
    type Result = ();

    fn handle(&mut self, feed: Feed, _: &mut Context<Self>) {
        match feed {
            Feed::Values { batch, .. } => self.arrived.push(batch),
            Feed::Retired(retiring) => {
                self.ending.get_or_insert(Ending::Retired(retiring.change));
                self.retiring = Some(retiring);
            }
            Feed::Stop => self.ending = Some(Ending::Unsubscribed),
        }
    }
}

impl Drop for SubscriptionActor {
    fn drop(&mut self) {
        self.leave();
        self.backlog = Backlog::default();
        self.count_lag();
        match self.ending {
            Some(ending) if self.has_finished => self.sink.finish(ending),
            _ => self.sink.fail(),
        }
    }
}
