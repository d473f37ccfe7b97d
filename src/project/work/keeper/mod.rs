//! The keeper: it copies each new version of a file into the history, and logs it in the timeline.
//!
//! The keeper alone holds the promise that content can be restored. So it waits for nothing: not for git,
//! whose answers only spare it copies, and not for the model, which reads its changes afterwards.

mod heads;
mod logging;
mod looking;
mod notices;
mod plan;
mod queue;
mod room;
mod runs;
mod uncommitted;
mod verifying;

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

pub use heads::{GitAnswer, GitQuestion};
pub use uncommitted::{Uncommitted, WorkVersion};

use self::{
    heads::Heads,
    queue::{Priority, Queue, Reasons},
    room::Room,
};
use super::{
    repositories::{InHead, Repositories},
    world::Disk,
};
use crate::{
    common::{
        limits::{HISTORY_BYTES, MIB},
        report::Timestamp,
    },
    project::history::{
        NotKept, ObjectId, Source, Version,
        retention::Kept,
        timeline::{Change, Timeline, TimelineRow},
    },
    roots::{RelPath, reader::Reading},
};

#[derive(Clone, Copy)]
pub struct Limits {
    /// What the copies of the files as they are now may take, so that there is always room for earlier ones.
    pub present_bytes: u64,
    /// Without a HEAD, so much of the folder is kept as it was first seen.
    pub first_seen_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { present_bytes: HISTORY_BYTES / 2, first_seen_bytes: 64 * MIB as u64 }
    }
}

/// A file as the keeper last saw it.
#[derive(Clone)]
pub struct KnownFile {
    /// `None` once the file has been deleted.
    pub version: Option<Version>,
    /// The digest of its stamp.
    pub stamp: Option<u64>,
    /// Since when it has had this version.
    pub from: Timestamp,
    pub was_ignored: bool,
    /// Whether the timeline has a row for it.
    pub is_logged: bool,
}

/// How far this server has got with its first look at the project.
#[derive(Clone, Copy, PartialEq)]
enum Scan {
    Unlisted,
    Listed,
    /// Every file has been looked at, and the timeline has a run. That may still lack its baselines.
    Done {
        has_baselines: bool,
    },
}

pub struct Keeper {
    limits: Limits,
    files: BTreeMap<RelPath, KnownFile>,
    queue: Queue,
    heads: Heads,
    room: Room,
    scan: Scan,
    /// Whether every file has been looked at once, by this server or an earlier one.
    pub has_scanned: bool,
    /// Up to when earlier servers watched.
    watched_before: Option<Timestamp>,
    /// Since when a path that is not in `files` is known to have had no file.
    absent_since: Timestamp,
    last_number: u64,
    /// How many looks were at a file that had been written, even if its content was the same.
    writes_seen: u64,
    /// The changes that the model has yet to be given.
    outbox: Vec<Change>,
    /// The files whose versions have to be removed from the history.
    pub purged: HashSet<RelPath>,
    /// The files that could not be reached, each with the cause. They are tried again.
    unreachable: BTreeMap<RelPath, (Reasons, String)>,
    /// What the copies took when a file was last refused for lack of room.
    bytes_when_full: Option<u64>,
    /// The last copy that was verified in its turn.
    last_sampled: RelPath,
}

impl Keeper {
    /// `last_given` is the number of the last change that the model has stored. It is given the later ones again.
    pub fn new(
        timeline: Timeline,
        last_given: u64,
        limits: Limits,
        disk: &mut dyn Disk,
        now: Timestamp,
    ) -> Self {
        if let Some(run) = timeline.runs.last().filter(|run| run.until.is_none()) {
            let stopped = timeline.watched_until.unwrap_or(run.from).max(run.from);
            disk.append_to_timeline(&TimelineRow::Stopped(stopped));
        }
        let mut keeper = Self {
            limits,
            files: BTreeMap::new(),
            queue: Queue::default(),
            heads: Heads::default(),
            room: Room::default(),
            scan: Scan::Unlisted,
            has_scanned: false,
            watched_before: timeline.watched_until,
            absent_since: now,
            last_number: last_given,
            writes_seen: 0,
            outbox: Vec::new(),
            purged: HashSet::new(),
            unreachable: BTreeMap::new(),
            bytes_when_full: None,
            last_sampled: RelPath::default(),
        };
        for change in timeline.changes {
            keeper.last_number = keeper.last_number.max(change.number);
            keeper.remember(&change);
            if change.number > last_given {
                keeper.outbox.push(change);
            }
        }
        keeper.heads.follow(disk, false, now);
        keeper
    }

    /// Takes over a file that the model has a record of, unless the timeline has it too.
    pub fn adopt(&mut self, path: &RelPath, file: KnownFile) {
        if !self.files.contains_key(path) {
            self.set_known(path, file);
        }
    }

