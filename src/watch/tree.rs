//! The actor that owns one root's index, and tells its watchers what changed.
//!
//! A tree has a thread to itself. Its scans block, and there they hold up no session. Each turn
//! follows the hints in hand, and then gives a few milliseconds to filtering and to arming.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, Context, Handler, Supervised};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::PollSemaphore;

use super::{
    change::{Change, ChangeKind},
    distribution::{Distribution, JoinedGroup},
    links::Links,
    messages::{Arm, EntriesAnswer, FolderChoice, FolderEntries, Settled, ToTree, WatchError},
    scan::{Extension, Hints, Polling, Progress, Scanner, Stamp, WatchedDirs},
    scope::Scope,
};
use crate::{
    common::{
        ids::{QuotaId, WatcherId},
        report::{RootReport, RootState},
    },
    roots::{RelPath, Root},
    supervise::{Kind, OnDrained, Supervisor, Timer, Wake},
};

const ROOT_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// For a root that is not followed when it moves, only a mount that comes or goes is left to notice.
const SELDOM_ROOT_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const AUTO_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A poll is followed by this many times its length of rest, to stay under a tenth of a core.
const REST_FACTOR: u32 = 12;
/// With this many reports still on their way the tree waits, and hints fold in the meantime.
const REPORTS_IN_FLIGHT: usize = 4;

const FILTERING_PER_TURN: Duration = Duration::from_millis(5);

pub struct Tree {
    scanner: Scanner,
    distribution: Distribution,
    links: Links,
    hints: Arc<Hints>,
    // Requests stay here until they are answered, so that a panic loses none.
    arming: VecDeque<Arming>,
    settling: Vec<(WatcherId, Settled)>,
    released: BTreeSet<RelPath>,
    reports: PollSemaphore,
    poll_interval: Duration,
    next_poll: Instant,
    root_check: Instant,
    /// False in a project's own server, which ends when its folder moves.
    may_root_move: bool,
    timer: Timer,
    supervisor: Supervisor,
}

/// Folders that are being opened for a scope.
struct Arming {
    scope: Arc<Scope>,
    quota: QuotaId,
    /// It is planned when its turn first comes.
    extension: Option<Extension>,
    purpose: Purpose,
}

enum Purpose {
    /// A new scope, and the watchers that wait for it.
    Arm(Vec<oneshot::Sender<Result<(), WatchError>>>),
    Choose(FolderChoice, EntriesAnswer),
}

impl Tree {
    pub fn new(
        root: Arc<Root>,
        polling: Polling,
        may_root_move: bool,
        hints: Arc<Hints>,
        supervisor: Supervisor,
    ) -> Self {
        let watched_dirs = WatchedDirs::new(root.clone(), polling, hints.clone(), supervisor.clone());
        Self {
            scanner: Scanner::new(root, watched_dirs),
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
            may_root_move,
            timer: Timer::default(),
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
            if !self.scanner.watched_dirs.polled().is_empty() {
                self.supervisor.metrics().rescans.inc();
            }
            self.next_poll =
                (Instant::now() + started.elapsed() * REST_FACTOR).max(started + self.poll_interval);
        }
    }

    fn describe(&self) -> RootReport {
        let Scanner { root, index, watched_dirs, .. } = &self.scanner;
        let (files, folders) = index.size();
        let (watched_folders, polled, unreadable) = watched_dirs.report();
        let state = if self.distribution.is_empty() {
            RootState::Idle
        } else if !self.arming.is_empty() {
            RootState::Listing
        } else if index.is_folder(b"") {
            RootState::Watching
        } else {
            RootState::Missing
        };
        let path = root.absolute(b"").display().to_string();
        RootReport { path, state, files, folders, watched_folders, polled, unreadable }
    }

