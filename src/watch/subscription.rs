//! The actor of one subscription to a watch. It folds the changes until its subscriber takes them.
//!
//! The subscriber asks for each batch when it has room for it, so nothing piles up in a mailbox. The
//! actor is tied to no connection, and can wait out a dropped one.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};
use futures_util::{FutureExt, future::Shared};
use tokio::sync::oneshot;

use super::{
    change::Change,
    handles::Watch,
    messages::{FromWatcher, ToWatcher, WatchFailure},
    pending::{PendingChanges, QUIET},
    quota::{Held, WatchQuota},
};
use crate::{
    common::ids::SubscriptionId,
    supervise::{Kind, OnDrained, Supervisor, Timer, Wake},
};

pub const DEFAULT_MAX_LATENCY: Duration = Duration::from_millis(50);

/// The subscriber's hold on the actor, and on its watch. Both are let go when it is dropped.
pub struct WatchSubscription {
    pub id: SubscriptionId,
    pub watch: Watch,
    actor: Addr<WatchSubscriptionActor>,
    joined: Shared<oneshot::Receiver<()>>,
    failure: Shared<oneshot::Receiver<WatchFailure>>,
}

/// Changes in the order in which they are to be applied. Whatever is left in it when it is dropped
/// goes back to the subscription, so that a subscriber which ends halfway loses none.
pub struct ChangeBatch {
    pub changes: VecDeque<Change>,
    /// When the latest of the changes was reported. A busy subscriber takes the batch much later.
    #[cfg_attr(not(feature = "news"), expect(dead_code))]
    pub heard: Instant,
    lender: Addr<WatchSubscriptionActor>,
}

impl Drop for ChangeBatch {
    fn drop(&mut self) {
        self.lender.do_send(FromSubscriber::GiveBack(std::mem::take(&mut self.changes)));
    }
}

impl WatchSubscription {
    /// Starts the actor on this arbiter.
    pub fn start(watch: &Watch, quota: &WatchQuota, supervisor: &Supervisor) -> Self {
        let id = SubscriptionId::next();
        let (failed, failure) = oneshot::channel();
        let actor = WatchSubscriptionActor {
            pending: PendingChanges::default(),
            lent: None,
            takers: VecDeque::new(),
            awaiting_due: None,
            not_before: Instant::now(),
            timer: Timer::default(),
            quota: quota.clone(),
            charged: Held::default(),
            failed: Some(failed),
            supervisor: supervisor.clone(),
        };
        let actor = supervisor.start(Kind::Subscription, actor);
        let (done, joined) = oneshot::channel();
        watch.watcher.do_send(ToWatcher::Join { id, subscription: actor.clone().recipient(), done });
        Self { id, watch: watch.clone(), actor, joined: joined.shared(), failure: failure.shared() }
    }

    /// Resolves once the subscription gets every change from now on.
    pub fn joined(&self) -> impl Future<Output = Result<(), WatchFailure>> + use<> {
        self.joined.clone().map(|joined| joined.map_err(|_| WatchFailure::Ended))
    }

    /// Resolves when a batch is due. Only the latest call waits.
    pub fn due(&self, max_latency: Duration) -> impl Future<Output = Result<(), WatchFailure>> + use<> {
        let (answer, is_due) = oneshot::channel();
        self.actor.do_send(FromSubscriber::WhenDue(max_latency, answer));
        self.unless_failed(is_due.map(Result::ok))
    }

    /// Waits until a batch is due, then for `room`, and only then closes the batch. It may be empty.
    pub fn next_batch<R: Future>(
        &self,
        max_latency: Duration,
        room: R,
    ) -> impl Future<Output = Result<(ChangeBatch, R::Output), WatchFailure>> + use<R> {
        let due = self.due(max_latency);
        let actor = self.actor.clone();
        self.unless_failed(async move {
            due.await.ok()?;
            let room = room.await;
            Some((take(&actor, Extent::NextBatch).await?, room))
        })
    }

    /// All that has arrived, whether or not it is due.
    #[cfg(feature = "news")]
    pub fn take(&self) -> impl Future<Output = Result<ChangeBatch, WatchFailure>> + use<> {
        self.unless_failed(take(&self.actor, Extent::Everything))
    }

    /// As one batch, every change that was made before the call and has not been taken.
    pub fn catch_up_and_take(&self) -> impl Future<Output = Result<ChangeBatch, WatchFailure>> + use<> {
        let (done, caught_up) = oneshot::channel();
        self.watch.watcher.do_send(ToWatcher::CatchUp(done));
        let actor = self.actor.clone();
        self.unless_failed(async move {
            caught_up.await.ok()?;
            take(&actor, Extent::Everything).await
        })
    }

    /// Runs `work`, which gives `None` if an actor that it asks has gone.
    fn unless_failed<T, W: Future<Output = Option<T>>>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T, WatchFailure>> + use<T, W> {
        let mut failure = self.failure.clone();
        async move {
            tokio::select! {
                biased;
                failure = &mut failure => Err(failure.unwrap_or(WatchFailure::Ended)),
                output = work => match output {
                    Some(output) => Ok(output),
                    None => Err(failure.now_or_never().and_then(Result::ok).unwrap_or(WatchFailure::Ended)),
                },
            }
        }
    }
}