    fn remember(&mut self, change: &Change) {
        let Change { after, stamp, from, was_ignored, .. } = change.clone();
        self.set_known(&change.path, KnownFile { version: after, stamp, from, was_ignored, is_logged: true });
        if change.calls_for_purge() {
            self.purged.insert(change.path.clone());
        }
    }

    fn set_known(&mut self, path: &RelPath, file: KnownFile) {
        match file.version.as_ref().map(|version| &version.source) {
            Some(Source::History { size, .. }) => {
                // No copy is pushed out before it is known whether its file is tracked.
                let is_tracked = self.scan == Scan::Unlisted || self.heads.repositories.is_tracked(path);
                self.room.insert(path, *size, is_tracked);
            }
            _ => self.room.remove(path),
        }
        self.files.insert(path.clone(), file);
    }

    pub fn repositories(&self) -> &Repositories {
        &self.heads.repositories
    }

    pub fn has_listed(&self) -> bool {
        self.scan != Scan::Unlisted
    }

    pub fn has_due(&self) -> bool {
        self.queue.next_priority().is_some()
    }

    /// How long it is until a written file has been quiet for so long.
    pub fn time_until_quiet(&self, quiet: Duration, now: Timestamp) -> Option<Duration> {
        self.queue.time_until_quiet(quiet, now)
    }

    /// Gives their turn to the files that have not been written for so long.
    pub fn schedule(&mut self, quiet: Duration, is_hook: bool, disk: &mut dyn Disk, now: Timestamp) {
        self.heads.follow(disk, is_hook, now);
        self.retry();
        let quiet_files = self.queue.take_quiet(quiet, now);
        if is_hook || !quiet_files.is_empty() || !self.heads.moved.is_empty() {
            self.heads.follow_indexes(disk);
        }
        for (path, is_written) in quiet_files {
            let priority = match (self.heads.repositories.is_tracked(&path), is_written) {
                (true, true) => Priority::TrackedAndWritten,
                (true, false) => Priority::Tracked,
                (false, _) => Priority::Untracked { is_unwritten: !is_written, size: size_of(&path, disk) },
            };
            self.queue.make_due(path, priority);
        }
        self.compare_with_new_heads();
    }

    /// Queues the files that could not be reached or kept, where that may have changed.
    fn retry(&mut self) {
        for (path, (reasons, _)) in std::mem::take(&mut self.unreachable) {
            if !self.queue.contains(&path) {
                *self.queue.add(path) = reasons;
            }
        }
        if self.bytes_when_full.is_some_and(|full| self.room.bytes < full) {
            self.bytes_when_full = Some(self.room.bytes);
            self.queue_not_kept(NotKept::NoRoom, self.limits.present_bytes.saturating_sub(self.room.bytes));
        }
    }

    /// To be called when the history can be written again.
    pub fn retry_unwritten(&mut self) {
        self.queue_not_kept(NotKept::Unwritable, u64::MAX);
    }

    fn queue_not_kept(&mut self, reason: NotKept, max_size: u64) {
        for (path, file) in &self.files {
            if let Some(version) = &file.version
                && version.why_not_kept() == Some(reason)
                && version.size() <= Some(max_size)
            {
                self.queue.add(path.clone());
            }
        }
    }

    /// Queues the files whose content a new HEAD may have taken in, or no longer has.
    fn compare_with_new_heads(&mut self) {
        for top in std::mem::take(&mut self.heads.moved) {
            for (path, file) in top.within(&self.files) {
                let in_head =
                    self.heads.repositories.around(path).map_or(InHead::No, |found| found.in_head());
                let may_differ = match (file.version.as_ref().map(|version| &version.source), in_head) {
                    (_, InHead::Unknown) => false,
                    (Some(Source::Git { blob, .. }), InHead::Yes(committed)) => *blob != committed.id,
                    (Some(Source::Git { .. }), InHead::No) | (_, InHead::Yes(_)) => true,
                    (_, InHead::No) => false,
                };
                if may_differ && !file.version.as_ref().is_some_and(Version::is_ignored) {
                    self.queue.make_due(path.clone(), Priority::NewHead);
                }
            }
        }
    }

    /// Puts the files that a call names before all others. `schedule` has to follow.
    ///
    /// `is_caught_up` says that every write so far has been heard of. Otherwise the paths are listed here.
    /// Returns those of them that could not be.
    pub fn schedule_named(
        &mut self,
        named: &[RelPath],
        is_caught_up: bool,
        disk: &mut dyn Disk,
    ) -> Vec<RelPath> {
        let mut unlisted = Vec::new();
        for base in named {
            if !is_caught_up || self.scan == Scan::Unlisted {
                match disk.list(base) {
                    Some(files) => self.take_own_listing(base, files),
                    None => unlisted.push(base.clone()),
                }
            }
            // The whole project is no reason to prefer one file to another.
            if !base.is_empty() {
                for path in Vec::from_iter(self.queue.within(base).cloned()) {
                    self.queue.make_due(path, Priority::Named);
                }
            }
        }
        unlisted
    }

