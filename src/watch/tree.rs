//! The actor that owns one root's index, and tells its watchers what changed.
//!
//! A tree has a thread to itself. Its scans block, and there they hold up no session. Each turn
//! follows the hints in hand, and then gives a few milliseconds to filtering and to arming.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use actix::{Actor, Context, Handler, Supervised};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::PollSemaphore;

use super::{
    Change, ChangeKind, Polling, WatchError,
    coverage::Coverage,
    distribution::Distribution,
    hints::Hints,
    index::Stamp,
    links::Links,
    messages::{Arm, Inventory, Settled, ToTree},
    scanner::{Extension, Scanner},
    scope::Scope,
};
use crate::{
    report::{RootReport, RootState},
    roots::{RelPath, Root},
    supervise::{Alarm, Kind, Pumped, Supervisor},
};

const ROOT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const AUTO_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A poll is followed by this many times its length of rest, to stay under a tenth of a core.
const REST_FACTOR: u32 = 12;
/// With this many reports still on their way the tree waits, and hints fold in the meantime.
const REPORTS_IN_FLIGHT: usize = 4;
/// What follows an arming at once, such as its `subscribe`, does not compete with taking the stamps.
const REST_BEFORE_STAMPING: Duration = Duration::from_millis(20);
const FILTERING_A_TURN: Duration = Duration::from_millis(5);

pub struct Tree {
    scanner: Scanner,
    distribution: Distribution,
    links: Links,
    hints: Arc<Hints>,
    // Requests stay here until they are answered, so that a panic loses none.
    arming: VecDeque<Arming>,
    settling: Vec<(u64, Settled)>,
    released: BTreeSet<RelPath>,
    reports: PollSemaphore,
    poll_interval: Duration,
    next_poll: Instant,
    root_check: Instant,
    /// When to take the stamps that arming may have left for later.
    stamping: Option<Instant>,
    alarm: Alarm,
    supervisor: Supervisor,
}

/// A scope whose folders are being opened, and the watchers that wait for it.
struct Arming {
    scope: Arc<Scope>,
    account: u64,
    around: RelPath,
    inventory: Option<oneshot::Sender<Inventory>>,
    extension: Option<Extension>,
    waiting: Vec<oneshot::Sender<Result<(), WatchError>>>,
}

impl Tree {
    pub fn new(root: Arc<Root>, polling: Polling, hints: Arc<Hints>, supervisor: Supervisor) -> Self {
        let coverage = Coverage::new(root.clone(), polling, hints.clone(), supervisor.clone());
        Self {
            scanner: Scanner::new(root, coverage),
            distribution: Distribution::default(),
            links: Links::default(),
            hints,
            arming: VecDeque::new(),
            settling: Vec::new(),
            released: BTreeSet::new(),
            reports: PollSemaphore::new(Arc::new(Semaphore::new(REPORTS_IN_FLIGHT))),
            poll_interval: if let Polling::Every(interval) = polling { interval } else { AUTO_POLL_INTERVAL },
            next_poll: Instant::now(),
            root_check: Instant::now(),
            stamping: None,
            alarm: Alarm::default(),
            supervisor,
        }
    }

    /// Finds what changed. If anyone waits to settle, nothing that happened before is left unseen.
    fn scan(&mut self) {
        let needed = |folder: &RelPath| self.distribution.any_enters(folder);
        while let Some(base) = self.released.pop_first() {
            self.scanner.shrink(&base, &needed);
        }
        let hints =
            if self.settling.is_empty() { self.hints.take() } else { self.scanner.catch_up(&self.hints) };
        if hints.overflowed {
            self.supervisor.metrics().rescans.inc();
            tracing::info!("events were lost, so the tree is scanned again");
        }
        self.scanner.follow(hints, &needed);
        let started = Instant::now();
        if self.poll_due().is_some_and(|due| due <= started || !self.settling.is_empty()) {
            self.scanner.poll(&|folder| self.distribution.any_enters(folder));
            self.supervisor.metrics().rescans.inc();
            self.next_poll =
                (Instant::now() + started.elapsed() * REST_FACTOR).max(started + self.poll_interval);
        }
    }

    fn describe(&self) -> RootReport {
        let Scanner { root, index, coverage, .. } = &self.scanner;
        let ((files, folders), (watched_folders, polled, unreadable)) = (index.size(), coverage.report());
        let state = match () {
            () if self.distribution.is_empty() => RootState::Idle,
            () if !self.arming.is_empty() => RootState::Listing,
            () if index.is_folder(b"") => RootState::Watching,
            () => RootState::Missing,
        };
        let path = root.absolute(b"").display().to_string();
        RootReport { path, state, files, folders, watched_folders, polled, unreadable }
    }

    fn poll_due(&self) -> Option<Instant> {
        (!self.scanner.coverage.polled().is_empty()).then_some(self.next_poll)
    }

    fn report(&mut self) {
        let has_changes = self.scanner.has_changes();
        if has_changes {
            self.supervisor.fault_point(Kind::Tree);
        }
        self.distribution.report(|| {
            let changes = self.scanner.take_changes();
            if has_changes {
                self.supervisor.fault_point(Kind::Distribution);
            }
            changes
        });
    }

