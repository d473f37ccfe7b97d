//! The actor of one subscription to a resource.
//!
//! It lives on its reader's arbiter and is the only writer for its id, from its acknowledgement to
//! its last value. The sink hears that it has finished only after the cleanup has run.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::{self, Poll},
    thread,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{
    Emitter, Inbox,
    backlog::Backlog,
    definition::Cleanup,
    demand::Interest,
    following::Following,
    inbox::{Batch, weight},
    messages::{Admission, Feed, Join, Leave, Member, Retire},
    relay::Relay,
    shortcuts::{Place, Shortcuts},
};
use crate::{
    delivery::{Ending, ValueSink},
    json::Json,
    limits::LAG_BYTES,
    supervise::{Application, Kind, Pumped, Supervisor, Tracked},
};

/// Ends the subscription when dropped.
pub struct Subscribed(Arc<Recipient<Feed>>);

impl Drop for Subscribed {
    fn drop(&mut self) {
        self.0.do_send(Feed::Stop);
    }
}

impl Subscribed {
    /// Starts a subscription on this arbiter, which waits for the answer to its `Join`.
    pub(super) fn start(
        sink: impl ValueSink,
        mut following: Option<Box<Following>>,
        application: &Application,
        supervisor: &Supervisor,
    ) -> (Self, Join) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, (answer, answered)) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        let parked = following.as_mut().map(|following| expect_parking(following));
        let place = Shortcuts::of_this_arbiter().reserve();
        let shortcut = place.key;
        let subscription = Subscription {
            place,
            id,
            sink,
            stage: Stage::Applying(answered),
            arrived: Vec::new(),
            backlog: Backlog::default(),
            counted_lag: 0,
            source: None,
            interest: None,
            following,
            is_acknowledged: false,
            ending: None,
            has_finished: false,
            _retiring: None,
            _tracked: supervisor.track(|metrics| &metrics.subscriptions),
            application: application.clone(),
            supervisor: supervisor.clone(),
        };
        let feed = Arc::new(supervisor.start(Kind::Subscription, subscription).recipient());
        (Self(feed.clone()), join(id, Member { feed, shortcut }, answer, parked, supervisor))
    }
}

fn join(
    id: u64,
    member: Member,
    answer: oneshot::Sender<Option<Box<Admission>>>,
    parked: Option<oneshot::Sender<()>>,
    supervisor: &Supervisor,
) -> Join {
    Join {
        id,
        arbiter: thread::current().id(),
        relay: Relay::of_this_arbiter(supervisor).recipient(),
        member,
        answer,
        parked,
    }
}

fn expect_parking(following: &mut Following) -> oneshot::Sender<()> {
    let (parked, heard) = oneshot::channel();
    following.parked = Some(heard);
    parked
}

struct Subscription<S: ValueSink> {
    id: u64,
    sink: S,
    place: Place,
    stage: Stage,
    /// Batches from the mailbox, which can come before the admission is seen.
    arrived: Vec<Arc<Batch>>,
    backlog: Backlog,
    /// This subscription's share of its sink's lag.
    counted_lag: usize,
    source: Option<Box<OwnSource>>,
    interest: Option<Box<Interest>>,
    following: Option<Box<Following>>,
    is_acknowledged: bool,
    ending: Option<Ending>,
    has_finished: bool,
    _retiring: Option<Arc<Retire>>,
    _tracked: Tracked,
    application: Application,
    supervisor: Supervisor,
}

enum Stage {
    Applying(oneshot::Receiver<Option<Box<Admission>>>),
    Live { resource: Arc<Recipient<Leave>>, expected: u64 },
}

/// What the `subscribe` callback started for this subscriber.
struct OwnSource {
    inbox: Arc<Inbox>,
    expected: u64,
    cleanup: Cleanup,
}

impl<S: ValueSink> Subscription<S> {
    fn acknowledge(&mut self) {
        if !std::mem::replace(&mut self.is_acknowledged, true) {
            self.sink.acknowledge();
        }
    }

