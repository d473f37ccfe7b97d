//! The kernel's events, folded into one hint a path until the tree gets to them.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::index::Hint;
use crate::{roots::RelPath, supervise::Signal};

/// Beyond this many paths the hints are given up for a rescan, as the kernel's own are.
const MAX_HINTS: usize = 100_000;

/// The inbox between notify's thread and the tree.
#[derive(Default)]
pub struct Hints {
    pending: Mutex<PendingHints>,
    pub arrived: Signal,
}

#[derive(Default)]
pub struct PendingHints {
    pub paths: BTreeMap<RelPath, Hint>,
    /// Events were lost.
    pub overflowed: bool,
}

impl Hints {
    pub fn note(&self, path: &[u8], hint: Hint) {
        let mut pending = self.pending.lock();
        if let Some(earlier) = pending.paths.get_mut(path) {
            earlier.merge(hint);
        } else if pending.paths.len() < MAX_HINTS {
            pending.paths.insert(path.into(), hint);
        } else {
            pending.overflowed = true;
        }
        drop(pending);
        self.arrived.raise();
    }

    pub fn overflow(&self) {
        self.pending.lock().overflowed = true;
        self.arrived.raise();
    }

    pub fn take(&self) -> PendingHints {
        std::mem::take(&mut self.pending.lock())
    }
}
