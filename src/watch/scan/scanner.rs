//! Brings the index in line with the disk. Everything here blocks.

use std::{
    collections::{HashSet, VecDeque},
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use rustix::io::Errno;

use super::{
    backend::Events,
    disk::{Disk, Listing, is_gone, stamp_of},
    hints::{Hints, PendingHints},
    index::{Hint, Index, Stamp},
    listing::{Threads, watch_and_list},
    recent::RecentFiles,
    watched_dirs::WatchedDirs,
};
use crate::{
    roots::{
        FileStamp, RelPath, Root,
        mounts::Mounts,
        path::{ancestors, split},
    },
    watch::{
        change::{Change, ChangeKind},
        scope::Scope,
    },
};

/// The listings of this many folders are held at a time.
const FOLDERS_PER_STEP: usize = 2048;
const FIRST_PACE: usize = 8;
/// How long arming a watch keeps a tree from its other watches at a time.
const STEP_TIME: Duration = Duration::from_millis(15);

/// File times come from a clock that ticks at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Whether any watch needs the entries of a folder.
pub type Needed<'a> = &'a dyn Fn(&RelPath) -> bool;

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// The folder, and below it only what turns out to have changed.
    Shallow,
    Deep,
}

/// What is left to do to arm a watch.
pub struct Extension {
    queue: VecDeque<RelPath>,
    /// How many folders the next step takes.
    pace: usize,
}

