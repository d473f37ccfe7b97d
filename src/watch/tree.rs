//! The actor that owns one root's index, and tells its watchers what changed.
//!
//! A tree has a thread to itself. Its scans block, and there they hold up no session.

use std::{
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use actix::{Actor, Addr, Context, Handler, Message, Supervised};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_util::sync::PollSemaphore;

use super::{
    Polling, Scope, WatchError,
    coverage::Coverage,
    hints::Hints,
    scanner::Scanner,
    scope::Scopes,
    watcher::{Changed, Settled, Watcher},
};
use crate::{
    roots::{RelPath, Root},
    supervise::{Alarm, Kind, Pumped, Supervisor},
};

const ROOT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const AUTO_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A poll is followed by this many times its length of rest, to stay under a tenth of a core.
const REST_FACTOR: u32 = 12;
/// With this many reports still on their way the tree waits, and hints fold in the meantime.
const REPORTS_IN_FLIGHT: usize = 4;

pub struct Tree {
    scanner: Scanner,
    scopes: Scopes<Addr<Watcher>>,
    hints: Arc<Hints>,
    // Requests stay here until they are answered, so that a panic loses none.
    arming: Vec<Arm>,
    settling: Vec<Settle>,
    released: Vec<RelPath>,
    reports: PollSemaphore,
    poll_interval: Duration,
    next_poll: Instant,
    rested_at: Instant,
    root_check: Instant,
    alarm: Alarm,
    supervisor: Supervisor,
}

#[derive(Message)]
#[rtype("()")]
pub struct Arm {
    pub id: u64,
    pub scope: Arc<Scope>,
    pub watcher: Addr<Watcher>,
    pub armed: oneshot::Sender<Result<(), WatchError>>,
}

/// Asks for every change made so far to be reported, and then for a `Settled`.
#[derive(Message)]
#[rtype("()")]
pub struct Settle {
    pub watcher: Addr<Watcher>,
    pub answer: Settled,
}

#[derive(Message)]
#[rtype("()")]
pub struct Release {
    pub id: u64,
    pub base: RelPath,
}

impl Tree {
    pub fn new(root: Arc<Root>, polling: Polling, hints: Arc<Hints>, supervisor: Supervisor) -> Self {
        let coverage = Coverage::new(root.clone(), polling, hints.clone(), supervisor.clone());
        Self {
            scanner: Scanner::new(root, coverage),
            scopes: Scopes::default(),
            hints,
            arming: Vec::new(),
            settling: Vec::new(),
            released: Vec::new(),
            reports: PollSemaphore::new(Arc::new(Semaphore::new(REPORTS_IN_FLIGHT))),
            poll_interval: if let Polling::Every(interval) = polling { interval } else { AUTO_POLL_INTERVAL },
            next_poll: Instant::now(),
            rested_at: Instant::now(),
            root_check: Instant::now(),
            alarm: Alarm::default(),
            supervisor,
        }
    }

    /// Finds what changed. True if nothing that happened before the call is left unseen.
    fn scan(&mut self) -> bool {
        let needed = |folder: &RelPath| self.scopes.any_enters(folder);
        for base in self.released.drain(..) {
            self.scanner.shrink(&base, &needed);
        }
        if !self.settling.is_empty() {
            self.scanner.coverage.catch_up();
        }
        let hints = self.hints.take();
        if hints.overflowed {
            self.supervisor.metrics().rescans.inc();
            tracing::info!("events were lost, so the tree is scanned again");
        }
        self.scanner.follow(hints, &needed);
        let Some(due) = self.poll_due() else { return true };
        let started = Instant::now();
        if started < due {
            return false;
        }
        self.scanner.poll(&|folder| self.scopes.any_enters(folder));
        self.supervisor.metrics().rescans.inc();
        self.rested_at = Instant::now() + started.elapsed() * REST_FACTOR;
        self.next_poll = self.rested_at.max(started + self.poll_interval);
        true
    }

    fn poll_due(&self) -> Option<Instant> {
        let due = if self.settling.is_empty() { self.next_poll } else { self.rested_at };
        (!self.scanner.coverage.polled().is_empty()).then_some(due)
    }

    fn report(&mut self, permit: OwnedSemaphorePermit) {
        if self.scanner.has_changes() {
            self.supervisor.fault_point(Kind::Tree);
        }
        let changes = self.scanner.take_changes();
        let permit = Arc::new(permit);
        self.scopes.distribute(&changes, |watcher, view| {
            watcher.do_send(Changed { changes: view.clone(), _in_flight: permit.clone() });
        });
    }

    fn arm(&mut self) {
        while let Some(arm) = self.arming.last() {
            self.scanner.coverage.gap = None;
            let extended = match self.scopes.contains(&arm.scope) {
                true => Ok(()),
                false => self.scanner.extend(&arm.scope).map_err(WatchError::Root),
            };
            let gap = self.scanner.coverage.gap.take().map(WatchError::Unwatchable);
            self.scanner.coverage.publish_gauges();
            let Some(Arm { id, scope, watcher, armed }) = self.arming.pop() else { break };
            self.scopes.insert(&scope, id, watcher);
            // After a refusal the watcher stops, and releases what was opened for it.
            let _ = armed.send(gap.map_or(extended, Err));
        }
    }
}

impl Actor for Tree {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::start_pump(ctx);
    }
}

impl Supervised for Tree {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.hints.overflow();
    }
}

impl Pumped for Tree {
    fn pump(&mut self, _: &mut Context<Self>, task: &mut task::Context<'_>) {
        self.hints.wake_on_next(task.waker());
        let Poll::Ready(Some(permit)) = self.reports.poll_acquire(task) else { return };
        let is_current = self.scan();
        self.report(permit);
        if is_current {
            self.settling.drain(..).for_each(|settle| settle.watcher.do_send(settle.answer));
        }
        self.arm();
        if self.scopes.is_empty() {
            return;
        }
        let now = Instant::now();
        if self.root_check <= now {
            self.root_check = now + ROOT_CHECK_INTERVAL;
        }
        let wake_at = self.poll_due().map_or(self.root_check, |due| due.min(self.root_check));
        if self.alarm.is_due(wake_at, task) {
            task.waker().wake_by_ref();
        }
    }
}

impl Handler<Arm> for Tree {
    type Result = ();

    fn handle(&mut self, arm: Arm, _: &mut Context<Self>) {
        self.arming.push(arm);
    }
}

impl Handler<Settle> for Tree {
    type Result = ();

    fn handle(&mut self, settle: Settle, _: &mut Context<Self>) {
        self.settling.push(settle);
    }
}

impl Handler<Release> for Tree {
    type Result = ();

    fn handle(&mut self, Release { id, base }: Release, _: &mut Context<Self>) {
        let was_arming = self.arming.extract_if(.., |arm| arm.id == id).count() > 0;
        if self.scopes.remove(&base, id) || was_arming {
            self.released.push(base);
        }
    }
}
