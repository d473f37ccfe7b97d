//! The files that have to be looked at, and in which order.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    time::Duration,
};

use crate::{
    common::report::Timestamp, news::notices::Presence, project::history::timeline::WriteSpan, roots::RelPath,
};

/// Why a file has to be looked at. With nothing set, its stamp and its copy are checked.
#[derive(Clone, Default)]
pub struct Reasons {
    /// When writes were heard of.
    pub written: Option<WriteSpan>,
    /// This server has not seen the file yet, so the file may have changed while none ran.
    pub is_first_look: bool,
    /// What the tree last said of the file. A file that it no longer lists is either gone or ignored.
    pub listed_as: Option<Presence>,
    /// When a listing last showed that the file may have changed.
    pub listed_at: Option<Timestamp>,
    /// A folder above the file has just come or gone, so the file itself may be much older.
    pub came_with_folder: bool,
    /// The file was ignored until now.
    pub was_ignored: bool,
    /// A hook had no time to look at the file. If it is written again, that version is gone unseen.
    pub was_passed_over: bool,
    pub missed: Option<Missed>,
}

/// A version that was there at a hook, and was replaced before it could be looked at.
#[derive(Clone, Copy)]
pub struct Missed {
    pub written: WriteSpan,
    /// The file had been there since the start, so if it is tracked, it was most likely as committed.
    pub was_only_listed: bool,
}

/// Files are looked at in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A call that is about to run names the file.
    Named,
    /// HEAD has moved, and the model is told nothing until the file has been compared with it.
    NewHead,
    TrackedAndWritten,
    Tracked,
    Untracked {
        is_unwritten: bool,
        size: u64,
    },
}

#[derive(Default)]
pub struct Queue {
    files: BTreeMap<RelPath, Reasons>,
    /// The files whose turn has not come, each with the time of its last write.
    waiting: BTreeMap<RelPath, Option<Timestamp>>,
    /// A file that has been looked at meanwhile may still be in here, and is then skipped.
    due: BinaryHeap<Reverse<(Priority, RelPath)>>,
}

impl Queue {
    pub fn contains(&self, path: &RelPath) -> bool {
        self.files.contains_key(path)
    }

    pub fn get(&self, path: &RelPath) -> Option<&Reasons> {
        self.files.get(path)
    }

    pub fn has_first_look(&self) -> bool {
        self.files.values().any(|reasons| reasons.is_first_look)
    }

    /// The file at `base`, or the files below it.
    pub fn within<'a>(&'a self, base: &RelPath) -> impl Iterator<Item = &'a RelPath> + use<'a> {
        base.within(&self.files).map(|(path, _)| path)
    }

    pub fn add(&mut self, path: RelPath) -> &mut Reasons {
        if !self.files.contains_key(&path) {
            self.waiting.insert(path.clone(), None);
        }
        self.files.entry(path).or_default()
    }

    pub fn add_write(&mut self, path: RelPath, heard: Timestamp) -> &mut Reasons {
        if !self.files.contains_key(&path) || self.waiting.contains_key(&path) {
            self.waiting.insert(path.clone(), Some(heard));
        }
        let reasons = self.files.entry(path).or_default();
        if std::mem::take(&mut reasons.was_passed_over) {
            let earlier = reasons.written.take();
            let written = earlier.unwrap_or(WriteSpan::at(heard));
            reasons.missed = Some(Missed { written, was_only_listed: earlier.is_none() });
        }
        reasons.written.get_or_insert(WriteSpan::at(heard)).last = heard;
        reasons
    }

    /// Takes the waiting files that have not been written for so long. The caller has to make them due.
    pub fn take_quiet(&mut self, quiet: Duration, now: Timestamp) -> Vec<(RelPath, bool)> {
        let is_quiet =
            |written: &Option<Timestamp>| written.is_none_or(|written| now.has_passed(written, quiet));
        let quiet_files = self.waiting.extract_if(.., |_, written| is_quiet(written));
        quiet_files.map(|(path, written)| (path, written.is_some())).collect()
    }

    /// How long it is until the first waiting file has been quiet for so long.
    pub fn time_until_quiet(&self, quiet: Duration, now: Timestamp) -> Option<Duration> {
        let oldest = self.waiting.values().min()?;
        Some(oldest.map_or(Duration::ZERO, |written| quiet.saturating_sub(now.since(written))))
    }

    pub fn make_due(&mut self, path: RelPath, priority: Priority) {
        self.waiting.remove(&path);
        self.files.entry(path.clone()).or_default();
        self.due.push(Reverse((priority, path)));
    }

    /// The priority of the next file, if one is due.
    pub fn next_priority(&self) -> Option<Priority> {
        self.due.peek().map(|Reverse((priority, _))| *priority)
    }

    pub fn pop_due(&mut self) -> Option<(RelPath, Reasons)> {
        while let Some(Reverse((_, path))) = self.due.pop() {
            if let Some(reasons) = self.take(&path) {
                return Some((path, reasons));
            }
        }
        // A first scan leaves room for every file of the project.
        self.due.shrink_to(0);
        None
    }

    pub fn take(&mut self, path: &RelPath) -> Option<Reasons> {
        self.waiting.remove(path);
        self.files.remove(path)
    }

    /// When the oldest write that has not been looked at was heard of.
    pub fn oldest_write(&self) -> Option<Timestamp> {
        self.files
            .values()
            .filter_map(|reasons| {
                Some(reasons.missed.map(|missed| missed.written).or(reasons.written)?.first)
            })
            .min()
    }

    /// Marks the files that a hook leaves unseen, and that may hold work.
    pub fn pass_over(&mut self) {
        for reasons in self.files.values_mut() {
            reasons.was_passed_over = reasons.written.is_some() || reasons.is_first_look;
        }
    }
}