impl Drop for WatchSubscription {
    fn drop(&mut self) {
        self.watch.watcher.do_send(ToWatcher::Leave(self.id));
        self.actor.do_send(FromSubscriber::Stop);
    }
}

fn take(
    actor: &Addr<WatchSubscriptionActor>,
    extent: Extent,
) -> impl Future<Output = Option<ChangeBatch>> + use<> {
    let (answer, batch) = oneshot::channel();
    actor.do_send(FromSubscriber::Take(extent, answer));
    batch.map(Result::ok)
}

#[derive(Message)]
#[rtype("()")]
enum FromSubscriber {
    WhenDue(Duration, oneshot::Sender<()>),
    Take(Extent, oneshot::Sender<ChangeBatch>),
    GiveBack(VecDeque<Change>),
    Stop,
}

enum Extent {
    NextBatch,
    Everything,
}

struct WatchSubscriptionActor {
    pending: PendingChanges,
    /// The capacity of the batch that the subscriber has. One is out at a time, which keeps them in order.
    lent: Option<usize>,
    takers: VecDeque<(Extent, oneshot::Sender<ChangeBatch>)>,
    /// Who is told when a batch is due, with the latency that it allows.
    awaiting_due: Option<(Duration, oneshot::Sender<()>)>,
    /// No batch is due before this, because the subscriber's other watches are sending much.
    not_before: Instant,
    timer: Timer,
    quota: WatchQuota,
    charged: Held,
    /// Dropping it unsent means that the watch has ended.
    failed: Option<oneshot::Sender<WatchFailure>>,
    supervisor: Supervisor,
}

impl WatchSubscriptionActor {
    fn close_batch(&mut self, extent: Extent) -> VecDeque<Change> {
        if self.pending.is_costly_to_close() && self.quota.is_sending_much() {
            self.not_before = Instant::now() + 5 * QUIET;
            return VecDeque::new();
        }
        match extent {
            Extent::NextBatch => self.pending.take_batch(),
            Extent::Everything => self.pending.take_all(),
        }
    }

    fn lend(&mut self, ctx: &mut Context<Self>) {
        if self.lent.is_some() {
            return;
        }
        let Some((extent, taker)) = self.takers.pop_front() else { return };
        let heard = self.pending.last_heard().unwrap_or_else(Instant::now);
        let changes = self.close_batch(extent);
        if !changes.is_empty() {
            self.supervisor.fault_point(Kind::Subscription);
        }
        self.lent = Some(changes.capacity());
        let _ = taker.send(ChangeBatch { changes, heard, lender: ctx.address() });
    }

    fn announce_if_due(&mut self, wake: &mut Wake<'_>) {
        let Some((max_latency, _)) = &self.awaiting_due else { return };
        let Some(due) = self.pending.due(*max_latency, Instant::now()) else { return };
        if wake.is_due(&mut self.timer, due.max(self.not_before))
            && let Some((_, subscriber)) = self.awaiting_due.take()
        {
            let _ = subscriber.send(());
        }
    }
}

impl Actor for WatchSubscriptionActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl OnDrained for WatchSubscriptionActor {
    fn on_drained(&mut self, ctx: &mut Context<Self>, wake: &mut Wake<'_>) {
        self.lend(ctx);
        let held = self.pending.held(self.lent.unwrap_or(0));
        let before = std::mem::replace(&mut self.charged, held);
        self.quota.charge(before, held);
        if held.bytes > before.bytes && self.quota.is_exceeded() {
            if let Some(failed) = self.failed.take() {
                let _ = failed.send(WatchFailure::OverTheLimit);
            }
            return ctx.stop();
        }
        self.announce_if_due(wake);
    }
}

impl Handler<FromWatcher> for WatchSubscriptionActor {
    type Result = ();

    fn handle(&mut self, message: FromWatcher, ctx: &mut Context<Self>) {
        match message {
            FromWatcher::Changed(report) => self.pending.push(report.view, Instant::now()),
            FromWatcher::Failed => ctx.stop(),
        }
    }
}

impl Handler<FromSubscriber> for WatchSubscriptionActor {
    type Result = ();

    fn handle(&mut self, message: FromSubscriber, ctx: &mut Context<Self>) {
        match message {
            FromSubscriber::WhenDue(max_latency, answer) => self.awaiting_due = Some((max_latency, answer)),
            FromSubscriber::Take(extent, answer) => self.takers.push_back((extent, answer)),
            FromSubscriber::GiveBack(rest) => {
                self.lent = None;
                self.pending.put_back(rest);
            }
            FromSubscriber::Stop => ctx.stop(),
        }
    }
}

impl Drop for WatchSubscriptionActor {
    fn drop(&mut self) {
        self.quota.charge(self.charged, Held::default());
    }
}
