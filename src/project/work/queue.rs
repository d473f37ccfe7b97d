//! The files that have to be looked at. It does no I/O.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::evidence::WriteSpan;
use crate::{common::report::Timestamp, roots::RelPath};

/// Why a file has to be looked at.
pub struct Touch {
    /// Whether the file was there before.
    pub existed: bool,
    /// `None` if no write was heard of.
    pub written: Option<WriteSpan>,
    pub reason: Reason,
    /// A hook had no time to look at it. If it is written again, that version is gone unseen.
    pub was_passed_over: bool,
    /// When the version that went unseen was written.
    pub missed: Option<WriteSpan>,
    pub size: Option<u64>,
    heard: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    /// A write, or a new base.
    Change,
    /// The server has started, and does not know what happened before.
    Start,
    /// It was ignored until now.
    NoLongerIgnored,
    /// It is no longer listed, so it is gone or ignored.
    Unlisted,
}

#[derive(Default)]
pub struct Queue {
    touches: HashMap<RelPath, Touch>,
    /// Those whose turn has come, the next one last.
    due: Vec<RelPath>,
}

impl Queue {
    pub fn get(&self, path: &RelPath) -> Option<&Touch> {
        self.touches.get(path)
    }

    pub fn is_empty(&self) -> bool {
        self.touches.is_empty()
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn add(&mut self, path: RelPath, existed: bool, reason: Reason) -> &mut Touch {
        let heard = Instant::now();
        let new =
            Touch { existed, written: None, reason, was_passed_over: false, missed: None, size: None, heard };
        let touch = self.touches.entry(path).or_insert(new);
        if reason == Reason::Unlisted {
            touch.reason = reason;
        }
        touch
    }

    pub fn add_write(&mut self, path: RelPath, existed: bool, now: Timestamp) {
        let touch = self.add(path, existed, Reason::Change);
        let only_now = WriteSpan { first: now, last: now };
        if std::mem::take(&mut touch.was_passed_over) {
            touch.missed = Some(touch.written.take().unwrap_or(only_now));
        }
        touch.written.get_or_insert(only_now).last = now;
        touch.heard = Instant::now();
        touch.size = None;
    }

    /// When the first file will have been quiet for so long.
    pub fn next_quiet(&self, quiet: Duration) -> Option<Instant> {
        self.touches.values().map(|touch| touch.quiet_at(quiet)).min()
    }

    /// Gives their turn to the files that have been quiet for so long, the lowest rank first.
    pub fn schedule<R: Ord>(&mut self, quiet: Duration, mut rank: impl FnMut(&RelPath, &mut Touch) -> R) {
        let now = Instant::now();
        let quiet_ones = self.touches.iter_mut().filter(|(_, touch)| touch.quiet_at(quiet) <= now);
        let mut ranked = Vec::from_iter(quiet_ones.map(|(path, touch)| (rank(path, touch), path.clone())));
        ranked.sort_unstable();
        self.due = ranked.into_iter().rev().map(|(_, path)| path).collect();
    }

    pub fn pop_due(&mut self) -> Option<(RelPath, Touch)> {
        while let Some(path) = self.due.pop() {
            if let Some(found) = self.touches.remove_entry(&path) {
                return Some(found);
            }
        }
        None
    }

    pub fn take(&mut self, path: &RelPath) -> Option<Touch> {
        self.touches.remove(path)
    }

    /// Marks those that are still due, where `may_hold_work` says that it matters.
    pub fn pass_over(&mut self, may_hold_work: impl Fn(&RelPath) -> bool) {
        for path in &self.due {
            if let Some(touch) = self.touches.get_mut(path) {
                touch.was_passed_over = touch.written.is_some() || may_hold_work(path);
            }
        }
    }
}

impl Touch {
    fn quiet_at(&self, quiet: Duration) -> Instant {
        if self.written.is_some() { self.heard + quiet } else { self.heard }
    }
}