    /// False if the callback failed.
    fn begin(
        &mut self,
        Admission { resource, first, present, inbox: shared, on_subscribe, interest }: Admission,
    ) -> bool {
        (self.stage, self.interest) = (Stage::Live { resource, expected: first }, interest.map(Box::new));
        if self.interest.is_none() {
            self.acknowledge();
        }
        if let Some(start) = on_subscribe {
            let inbox = Arc::<Inbox>::default();
            match self.application.call(|| start(Emitter { own: inbox.clone(), shared: shared.clone() })) {
                Ok(cleanup) => self.source = Some(OwnSource { inbox, expected: 0, cleanup }.into()),
                Err(cause) => {
                    inbox.close();
                    tracing::error!(cause = ?cause.to_string(), "a subscribe callback failed");
                    return false;
                }
            }
        }
        match (&mut self.following, present) {
            (Some(_), Some(present)) => self.push_present(present),
            (Some(following), None) => following.start_reading(shared, first),
            (None, _) => {}
        }
        true
    }

    fn push_present(&mut self, value: Json) {
        self.backlog.push(Arc::new(Batch { first: 0, weight: weight(&value), values: vec![value] }), &mut 0);
    }

    /// Leaves the resource, and runs the cleanup.
    fn leave(&mut self) {
        if let Some(OwnSource { inbox, cleanup, .. }) = self.source.take().map(|source| *source) {
            inbox.close();
            let cleanup = || {
                cleanup();
                Ok(())
            };
            if let Err(cause) = self.application.call(cleanup) {
                tracing::error!(cause = ?cause.to_string(), "a subscriber's cleanup panicked");
            }
        }
        self.interest = None;
        let resource = match &mut self.stage {
            Stage::Live { resource, .. } => Some(resource.clone()),
            Stage::Applying(answered) => {
                answered.close();
                answered.try_recv().ok().flatten().map(|admission| admission.resource)
            }
        };
        resource.inspect(|resource| resource.do_send(Leave(thread::current().id(), self.id)));
    }

    /// Goes on to whichever resource has the name next. What is unsent stays in the backlog.
    fn apply_again(&mut self, ctx: &mut Context<Self>, task: &mut task::Context<'_>) {
        self.acknowledge();
        self.ending = None;
        self.send(task);
        self.leave();
        let (Some(following), (answer, answered)) = (&mut self.following, oneshot::channel()) else { return };
        following.stop_reading();
        let parked = expect_parking(following);
        let member = Member { feed: Arc::new(ctx.address().recipient()), shortcut: self.place.key };
        (following.apply)(join(self.id, member, answer, Some(parked), &self.supervisor));
        self.stage = Stage::Applying(answered);
        task.waker().wake_by_ref();
    }

    /// Acknowledges once the supplier pushes, so that nothing after the acknowledgement is missed.
    fn await_supplier(&mut self, task: &mut task::Context<'_>) {
        let Some(interest) =
            self.interest.as_mut().filter(|_| !self.is_acknowledged && self.ending != Some(Ending::Refused))
        else {
            return;
        };
        match interest.started.poll_unpin(task) {
            Poll::Pending if self.ending.is_none() => {}
            Poll::Ready(false) if self.ending.is_none() => self.ending = Some(Ending::Refused),
            _ => self.acknowledge(),
        }
    }

    /// Moves what has arrived into the backlog. Returns how many values never did.
    fn collect(&mut self, task: &mut task::Context<'_>) -> u64 {
        let mut missing = 0;
        if let Some(source) = &mut self.source
            && source.inbox.has_values(task.waker())
            && let Some(batch) = source.inbox.take()
        {
            missing += self.backlog.push(batch, &mut source.expected);
        }
        if let Stage::Live { expected, .. } = &mut self.stage {
            let arrived = std::mem::take(&mut self.arrived).into_iter();
            missing += arrived.map(|batch| self.backlog.push(batch, expected)).sum::<u64>();
        }
        missing
    }

