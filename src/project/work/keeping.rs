//! Looking at the files that have changed, keeping their bytes, and making a step of each new version.

use std::{
    collections::BTreeSet,
    io::Read,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use rustix::fs::{CWD, FileType, Stat};

use super::{
    checkouts::{Rebased, version_of},
    evidence::WriteSpan,
    queue::{Reason, Touch},
    record::{FileRecord, Step},
    tracker::{RebasedWork, Tracker, bytes_of},
};
use crate::{
    common::limits::{HISTORY_BYTES, HISTORY_FILE_BYTES, MIB},
    common::report::Timestamp,
    git::{
        checkout::{Blob, IndexVerdict, is_blob},
        is_named_as_secret,
    },
    news::notices::{FileNotice, ListingCause, Presence},
    project::history::{NotKept, Source, Version, on_disk},
    roots::{FileStamp, RelPath, digest, open::file_type, open_file, path::below},
};

/// The present versions may take this much, so that there is always room for earlier ones.
const MAX_CURRENT_BYTES: u64 = HISTORY_BYTES / 2;
/// Without a HEAD, so much of the folder is kept as it was first seen.
const MAX_FIRST_SEEN_BYTES: u64 = 64 * MIB as u64;
/// A file's further steps are folded together while they wait.
const MAX_STEPS: usize = 16;
/// An older write would have been heard of by now.
const LONGEST_UNHEARD: Duration = Duration::from_secs(5);

impl Tracker {
    pub fn notice(&mut self, notice: FileNotice) {
        let now = Timestamp::now();
        match notice {
            FileNotice::Changed(files) => {
                for (path, presence) in files {
                    let existed = match presence {
                        Presence::Present => !self.covered.insert(path.clone()),
                        Presence::Absent => self.covered.remove(&path),
                    };
                    self.queue.add_write(path, existed, now);
                }
            }
            FileNotice::Listed { bases, files, cause } => {
                self.take_listing(&bases, files.into_iter().collect(), cause)
            }
        }
    }

    fn take_listing(&mut self, bases: &[RelPath], files: BTreeSet<RelPath>, cause: ListingCause) {
        let now = Timestamp::now();
        let mut unlisted = Vec::new();
        for base in bases {
            let covered = self.covered.get(base).into_iter().chain(self.covered.range(base.descendants()));
            let recorded = self
                .records_within(base)
                .filter(|record| record.current.is_some())
                .map(|record| &record.path);
            unlisted.extend(covered.chain(recorded).filter(|path| !files.contains(*path)).cloned());
        }
        for path in unlisted {
            self.covered.remove(&path);
            self.queue.add(path, true, Reason::Unlisted);
        }
        for path in files {
            let is_new = self.covered.insert(path.clone());
            match cause {
                ListingCause::Start => {
                    self.queue.add(path, true, Reason::Start);
                }
                ListingCause::Rules if is_new => {
                    self.queue.add(path, true, Reason::NoLongerIgnored);
                }
                ListingCause::Folders if is_new => self.queue.add_write(path, false, now),
                _ => {}
            }
        }
        self.is_listed = true;
    }

    /// Notes which files have a new base, since those have to be looked at again.
    fn follow_heads(&mut self) {
        for Rebased { path, old_base } in self.checkouts.follow_heads() {
            let touch = self.queue.get(&path);
            let existed = touch.map_or(self.covered.contains(&path), |touch| touch.existed);
            let is_unseen = touch.is_some_and(|touch| touch.reason == Reason::Start);
            match self.records.get(&path) {
                Some(record) if record.holds_work() => {
                    for running in &mut self.calls {
                        running
                            .rebased
                            .push(RebasedWork { record: record.clone(), old_base: old_base.clone() });
                    }
                }
                None if !is_unseen => {
                    let current = old_base.clone().filter(|_| existed);
                    self.records.insert(path.clone(), FileRecord::new(path.clone(), old_base, current));
                }
                _ => {}
            }
            self.queue.add(path, existed, Reason::Change);
        }
        for top in std::mem::take(&mut self.checkouts.discovered) {
            for path in Vec::from_iter(self.records_within(&top).map(|record| record.path.clone())) {
                self.queue.add(path, true, Reason::Change);
            }
        }
    }

    /// Gives their turn to the files that have been quiet for so long: those at or below `named`, then
    /// the committed ones, and then the new ones, smallest first.
    pub fn schedule(&mut self, quiet: Duration, named: &[RelPath]) {
        if !self.is_listed {
            return;
        }
        self.follow_heads();
        if !self.queue.is_empty() {
            self.checkouts.follow_indexes();
        }
        self.queue.schedule(quiet, |path, touch| {
            let is_named = named.iter().any(|base| below(path, base).is_some());
            let is_committed = self.checkouts.is_committed(path);
            if !is_committed && touch.size.is_none() {
                touch.size =
                    Some(self.store.history.absolute(path).symlink_metadata().map_or(0, |file| file.len()));
            }
            (!is_named, !is_committed, touch.written.is_none(), touch.size)
        });
    }

    /// Looks at the files whose turn has come, until the deadline.
    pub fn keep_until(&mut self, deadline: Instant) {
        while Instant::now() < deadline
            && let Some((path, touch)) = self.queue.pop_due()
        {
            self.look_at(&path, touch);
        }
        if self.is_listed && !self.has_scanned && !self.queue.has_due() {
            self.has_scanned = true;
            self.unsaved.scan = true;
        }
    }

    /// Keeps what is there at a hook, as far as there is time.
    pub fn keep_for_hook(&mut self, named: &[RelPath], deadline: Instant) {
        self.schedule(Duration::ZERO, named);
        // However late the hook is, the files that it names are kept.
        for path in named {
            self.look_if_touched(path);
        }
        self.keep_until(deadline);
        self.queue.pass_over(|path| !self.checkouts.is_committed(path));
        self.mark_steps_at_hook();
    }

    pub fn mark_steps_at_hook(&mut self) {
        for path in &self.undecided {
            if let Some(step) = self.records.get_mut(path).and_then(|record| record.steps.last_mut()) {
                step.is_at_hook = true;
            }
        }
    }

    pub fn look_if_touched(&mut self, path: &RelPath) {
        if let Some(touch) = self.queue.take(path) {
            self.look_at(path, touch);
        }
    }

    /// Tries again to keep what could not be written.
    pub fn retry_unwritten(&mut self) {
        for record in self.records.values() {
            if record.current.as_ref().and_then(Version::why_not_kept) == Some(NotKept::Unwritable) {
                self.queue.add(record.path.clone(), true, Reason::Change);
            }
        }
    }

    fn look_at(&mut self, path: &RelPath, touch: Touch) {
        let absolute = self.store.history.absolute(path);
        let is_file = |stat: &Stat| matches!(file_type(stat), FileType::RegularFile | FileType::Symlink);
        let stat = rustix::fs::lstat(&absolute).ok().filter(is_file);
        let is_covered = self.covered.contains(path);
        if !is_covered && stat.is_some() && (touch.reason == Reason::Unlisted || touch.written.is_none()) {
            return self.stop_keeping(path);
        }
        let stat = stat.filter(|_| is_covered);
        let stamp = stat.as_ref().map(|stat| FileStamp::of(stat).digest());
        self.checkouts.discover_above(path);
        let head = self
            .checkouts
            .around(path)
            .map(|found| (found.top.clone(), found.checkout.committed(found.path)));
        let committed = head.as_ref().and_then(|(top, blob)| Some((version_of(top, (*blob)?), (*blob)?)));
        let known = self.records.get(path);
        let base = match &head {
            Some(_) => committed.as_ref().map(|(version, _)| version.clone()),
            None => known.and_then(|record| record.base.clone()),
        };
        let is_unchanged =
            touch.written.is_none() && known.is_some_and(|record| stamp.is_some() && record.stamp == stamp);
        let is_settled = |record: &FileRecord| {
            record.base == base
                && record.current.as_ref().and_then(Version::why_not_kept) != Some(NotKept::Unwritable)
        };
        if is_unchanged && known.is_some_and(is_settled) {
            return;
        }
        let is_first_sight = known.is_none() && touch.reason == Reason::Start && !self.has_scanned;
        let is_baseline = is_first_sight && head.is_none() && touch.written.is_none();
        let room = if is_baseline { MAX_FIRST_SEEN_BYTES } else { MAX_CURRENT_BYTES };
        let room = (room + bytes_of(known.and_then(|record| record.current.as_ref())))
            .saturating_sub(self.current_bytes);
        let is_recorded = known.is_some();
        // A move of HEAD can be noticed before the writes that came with it are heard of.
        let is_written = match (known.and_then(|record| record.stamp), &stat) {
            (Some(known), _) => Some(known) != stamp,
            (None, Some(stat)) => {
                Timestamp::now().since(Timestamp(FileStamp::of(stat).changed())) < LONGEST_UNHEARD
            }
            (None, None) => true,
        };
        let now = stat.and_then(|stat| self.read_version(path, &absolute, &stat, committed.as_ref(), room));
        let before = base.clone().filter(|_| touch.existed);
        if !is_recorded && touch.missed.is_none() && Version::is_same(now.as_ref(), before.as_ref()) {
            return;
        }
        let mut record =
            self.records.remove(path).unwrap_or_else(|| FileRecord::new(path.clone(), base.clone(), before));
        self.current_bytes = self.current_bytes - bytes_of(record.current.as_ref()) + bytes_of(now.as_ref());
        let is_news = match touch.reason {
            Reason::NoLongerIgnored => false,
            Reason::Start => !is_unchanged && (!is_first_sight || touch.written.is_some()),
            Reason::Unlisted => true,
            Reason::Change => touch.written.is_some() || is_written,
        };
        if is_news {
            self.add_steps(&mut record, &touch, &now, &base, stamp);
        }
        record.was_ignored |= touch.reason == Reason::NoLongerIgnored;
        record.base = if is_baseline { now.clone() } else { base };
        record.current = now;
        record.stamp = stamp;
        record.looked_at = Timestamp::now();
        if !record.steps.is_empty() {
            self.undecided.insert(path.clone());
        }
        self.records.insert(path.clone(), record);
        self.unsaved.files.insert(path.clone());
        self.forget_if_idle(path);
    }

    /// The file is ignored from now on.
    fn stop_keeping(&mut self, path: &RelPath) {
        if is_named_as_secret(path) || self.records.get(path).is_some_and(|record| record.was_ignored) {
            self.purged.insert(path.clone());
        }
        self.forget(path);
    }

    fn add_steps(
        &self,
        record: &mut FileRecord,
        touch: &Touch,
        now: &Option<Version>,
        base: &Option<Version>,
        stamp: Option<u64>,
    ) {
        let heard = Timestamp::now();
        // What happened while no server ran may have happened at any time.
        let first = if self.has_scanned && touch.reason == Reason::Change {
            heard
        } else {
            Timestamp(SystemTime::UNIX_EPOCH)
        };
        let was_clean = record.is_clean();
        let is_clean = Version::is_same(now.as_ref(), base.as_ref());
        let mut step = Step {
            before: record.current.clone(),
            after: now.clone(),
            base: if was_clean && !is_clean { base.clone() } else { record.base.clone() },
            was_clean,
            is_clean,
            written: touch.written.unwrap_or(WriteSpan { first, last: heard }),
            stamp,
            is_at_hook: false,
            witnesses: Vec::new(),
        };
        if let Some(written) = touch.missed.filter(|_| is_clean || now.is_none()) {
            let source = Source::Nowhere { why: NotKept::Missed, size: 0, stamp: 0 };
            let missed = Some(Version { mode: FileType::RegularFile.as_raw_mode() as _, source });
            record.steps.push(Step {
                after: missed.clone(),
                is_clean: false,
                written,
                stamp: None,
                is_at_hook: true,
                ..step.clone()
            });
            step.before = missed;
            step.was_clean = false;
        }
        if step.changes_nothing() || self.have_same_bytes(step.before.as_ref(), step.after.as_ref()) {
            return;
        }
        let is_crowded = record.steps.len() >= MAX_STEPS;
        match record.steps.last_mut() {
            Some(last) if is_crowded && !last.is_at_hook => last.extend(step),
            _ => record.steps.push(step),
        }
    }

    /// Whether one is in the history, and the other is the same in git.
    fn have_same_bytes(&self, one: Option<&Version>, other: Option<&Version>) -> bool {
        [(one, other), (other, one)].into_iter().any(|pair| match pair {
            (
                Some(kept @ Version { source: Source::History { .. }, .. }),
                Some(Version { source: Source::Git { blob, .. }, .. }),
            ) => {
                let bytes = self.store.history.contents().read(kept, HISTORY_FILE_BYTES);
                bytes.is_ok_and(|bytes| blob.parse().is_ok_and(|id| is_blob(&id, &bytes)))
            }
            _ => false,
        })
    }

    /// The file as it is, kept unless it is as committed or takes more than `room`. `None` if it has gone meanwhile.
    fn read_version(
        &mut self,
        path: &RelPath,
        absolute: &Path,
        stat: &Stat,
        committed: Option<&(Version, Blob)>,
        room: u64,
    ) -> Option<Version> {
        let size = stat.st_size.unsigned_abs();
        let mode = stat.st_mode as _;
        let verdict = match (committed, self.checkouts.around(path)) {
            (Some((_, blob)), Some(found)) => found.checkout.vouches_for(found.path, *blob, stat),
            _ => IndexVerdict::Unknown,
        };
        let as_committed = committed.map(|(version, _)| version.clone());
        let stamp = digest([stat.st_ino as _, size, stat.st_mtime as u64, stat.st_mtime_nsec as _]);
        let not_kept = |why| Some(Version { mode, source: Source::Nowhere { why, size, stamp } });
        let has_room = on_disk(size) <= room;
        match verdict {
            IndexVerdict::Unchanged => return as_committed,
            IndexVerdict::Racy if size > HISTORY_FILE_BYTES => return as_committed,
            _ if size > HISTORY_FILE_BYTES => return not_kept(NotKept::TooLarge),
            _ if !has_room && committed.is_none() => return not_kept(NotKept::NoRoom),
            _ => {}
        }
        let bytes = match read_bytes(absolute, stat) {
            Ok(bytes) => bytes,
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return None,
            Err(_) => return not_kept(NotKept::Unreadable),
        };
        if let Some((version, blob)) =
            committed.filter(|(version, _)| version.is_link() == file_type(stat).is_symlink())
        {
            // A write that hides behind the index's times leaves the size as it is, and a filter does not.
            let is_converted = || {
                self.store
                    .history
                    .contents()
                    .read(version, size)
                    .map_or(true, |blob| blob.len() != bytes.len())
            };
            if is_blob(&blob.id, &bytes) || (verdict == IndexVerdict::Racy && is_converted()) {
                return as_committed;
            }
        }
        if !has_room {
            return not_kept(NotKept::NoRoom);
        }
        let kept = self.store.keep(&bytes);
        match self.note_outcome(kept) {
            Some(hash) => Some(Version { mode, source: Source::History { hash, size: bytes.len() as u64 } }),
            None => not_kept(NotKept::Unwritable),
        }
    }
}

/// A link's content is its target.
fn read_bytes(path: &Path, stat: &Stat) -> std::io::Result<Vec<u8>> {
    if file_type(stat).is_symlink() {
        return Ok(rustix::fs::readlink(path, Vec::new())?.into_bytes());
    }
    let (file, _) = open_file(CWD, path.as_os_str().as_encoded_bytes()).map_err(std::io::Error::other)?;
    let mut bytes = Vec::with_capacity(stat.st_size as usize);
    file.take(HISTORY_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