    /// A watch whose links lead somewhere new loses all that was at the old place, and gains all
    /// that is at the new.
    fn follow_links(&mut self) {
        for (watcher, base) in self.links.moved() {
            let differences = |old: &Scope, new: &Scope| {
                let mut changes = Vec::new();
                if let Err(cause) = self.scanner.extend(new) {
                    tracing::warn!(%cause, "a watch's link leads to a place that cannot be listed");
                }
                for (scope, kind) in [(old, ChangeKind::Deleted), (new, ChangeKind::Added)] {
                    let note = |path, stamp| {
                        changes.push(Change { path, kind, is_folder: matches!(stamp, Stamp::Folder { .. }) })
                    };
                    self.scanner.index.for_each_within(&scope.base, note);
                }
                changes
            };
            let Some(old) = self.distribution.relocate(watcher, base, differences) else { continue };
            let armed = self.arming.iter().position(|arming| Arc::ptr_eq(&arming.scope, &old));
            let waiting = armed
                .and_then(|index| self.arming.remove(index))
                .into_iter()
                .flat_map(|arming| arming.waiting);
            waiting.for_each(|armed| drop(armed.send(Ok(()))));
            self.released.insert(old.base.clone());
        }
    }

    /// From here on the scope's folders count as needed, so hints keep those that are open current.
    fn begin_arming(&mut self, Arm { id, account, scope, resolver, watcher, armed }: Arm) {
        let (scope, is_new) = self.distribution.insert(&scope, id, account, resolver.is_some(), watcher);
        resolver.into_iter().for_each(|resolver| self.links.insert(id, resolver, scope.base.clone()));
        match self.arming.iter_mut().find(|arming| Arc::ptr_eq(&arming.scope, &scope)) {
            Some(arming) => arming.waiting.push(armed),
            None if is_new => self.arming.push_back(Arming {
                around: scope.base.clone(),
                scope,
                account,
                inventory: None,
                extension: None,
                waiting: vec![armed],
            }),
            None => drop(armed.send(Ok(()))),
        }
    }

    /// Takes one step for the first scope in line. The next turn is another account's.
    fn arm(&mut self) {
        let Some(Arming { scope, account, around, extension, .. }) = self.arming.front_mut() else { return };
        self.scanner.coverage.gap = None;
        let extension = extension.get_or_insert_with(|| self.scanner.plan(scope, around));
        let (advanced, served) = (self.scanner.advance(extension, scope), *account);
        self.stamping = Some(Instant::now() + REST_BEFORE_STAMPING);
        let gap = self.scanner.coverage.gap.take();
        self.scanner.coverage.publish_gauges();
        let outcome = || match (&gap, &advanced) {
            (Some(gap), _) => Err(WatchError::Unwatchable(gap.clone())),
            (_, Err(cause)) => Err(WatchError::Root(std::io::Error::new(cause.kind(), cause.to_string()))),
            _ => Ok(()),
        };
        let is_over = outcome().is_err() || matches!(advanced, Ok(true));
        // After a refusal the watchers stop, and release what was opened for them.
        if let Some(Arming { around, inventory, waiting, .. }) = self.arming.pop_front_if(|_| is_over) {
            waiting.into_iter().for_each(|armed| drop(armed.send(outcome())));
            inventory.map(|answer| answer.send(self.scanner.index.files_within(&around)));
        }
        self.arming.make_contiguous().sort_by_key(|arming| arming.account == served);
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
        self.distribution.recover();
        self.hints.overflow();
    }
}

impl Pumped for Tree {
    fn pump(&mut self, _: &mut Context<Self>, task: &mut task::Context<'_>) {
        self.hints.wake_on_next(task.waker());
        self.scanner.coverage.poll_events(task);
        let Poll::Ready(Some(permit)) = self.reports.poll_acquire(task) else { return };
        self.scan();
        self.report();
        self.follow_links();
        self.settling.drain(..).for_each(|(watcher, settled)| self.distribution.settle(watcher, settled));
        self.distribution.work(Instant::now() + FILTERING_A_TURN, &Arc::new(permit));
        self.arm();
        if self.distribution.is_empty() {
            return;
        }
        let now = Instant::now();
        if self.root_check <= now {
            self.root_check = now + ROOT_CHECK_INTERVAL;
        }
        self.stamping.take_if(|due| *due <= now && !self.scanner.stamp_some());
        let wake_at =
            [self.poll_due(), self.stamping].into_iter().flatten().fold(self.root_check, Instant::min);
        if self.distribution.has_backlog() || !self.arming.is_empty() || self.alarm.is_due(wake_at, task) {
            task.waker().wake_by_ref();
        }
    }
}

impl Handler<ToTree> for Tree {
    type Result = ();

    fn handle(&mut self, message: ToTree, _: &mut Context<Self>) {
        match message {
            ToTree::Report(answer) => drop(answer.send(self.describe())),
            ToTree::Cover(folder, answer) => drop(answer.send(self.scanner.coverage.cover_of(&folder))),
            ToTree::Arm(arm) => self.begin_arming(arm),
            ToTree::Settle(watcher, settled) => self.settling.push((watcher, settled)),
            ToTree::Inventory(watcher, around, answer) => {
                let Some(scope) = self.distribution.scope_of(watcher) else { return };
                self.released.insert(around.clone());
                self.arming.push_back(Arming {
                    scope,
                    account: watcher,
                    around,
                    inventory: Some(answer),
                    extension: None,
                    waiting: Vec::new(),
                });
            }
            ToTree::Release(watcher) => {
                self.links.remove(watcher);
                let Some(scope) = self.distribution.remove(watcher) else { return };
                self.arming.retain(|arming| !Arc::ptr_eq(&arming.scope, &scope));
                self.released.insert(scope.base.clone());
            }
        }
    }
}
