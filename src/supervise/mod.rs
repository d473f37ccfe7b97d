//! Starts actors so that a panic in one is caught, counted and contained.
//!
//! actix's own `Supervisor` does not restart after a panic, and does after a deliberate stop.

mod application;
#[cfg(debug_assertions)]
mod faults;

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use actix::{Actor, ActorFuture, Addr, AsyncContext, Context, Supervised};
pub use application::Application;
use futures_util::FutureExt;
use parking_lot::Mutex;

use crate::metrics::{Counted, Metrics};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// An actor that has run this long has put its failures behind it.
const CALM: Duration = Duration::from_secs(10);
const FAILURES_UNTIL_UNREADY: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Session,
    Subscription,
    Watcher,
    Tree,
    Registry,
    Resource,
    Relay,
    Journal,
}

impl Kind {
    fn label(self) -> &'static str {
        match self {
            Self::Session => "session",
            Self::Subscription => "subscription",
            Self::Watcher => "watcher",
            Self::Tree => "tree",
            Self::Registry => "registry",
            Self::Resource => "resource",
            Self::Relay => "relay",
            Self::Journal => "journal",
        }
    }
}

#[derive(Clone, Default)]
pub struct Supervisor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    metrics: Metrics,
    unready_until: Mutex<Option<(Instant, Kind)>>,
    #[cfg(debug_assertions)]
    faults: faults::Faults,
}

impl Supervisor {
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    /// The kind of an actor that keeps failing, if there is one.
    pub fn failing(&self) -> Option<&'static str> {
        let (until, kind) = (*self.0.unready_until.lock())?;
        (Instant::now() < until).then(|| kind.label())
    }

    /// Starts an actor that a panic ends. Its `Drop` must tell those whom it served.
    pub fn start<A: Actor<Context = Context<A>>>(&self, kind: Kind, actor: A) -> Addr<A> {
        let running = Context::new().into_future(actor);
        let address = running.address();
        self.contain(kind, Box::pin(running));
        address
    }

    /// Runs an actor's future on this arbiter, until it ends or panics.
    pub fn contain(&self, kind: Kind, mut running: impl Future<Output = ()> + Unpin + 'static) {
        let (supervisor, counted) = (self.clone(), self.count(kind));
        actix::spawn(async move {
            if let Err(panic) = AssertUnwindSafe(&mut running).catch_unwind().await {
                supervisor.record(kind, &*panic);
            }
            // Dropped here rather than while unwinding, where a second panic would abort.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(running))) {
                supervisor.record(kind, &*panic);
            }
            drop(counted);
        });
    }

    /// Starts an actor that keeps its state, address and mailbox through a panic. Its timers and
    /// futures are lost, and `started` runs again.
    pub fn keep_alive<A>(&self, kind: Kind, actor: A) -> Addr<A>
    where
        A: Supervised<Context = Context<A>>,
    {
        let mut running = Context::new().into_future(actor);
        let address = running.address();
        let (supervisor, counted) = (self.clone(), self.count(kind));
        actix::spawn(async move {
            let (mut failures, mut since) = (0u32, Instant::now());
            while let Err(panic) = AssertUnwindSafe(&mut running).catch_unwind().await {
                failures = if since.elapsed() < CALM { failures.saturating_add(1) } else { 1 };
                let backoff = LONGEST_BACKOFF.min(FIRST_BACKOFF * 2u32.pow((failures - 1).min(16)));
                if failures >= FAILURES_UNTIL_UNREADY {
                    let until = Instant::now() + backoff + CALM;
                    *supervisor.0.unready_until.lock() = Some((until, kind));
                }
                supervisor.record(kind, &*panic);
                tokio::time::sleep(backoff).await;
                // actix restarts only an actor that has an address left.
                let _address = running.address();
                running.restart();
                since = Instant::now();
            }
            drop((running, counted));
        });
        address
    }

    fn count(&self, kind: Kind) -> Counted {
        Counted::new(&self.metrics().actors.get_or_create(&[("kind", kind.label())]))
    }

    fn record(&self, kind: Kind, panic: &(dyn Any + Send)) {
        self.metrics().actor_restarts.inc();
        tracing::error!(actor = kind.label(), cause = ?panic_message(panic), "an actor panicked");
    }

    /// Where a test can make an actor panic. Release builds have no such thing.
    #[cfg(not(debug_assertions))]
    #[inline(always)]
    pub fn fault_point(&self, _: Kind) {}
}

pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("unknown")
}

/// An actor whose handlers only take note, and whose work is done once the mailbox is drained.
/// That is what turns whatever has piled up into one batch.
pub trait Pumped: Actor<Context: AsyncContext<Self>> {
    /// Runs whenever the actor is woken, after its messages.
    fn pump(&mut self, ctx: &mut Self::Context, task: &mut task::Context<'_>);

    /// To be called from `started`. From then on the actor runs until it stops itself.
    fn start_pump(ctx: &mut Self::Context) {
        ctx.spawn(Pump);
    }
}

struct Pump;

impl<A: Pumped> ActorFuture<A> for Pump {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut A,
        ctx: &mut A::Context,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        actor.pump(ctx, task);
        Poll::Pending
    }
}

/// A timer for a pump. It costs nothing until it is first needed.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<tokio::time::Sleep>>>);

impl Alarm {
    /// Whether `deadline` has passed. If not, the task is woken when it has.
    pub fn is_due(&mut self, deadline: Instant, task: &mut task::Context<'_>) -> bool {
        if deadline <= Instant::now() {
            return true;
        }
        let deadline = deadline.into();
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(deadline)));
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(task).is_ready()
    }
}
