//! Catching panics, and restarting after them.
//!
//! actix's own `Supervisor` does not restart after a panic, and does after a deliberate stop.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use actix::{Actor, Addr, Context, Supervised};
use futures_util::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{Kind, faults::Faults};
use crate::common::metrics::{Counted, Metrics};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// An actor that has run this long has put its failures behind it.
const CALM: Duration = Duration::from_secs(10);
const FAILURES_UNTIL_UNREADY: u32 = 5;

#[derive(Clone, Default)]
pub struct Supervisor(Arc<SupervisorState>);

#[derive(Default)]
struct SupervisorState {
    metrics: Metrics,
    unready_until: Mutex<Option<(Instant, Kind)>>,
    /// What a shutdown waits for.
    tracker: TaskTracker,
    faults: Faults,
}

/// Counts its owner in a gauge, and makes a shutdown wait for it.
pub struct Tracked {
    _counted: Counted,
    _token: TaskTrackerToken,
}

pub struct Panicked;

/// One actor's run of failures.
struct Failures {
    count: u32,
    running_since: Instant,
}

impl Default for Failures {
    fn default() -> Self {
        Self { count: 0, running_since: Instant::now() }
    }
}

impl Supervisor {
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    #[cfg(all(feature = "fault-injection", debug_assertions))]
    pub fn inject_panics(&self, kind: Kind, times: u32) {
        self.0.faults.inject(kind, times);
    }

    /// Where a test can make an actor panic.
    #[inline]
    pub fn fault_point(&self, kind: Kind) {
        self.0.faults.point(kind);
    }

    /// The kind of an actor that keeps failing, if there is one.
    pub fn failing(&self) -> Option<&'static str> {
        let (until, kind) = (*self.0.unready_until.lock())?;
        (Instant::now() < until).then(|| kind.label())
    }

    pub fn track(&self, gauge: &Gauge) -> Tracked {
        Tracked { _counted: Counted::new(gauge), _token: self.0.tracker.token() }
    }

    pub fn hold_shutdown(&self) -> TaskTrackerToken {
        self.0.tracker.token()
    }

    /// Resolves once nothing is tracked any more.
    pub async fn drained(&self) {
        self.0.tracker.close();
        self.0.tracker.wait().await;
    }

    /// Starts an actor that a panic ends. Its `Drop` must tell those whom it served.
    pub fn start<A: Actor<Context = Context<A>>>(&self, kind: Kind, actor: A) -> Addr<A> {
        let running = Context::new().into_future(actor);
        let address = running.address();
        actix::spawn(self.catch_panics_in_place(kind, running));
        address
    }

    /// Runs a task on this arbiter, until it ends or panics.
    pub fn spawn(&self, kind: Kind, task: impl Future<Output = ()> + 'static) {
        actix::spawn(self.catch_panics(kind, task));
    }

    /// `task`, made fit to be spawned anywhere.
    pub fn catch_panics<T: Future<Output = ()>>(
        &self,
        kind: Kind,
        task: T,
    ) -> impl Future<Output = ()> + use<T> {
        self.catch_panics_in_place(kind, Box::pin(task))
    }

    /// As `catch_panics`, without an allocation of its own, for what a server has thousands of.
    pub fn catch_panics_in_place<T>(&self, kind: Kind, task: T) -> impl Future<Output = ()> + use<T>
    where
        T: Future<Output = ()> + Unpin,
    {
        let supervisor = self.clone();
        let mut running = Some((task, self.count(kind)));
        std::future::poll_fn(move |context| {
            let Some((task, _)) = &mut running else { return Poll::Ready(()) };
            if supervisor.catch(kind, || task.poll_unpin(context)) == Some(Poll::Pending) {
                return Poll::Pending;
            }
            // Dropped here rather than while unwinding, where a second panic would abort.
            supervisor.catch(kind, || drop(running.take()));
            Poll::Ready(())
        })
    }

    /// For an actor that runs inside a stream. The stream must not be polled again after an error.
    pub fn catch_stream_panics<S: Stream + Unpin>(
        &self,
        kind: Kind,
        mut stream: S,
    ) -> impl Stream<Item = Result<S::Item, Panicked>> + use<S> {
        let supervisor = self.clone();
        let counted = self.count(kind);
        futures_util::stream::poll_fn(move |context| {
            let _counted = &counted;
            match supervisor.catch(kind, || stream.poll_next_unpin(context)) {
                Some(polled) => polled.map(|item| item.map(Ok)),
                None => Poll::Ready(Some(Err(Panicked))),
            }
        })
    }

    /// `None` if `work` panicked, which counts against an actor of this kind.
    fn catch<T>(&self, kind: Kind, work: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work)).map_err(|panic| self.record(kind, &*panic)).ok()
    }

    /// Starts an actor that keeps its state, address and mailbox through a panic. Its timers and
    /// futures are lost, and `started` runs again.
    pub fn keep_alive<A>(&self, kind: Kind, actor: A) -> Addr<A>
    where
        A: Supervised<Context = Context<A>>,
    {
        let running = Context::new().into_future(actor);
        let address = running.address();
        let mut is_restart = false;
        self.keep_running(kind, running, async move |running| {
            if std::mem::replace(&mut is_restart, true) {
                // actix restarts only an actor that has an address left.
                let _address = running.address();
                running.restart();
            }
            running.await;
        });
        address
    }

    /// Runs a task on this arbiter, and after a panic runs it again on the same state.
    pub fn keep_running<S: 'static>(
        &self,
        kind: Kind,
        mut state: S,
        mut run: impl AsyncFnMut(&mut S) + 'static,
    ) {
        let supervisor = self.clone();
        let counted = self.count(kind);
        actix::spawn(async move {
            let mut failures = Failures::default();
            while let Err(panic) = AssertUnwindSafe(run(&mut state)).catch_unwind().await {
                let backoff = supervisor.back_off(kind, &mut failures);
                supervisor.record(kind, &*panic);
                tokio::time::sleep(backoff).await;
                failures.running_since = Instant::now();
            }
            drop((state, counted));
        });
    }

    fn back_off(&self, kind: Kind, Failures { count, running_since }: &mut Failures) -> Duration {
        *count = if running_since.elapsed() < CALM { count.saturating_add(1) } else { 1 };
        let backoff = MAX_BACKOFF.min(FIRST_BACKOFF * 2u32.pow((*count - 1).min(16)));
        if *count >= FAILURES_UNTIL_UNREADY {
            *self.0.unready_until.lock() = Some((Instant::now() + backoff + CALM, kind));
        }
        backoff
    }

    fn count(&self, kind: Kind) -> Counted {
        Counted::new(&self.metrics().actors.get_or_create(&[("kind", kind.label())]))
    }

    fn record(&self, kind: Kind, panic: &(dyn Any + Send)) {
        self.metrics().actor_restarts.inc();
        tracing::error!(actor = kind.label(), cause = panic_message(panic), "an actor panicked");
    }
}

/// Runs `work` on a blocking thread. A panic there becomes one here, where it is supervised.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(output) => output,
        Err(failure) => match failure.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // The thread is shutting down, and will drop this future.
            Err(_) => std::future::pending().await,
        },
    }
}

pub(super) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("unknown")
}