    fn send(&mut self, task: &mut task::Context<'_>) {
        let mut skipped = self.collect(task);
        // No room will be waited for after the end, and the last value always arrives.
        let is_last_chance = matches!(self.ending, Some(Ending::Retired(_)));
        while self.is_acknowledged && !self.backlog.is_empty() && (self.sink.has_room(task) || is_last_chance)
        {
            self.supervisor.fault_point(Kind::Subscription);
            self.backlog.send_some(|first, skipped, next| self.sink.deliver(first, skipped, next));
        }
        self.sink.end_burst();
        if self.count_lag() > LAG_BYTES {
            skipped += self.backlog.skip_to_newest();
            self.count_lag();
        }
        if skipped > 0 {
            self.supervisor.metrics().updates_skipped.inc_by(skipped);
        }
    }

    /// Only if nothing that is still to be sent could be overtaken.
    fn open_shortcut(&mut self) {
        let is_reading = self.following.as_ref().is_some_and(|following| following.is_reading());
        if let Stage::Live { expected, .. } = self.stage
            && self.is_acknowledged
            && self.backlog.is_empty()
            && self.source.is_none()
            && !is_reading
            && let Some(shortcut) = self.sink.shortcut()
        {
            self.place.open(self.id, expected, shortcut);
        }
    }

    /// Brings the sink's lag up to date, and returns it.
    fn count_lag(&mut self) -> usize {
        let lag = self.sink.lag();
        lag.set(lag.get() - self.counted_lag + self.backlog.weight());
        self.counted_lag = self.backlog.weight();
        lag.get()
    }
}

impl<S: ValueSink> Actor for Subscription<S> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::start_pump(ctx);
    }
}

impl<S: ValueSink> Pumped for Subscription<S> {
    fn pump(&mut self, ctx: &mut Context<Self>, task: &mut task::Context<'_>) {
        if let (Some(next), Stage::Live { expected, .. }) = (self.place.close(), &mut self.stage) {
            *expected = next;
        }
        if self.following.as_mut().is_some_and(|following| following.is_parked(task)) {
            self.acknowledge();
            self._retiring.take_if(|_| !matches!(self.ending, Some(Ending::Retired(_))));
        }
        if let Stage::Applying(answered) = &mut self.stage {
            match answered.poll_unpin(task) {
                Poll::Pending if !self.is_acknowledged => return,
                // It waits for its name, and has the last resource's values to send.
                Poll::Pending => _ = self.ending.take_if(|ending| matches!(ending, Ending::Retired(_))),
                Poll::Ready(Ok(None)) => self.ending = Some(Ending::Refused),
                Poll::Ready(answer) => {
                    if !answer.ok().flatten().is_some_and(|admission| self.begin(*admission)) {
                        return ctx.stop();
                    }
                    self._retiring.take_if(|_| !matches!(self.ending, Some(Ending::Retired(_))));
                }
            }
        }
        self.await_supplier(task);
        let read = self.following.as_mut().and_then(|following| following.take_read(task));
        if let Some(present) =
            read.filter(|_| self.source.as_ref().is_none_or(|source| source.inbox.next() == 0))
        {
            self.push_present(present);
        }
        if self.following.is_some() && matches!(self.ending, Some(Ending::Retired(_))) {
            return self.apply_again(ctx, task);
        }
        self.send(task);
        if self.ending.is_some() {
            self.has_finished = true;
            return ctx.stop();
        }
        self.open_shortcut();
    }
}

impl<S: ValueSink> Handler<Feed> for Subscription<S> {
    type Result = ();

    fn handle(&mut self, feed: Feed, ctx: &mut Context<Self>) {
        match feed {
            Feed::Values { batch, .. } => self.arrived.push(batch),
            Feed::Retired(retiring) => {
                self.ending.get_or_insert(Ending::Retired(retiring.change));
                self._retiring = Some(retiring);
            }
            Feed::Stop => self.ending = Some(Ending::Unsubscribed),
            Feed::Failed => ctx.stop(),
        }
    }
}

impl<S: ValueSink> Drop for Subscription<S> {
    fn drop(&mut self) {
        self.leave();
        self.backlog = Backlog::default();
        self.count_lag();
        match self.ending.filter(|_| self.has_finished) {
            Some(ending) => self.sink.finish(ending),
            None => self.sink.fail(),
        }
    }
}