impl Extension {
    pub fn of(folders: impl Iterator<Item = RelPath>) -> Self {
        Self { queue: folders.collect(), pace: FIRST_PACE }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Unfinished,
    Finished,
}

pub struct Scanner {
    pub root: Arc<Root>,
    root_links: Vec<FileStamp>,
    mounts: Mounts,
    pub index: Index,
    pub watched_dirs: WatchedDirs,
    /// Empty where events are exact.
    recent: RecentFiles,
    newest_change: SystemTime,
}

impl AsMut<WatchedDirs> for Scanner {
    fn as_mut(&mut self) -> &mut WatchedDirs {
        &mut self.watched_dirs
    }
}

impl Scanner {
    pub fn new(root: Arc<Root>, watched_dirs: WatchedDirs) -> Self {
        Self {
            root_links: root.link_stamps(),
            root,
            mounts: Mounts::default(),
            index: Index::default(),
            watched_dirs,
            recent: RecentFiles::default(),
            newest_change: SystemTime::UNIX_EPOCH,
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.index.changes.is_empty()
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        self.unwatch_closed();
        self.watched_dirs.publish_gauges();
        if self.watched_dirs.events == Events::Coarse {
            let now = SystemTime::now();
            for change in &self.index.changes {
                if !change.is_folder && change.kind != ChangeKind::Deleted {
                    self.recent.note(change.path.clone(), now);
                }
            }
        }
        std::mem::take(&mut self.index.changes)
    }

    /// Looks at the root, and at each path that the kernel mentioned.
    pub fn follow(&mut self, PendingHints { mut paths, overflowed }: PendingHints, needed: Needed<'_>) {
        self.index.quiet = false;
        let top = RelPath::default();
        self.root.refresh();
        let has_moved = self.watched_dirs.move_to(self.root.path());
        for point in std::mem::replace(&mut self.mounts, self.root.mounts()).differences(&self.mounts) {
            // Only a listing tells whether the folder now holds a mounted file.
            if let Some((folder, _)) = split(&point)
                && self.index.is_open(folder)
            {
                self.watched_dirs.retry(&folder.into());
            }
            paths.entry(point).or_default().displaced = true;
        }
        let may_be_readable = paths.contains_key(&top) && self.watched_dirs.has_denial_within(&top);
        let mut root_hint = paths.remove(&top).unwrap_or_default();
        // A client may have read through the link while it led elsewhere.
        let is_relinked = std::mem::replace(&mut self.root_links, self.root.link_stamps()) != self.root_links;
        root_hint.changed |= is_relinked;
        root_hint.displaced |= overflowed || may_be_readable || has_moved || is_relinked;
        let Some(root) = self.check_root(root_hint, needed) else { return };
        let mounts = self.mounts.clone();
        let mut disk = Disk::new(&root, &mounts);
        let mut to_walk = HashSet::new();
        for (path, mut hint) in paths {
            let Some((folder, _)) = split(&path).filter(|(folder, _)| self.index.is_open(folder)) else {
                continue;
            };
            // A coarse event can come after a scan has found its write, so a stamp that would show a write decides.
            if self.watched_dirs.events == Events::Coarse && hint.changed && self.has_fine_times(&path) {
                hint.changed = false;
            }
            match self.look(&mut disk, &path, hint) {
                Ok(now) => {
                    let changed = self.index.set(&path, now, hint);
                    let is_stale = changed
                        || hint.displaced
                        || !self.index.is_open(&path)
                        || self.watched_dirs.has_denial_within(&path);
                    let is_covered = || ancestors(&path).any(|above| to_walk.contains(above));
                    if is_stale
                        && self.index.is_folder(&path)
                        && self.is_needed(&path, needed)
                        && !is_covered()
                    {
                        to_walk.insert(path);
                    }
                }
                Err(Errno::ACCESS) => self.watched_dirs.deny(&folder.into()),
                Err(_) => self.watched_dirs.retry(&folder.into()),
            }
        }
        self.walk(&root, to_walk.into_iter().map(|folder| (folder, Depth::Deep)).collect(), needed);
        if overflowed {
            self.outwait_clock_tick();
        }
    }

    fn has_fine_times(&self, path: &[u8]) -> bool {
        FileStamp::at(&self.root.absolute(path)).is_some_and(|stamp| stamp.ctime.1 != 0)
    }

    /// Whether there is anything for [`poll`](Self::poll) to look at.
    pub fn needs_polling(&self) -> bool {
        !self.watched_dirs.polled().is_empty() || !self.recent.is_empty()
    }

    /// What is at a path that a hint names.
    fn look(&self, disk: &mut Disk<'_>, path: &[u8], hint: Hint) -> Result<Option<Stamp>, Errno> {
        let may_be_an_old_spelling = match self.watched_dirs.events {
            Events::Exact => hint.displaced && hint.changed,
            Events::Coarse => hint.displaced || !self.index.contains(path),
        };
        match disk.stamp(path)? {
            Some(_) if may_be_an_old_spelling && !disk.is_spelled_so(path)? => Ok(None),
            stamp => Ok(stamp),
        }
    }

    /// Makes sure that the next [`follow`](Self::follow) finds all that has happened so far.
    pub fn catch_up(&mut self, hints: &Hints) -> PendingHints {
        self.watched_dirs.catch_up();
        let mut pending = hints.take();
        if self.watched_dirs.events == Events::Coarse {
            // Events may still be on their way, and nothing says when the last has come.
            pending.paths.entry(RelPath::default()).or_default().displaced = true;
        }
        pending
    }

    /// No event comes when a folder above the root moves, so every pass starts here.
    fn check_root(&mut self, hint: Hint, needed: Needed<'_>) -> Option<OwnedFd> {
        let top = RelPath::default();
        match self.root.open().and_then(|root| Ok((rustix::fs::fstat(&root)?, root))) {
            Ok((stat, root)) => {
                let changed = self.index.set(&top, Some(stamp_of(&stat)), hint);
                if (changed || hint.displaced) && needed(&top) {
                    self.walk(&root, [(top, Depth::Deep)].into(), needed);
                }
                return Some(root);
            }
            Err(errno) if is_gone(errno) => {
                self.index.set(&top, None, hint);
            }
            // The hints in hand cannot be followed now.
            Err(_) => self.watched_dirs.retry_all(),
        }
        None
    }

    /// Compares the polled folders and the recent files with the disk.
    pub fn poll(&mut self, needed: Needed<'_>) {
        self.index.quiet = false;
        if !self.recent.is_empty() {
            let mut hints = PendingHints::default();
            for path in self.recent.at(SystemTime::now()).filter(|path| self.index.contains(path)) {
                hints.paths.insert(path.clone(), Hint::default());
            }
            self.follow(hints, needed);
        }
        let Some(root) = self.check_root(Hint::default(), needed) else { return };
        let polled = self.watched_dirs.polled().iter().map(|folder| (folder.clone(), Depth::Shallow));
        self.walk(&root, polled.collect(), needed);
        self.outwait_clock_tick();
    }

    /// A second write within one tick of the clock can leave the stamp as it was. Reporting only
    /// after the tick puts the report behind that write too.
    fn outwait_clock_tick(&self) {
        if let Ok(age) = self.newest_change.elapsed()
            && self.has_changes()
        {
            std::thread::sleep(CLOCK_TICK.saturating_sub(age));
        }
    }

    /// The folders that a new scope adds, to be opened by [`advance`](Self::advance).
    pub fn plan(&self, scope: &Scope) -> Extension {
        let unopened = scope.base.iter().flat_map(|base| self.index.unopened_around(base));
        Extension::of(unopened.filter(|folder| scope.enters(folder)))
    }

    /// Takes one step of a few milliseconds. Hints may be followed between steps.
    pub fn advance(&mut self, extension: &mut Extension, scope: &Scope) -> Result<Progress, Errno> {
        let root = match self.root.open() {
            // The scope is opened when the root is back.
            Err(errno) if is_gone(errno) => {
                self.index.set(&RelPath::default(), None, Hint::default());
                return Ok(Progress::Finished);
            }
            root => root?,
        };
        let started = Instant::now();
        let mounts = self.mounts.clone();
        // It goes on from the last folder, so a deep path is not opened from the root for each level.
        let mut disk = Disk::new(&root, &mounts);
        while !extension.queue.is_empty() {
            if started.elapsed() > STEP_TIME / 2 {
                return Ok(Progress::Unfinished);
            }
            self.open_next(&mut disk, extension, scope);
        }
        Ok(Progress::Finished)
    }

    fn open_next(&mut self, disk: &mut Disk<'_>, Extension { queue, pace }: &mut Extension, scope: &Scope) {
        let started = Instant::now();
        let taken = queue.len().min(*pace);
        // A hint or another extension may have opened one meanwhile. Listing that again, quietly,
        // would swallow its changes.
        let (open, unopened): (Vec<_>, Vec<_>) =
            queue.range(..taken).cloned().partition(|folder| self.index.is_open(folder));
        let mut found: Vec<_> = open.iter().flat_map(|folder| self.index.subfolders(folder)).collect();
        self.index.quiet = true;
        found.extend(self.step(disk, unopened.into_iter().map(|folder| (folder, Depth::Deep))));
        self.index.quiet = false;
        // They leave the queue only now, so that a panic in the step leaves it to be taken again.
        queue.drain(..taken);
        queue.extend(found.into_iter().filter(|folder| scope.enters(folder)));
        match started.elapsed() {
            quick if quick < STEP_TIME / 2 && taken == *pace => *pace = FOLDERS_PER_STEP.min(*pace * 2),
            slow if slow > STEP_TIME * 2 => *pace = (taken / 2).max(1),
            _ => {}
        }
    }

    /// Takes all steps at once.
    pub fn extend(&mut self, scope: &Scope) -> Result<(), Errno> {
        let mut extension = self.plan(scope);
        while self.advance(&mut extension, scope)? == Progress::Unfinished {}
        Ok(())
    }

    /// Closes the folders that only a released scope at `base` needed.
    pub fn shrink(&mut self, base: &RelPath, needed: Needed<'_>) {
        self.index.close_around(base, needed);
        // At once, or a poll would open them again with no watch left to keep them current.
        self.unwatch_closed();
    }

    /// What is open is kept current even if nobody needs it now, because the next watch will trust it.
    fn is_needed(&self, folder: &RelPath, needed: Needed<'_>) -> bool {
        self.index.is_open(folder) || needed(folder)
    }

    fn unwatch_closed(&mut self) {
        self.watched_dirs.unwatch(std::mem::take(&mut self.index.closed));
    }

    fn walk(&mut self, root: &OwnedFd, mut queue: VecDeque<(RelPath, Depth)>, needed: Needed<'_>) {
        let mounts = self.mounts.clone();
        let mut disk = Disk::new(root, &mounts);
        while !queue.is_empty() {
            let found = self.step(&mut disk, queue.drain(..queue.len().min(FOLDERS_PER_STEP)));
            queue.extend(
                found
                    .into_iter()
                    .filter(|folder| self.is_needed(folder, needed))
                    .map(|folder| (folder, Depth::Deep)),
            );
        }
    }

    /// Lists the folders, and returns those below them that are worth a look.
    fn step(&mut self, disk: &mut Disk<'_>, folders: impl Iterator<Item = (RelPath, Depth)>) -> Vec<RelPath> {
        let (folders, depths): (Vec<_>, Vec<_>) =
            folders.filter(|(folder, _)| self.index.is_folder(folder)).unzip();
        self.unwatch_closed();
        // A poll keeps to one thread, whose time is what its budget is counted in.
        let threads = if depths.contains(&Depth::Shallow) { Threads::One } else { Threads::Several };
        let mut found = Vec::new();
        watch_and_list(self, disk, &folders, threads, |scanner, index, listing| {
            let subfolders = scanner.record(folders[index].clone(), listing).into_iter();
            let is_deep = depths[index] == Depth::Deep;
            found.extend(subfolders.filter(|(_, changed)| is_deep || *changed).map(|(path, _)| path));
        });
        found
    }

    fn record(&mut self, folder: RelPath, listing: Result<Listing, Errno>) -> Vec<(RelPath, bool)> {
        if !self.index.is_folder(&folder) {
            // An earlier listing of the same step found it gone.
            self.index.closed.push(folder);
            return Vec::new();
        }
        match listing {
            Ok(listing) => {
                if let Some(cause) = &listing.silence {
                    self.watched_dirs.fall_back(&folder, cause);
                }
                self.newest_change = self.newest_change.max(listing.newest_change);
                if self.watched_dirs.events == Events::Coarse {
                    for (name, changed) in listing.recent {
                        self.recent.note(folder.join(&name), changed);
                    }
                }
                self.index.set_listing(&folder, listing.entries)
            }
            Err(errno) => {
                match errno {
                    Errno::ACCESS => self.watched_dirs.deny(&folder),
                    _ => self.watched_dirs.retry(&folder),
                }
                self.index.set_unlisted(&folder);
                Vec::new()
            }
        }
    }
}