    /// Looks at the next file whose turn has come. False if there is none.
    pub fn keep_next(&mut self, disk: &mut dyn Disk, now: Timestamp) -> bool {
        let Some((path, reasons)) = self.queue.pop_due() else { return false };
        self.look_at(&path, reasons, disk, now);
        true
    }

    /// Looks at one file out of turn, if it is in the queue.
    pub fn keep_now(&mut self, path: &RelPath, disk: &mut dyn Disk, now: Timestamp) {
        if self.queue.contains(path) {
            self.heads.follow(disk, false, now);
            self.heads.follow_indexes(disk);
        }
        if let Some(reasons) = self.queue.take(path) {
            self.look_at(path, reasons, disk, now);
        }
    }

    /// Whether files that a call names are still to be looked at.
    pub fn has_named_due(&self) -> bool {
        self.queue.next_priority() == Some(Priority::Named)
    }

    /// Notes that a hook goes on without the files that are still in the queue.
    pub fn pass_over(&mut self) {
        self.queue.pass_over();
    }

    /// The files at or below a path that a hook has had no time to look at.
    pub fn unseen_within<'a>(&'a self, base: &RelPath) -> impl Iterator<Item = &'a RelPath> {
        let is_passed_over = |reasons: &Reasons| reasons.was_passed_over || reasons.missed.is_some();
        self.queue.within(base).filter(move |path| self.queue.get(path).is_some_and(is_passed_over))
    }

    pub fn note_git_hanging(&mut self) {
        self.heads.note_git_hanging();
    }

    pub fn take_questions(&mut self) -> Vec<GitQuestion> {
        self.heads.take_questions()
    }

    pub fn take_answer(&mut self, answer: GitAnswer, disk: &mut dyn Disk) {
        for path in self.heads.take_answer(answer) {
            self.queue.make_due(path, Priority::NewHead);
        }
        self.heads.follow_indexes(disk);
        self.compare_with_new_heads();
    }

    /// The changes since the last call. `None` while git's answer could still alter what they mean.
    pub fn take_changes(&mut self) -> Option<Vec<Change>> {
        self.compare_with_new_heads();
        let is_comparing = self.queue.next_priority().is_some_and(|next| next <= Priority::NewHead);
        if self.heads.is_waiting() || is_comparing {
            return None;
        }
        Some(std::mem::take(&mut self.outbox))
    }

    pub fn objects_in_use(&self) -> impl Iterator<Item = ObjectId> {
        self.files.values().filter_map(|file| file.version.as_ref()?.object())
    }

    /// The copies of the changes that the model has not been given yet.
    pub fn waiting_objects(&self) -> impl Iterator<Item = ObjectId> {
        self.outbox.iter().flat_map(Change::objects)
    }

    /// Whether files have to be purged, and the model has been told to let go of their versions.
    pub fn is_purge_due(&self) -> bool {
        !self.purged.is_empty() && self.outbox.is_empty()
    }

    /// Catches up with a tidying.
    pub fn note_tidied(&mut self, kept: &Kept, now: Timestamp) {
        if kept.has_cut_runs && matches!(self.scan, Scan::Done { .. }) {
            self.scan = Scan::Done { has_baselines: false };
        }
        self.files.retain(|path, file| {
            file.is_logged &= kept.paths.contains(path);
            let is_there = file.version.as_ref().is_some_and(|version| !version.is_ignored());
            if !file.is_logged && !is_there {
                self.absent_since = now;
            }
            file.is_logged || is_there
        });
    }

    /// Why the file's present content could not be brought back, if it could not.
    pub fn why_not_kept(&self, path: &RelPath) -> Option<NotKept> {
        if self.unreachable.contains_key(path) {
            return Some(NotKept::Unreadable);
        }
        self.files.get(path)?.version.as_ref()?.why_not_kept()
    }

    /// The files that could not be reached, each with the cause.
    pub fn unreachable(&self) -> impl ExactSizeIterator<Item = (&RelPath, &str)> {
        self.unreachable.iter().map(|(path, (_, cause))| (path, cause.as_str()))
    }
}

/// A file that is gone takes no room, so its turn comes early.
fn size_of(path: &RelPath, disk: &mut dyn Disk) -> u64 {
    if let Reading::Present(stamp, _) = disk.read(path, 0) { stamp.size } else { 0 }
}
