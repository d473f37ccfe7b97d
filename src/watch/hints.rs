//! The kernel's events, folded into one hint a path until the tree gets to them.

use std::{collections::BTreeMap, task::Waker};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::index::Hint;
use crate::roots::RelPath;

/// Beyond this many paths the hints are given up for a rescan, as the kernel's own are.
const MOST_HINTS: usize = 100_000;

#[derive(Default)]
pub struct Hints {
    pending: Mutex<Pending>,
    tree: AtomicWaker,
}

#[derive(Default)]
pub struct Pending {
    pub paths: BTreeMap<RelPath, Hint>,
    /// Events were lost.
    pub overflowed: bool,
}

impl Hints {
    pub fn note(&self, path: RelPath, hint: Hint) {
        let mut pending = self.pending.lock();
        if pending.paths.len() >= MOST_HINTS {
            pending.overflowed = true;
        } else {
            pending.paths.entry(path).or_default().merge(hint);
        }
    }

    pub fn overflow(&self) {
        self.pending.lock().overflowed = true;
        self.wake_tree();
    }

    pub fn wake_tree(&self) {
        self.tree.wake();
    }

    pub fn wake_on_next(&self, tree: &Waker) {
        self.tree.register(tree);
    }

    pub fn take(&self) -> Pending {
        std::mem::take(&mut self.pending.lock())
    }
}