    fn poll_due(&self) -> Option<Instant> {
        self.scanner.needs_polling().then_some(self.next_poll)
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
            let differences = |old: &Scope, new: &Scope| differences(&mut self.scanner, old, new);
            let Some(old) = self.distribution.relocate(watcher, base, differences) else { continue };
            // The new place is open by now, so a watch that was still being armed is armed.
            if let Some(index) = self.arming.iter().position(|arming| Arc::ptr_eq(&arming.scope, &old))
                && let Some(arming) = self.arming.remove(index)
            {
                self.answer(arming.purpose, || Ok(()));
            }
            self.released.extend(old.base.clone());
        }
    }

    /// From here on the scope's folders count as needed, so hints keep those that are open current.
    fn begin_arming(&mut self, arm: Arm) {
        let joined = self.distribution.insert(&arm);
        if let Some(path) = arm.linked_path {
            self.links.insert(arm.id, path, arm.scope.base.clone());
        }
        match joined {
            JoinedGroup::New(scope) => {
                let purpose = Purpose::Arm(vec![arm.armed]);
                self.arming.push_back(Arming { scope, quota: arm.quota, extension: None, purpose });
            }
            JoinedGroup::Existing(scope) => {
                let unfinished = self.arming.iter_mut().find(|arming| Arc::ptr_eq(&arming.scope, &scope));
                if let Some(Arming { purpose: Purpose::Arm(waiting), .. }) = unfinished {
                    waiting.push(arm.armed);
                } else {
                    let _ = arm.armed.send(Ok(()));
                }
            }
        }
    }

    fn begin_choice(&mut self, watcher: WatcherId, choice: FolderChoice, answer: EntriesAnswer) {
        let Some((scope, quota, left)) = self.distribution.choose(watcher, &choice) else { return };
        self.released.extend(left);
        let extension = Some(Extension::of(choice.enter.iter().cloned()));
        self.arming.push_back(Arming { scope, quota, extension, purpose: Purpose::Choose(choice, answer) });
    }

    fn release(&mut self, watcher: WatcherId) {
        self.links.remove(watcher);
        let Some(scope) = self.distribution.remove(watcher) else { return };
        self.arming.retain(|arming| !Arc::ptr_eq(&arming.scope, &scope));
        self.released.extend(scope.base.clone());
    }

    /// Takes one step for the first scope in line. The next turn is another session's.
    fn arm(&mut self) {
        let Some(Arming { scope, quota, extension, .. }) = self.arming.front_mut() else { return };
        let served = *quota;
        self.scanner.watched_dirs.gap = None;
        let extension = extension.get_or_insert_with(|| self.scanner.plan(scope));
        let progress = self.scanner.advance(extension, scope);
        let gap = self.scanner.watched_dirs.gap.take();
        self.scanner.watched_dirs.publish_gauges();
        let outcome = || match (&gap, &progress) {
            (Some(gap), _) => Err(WatchError::Unwatchable(gap.clone())),
            (_, Err(errno)) => Err(WatchError::Root((*errno).into())),
            _ => Ok(()),
        };
        // After a refusal the watchers stop, and release what was opened for them.
        if (outcome().is_err() || progress == Ok(Progress::Finished))
            && let Some(arming) = self.arming.pop_front()
        {
            self.answer(arming.purpose, outcome);
        }
        self.arming.make_contiguous().sort_by_key(|arming| arming.quota == served);
    }

    fn answer(&self, purpose: Purpose, outcome: impl Fn() -> Result<(), WatchError>) {
        match purpose {
            Purpose::Arm(waiting) => {
                for armed in waiting {
                    let _ = armed.send(outcome());
                }
            }
            Purpose::Choose(choice, answer) => {
                let _ = answer.send(outcome().map(|()| self.entries(&choice)));
            }
        }
    }

    fn entries(&self, choice: &FolderChoice) -> FolderEntries {
        let index = &self.scanner.index;
        let named = choice.look_at.iter().filter_map(|path| Some((path.clone(), index.stamp(path)?)));
        let inside = choice.enter.iter().flat_map(|folder| index.entries_of(folder));
        let mut entries = FolderEntries::default();
        for (path, stamp) in named.chain(inside) {
            match stamp {
                Stamp::File(digest) => entries.files.push((path, digest)),
                Stamp::Folder { .. } => entries.folders.push(path),
            }
        }
        entries
    }
}

/// What a watch loses at its old place, and gains at its new.
fn differences(scanner: &mut Scanner, old: &Scope, new: &Scope) -> Vec<Change> {
    if let Err(cause) = scanner.extend(new) {
        tracing::warn!(%cause, "a watch's link leads to a place that cannot be listed");
    }
    let mut changes = Vec::new();
    for (scope, kind) in [(old, ChangeKind::Deleted), (new, ChangeKind::Added)] {
        let Some(base) = &scope.base else { continue };
        scanner.index.for_each_within(base, |path, stamp| {
            changes.push(Change { path, kind, is_folder: matches!(stamp, Stamp::Folder { .. }) });
        });
    }
    changes
}

impl Actor for Tree {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Self::enable_on_drained(ctx);
    }
}

impl Supervised for Tree {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.distribution.recover();
        self.hints.overflow();
    }
}

impl OnDrained for Tree {
    fn on_drained(&mut self, _: &mut Context<Self>, wake: &mut Wake<'_>) {
        wake.on(&self.hints.arrived);
        let Some(permit) = wake.permits(&mut self.reports, 1) else { return };
        self.scan();
        self.report();
        self.follow_links();
        for (watcher, settled) in self.settling.drain(..) {
            self.distribution.settle(watcher, settled);
        }
        self.distribution.work(Instant::now() + FILTERING_PER_TURN, &Arc::new(permit));
        self.arm();
        if self.distribution.is_empty() {
            return;
        }
        let now = Instant::now();
        let is_often = self.may_root_move || !self.links.is_empty();
        let next_check = now + if is_often { ROOT_CHECK_INTERVAL } else { SELDOM_ROOT_CHECK_INTERVAL };
        if self.root_check <= now || self.root_check > next_check {
            self.root_check = next_check;
        }
        let wake_at = self.poll_due().map_or(self.root_check, |poll| poll.min(self.root_check));
        if self.distribution.has_backlog() || !self.arming.is_empty() || wake.is_due(&mut self.timer, wake_at)
        {
            wake.again();
        }
    }
}

impl Handler<ToTree> for Tree {
    type Result = ();

    fn handle(&mut self, message: ToTree, _: &mut Context<Self>) {
        match message {
            ToTree::Arm(arm) => self.begin_arming(arm),
            ToTree::Settle(watcher, settled) => self.settling.push((watcher, settled)),
            ToTree::Choose(watcher, choice, answer) => self.begin_choice(watcher, choice, answer),
            ToTree::Release(watcher) => self.release(watcher),
            ToTree::Report(answer) => {
                let _ = answer.send(self.describe());
            }
            ToTree::AskDetection(folder, answer) => {
                let _ = answer.send(self.scanner.watched_dirs.detection(&folder));
            }
        }
    }
}
