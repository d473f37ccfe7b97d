//! The kernel's events, folded into one hint a path until the tree gets to them.

use std::{
    collections::BTreeMap,
    os::unix::ffi::OsStrExt,
    path::Path,
    task::Waker,
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use notify::{
    Event, EventKind,
    event::{AccessKind, ModifyKind, RenameMode},
};
use parking_lot::Mutex;

use super::index::Hint;
use crate::roots::{RelPath, path::below};

/// Beyond this many paths the hints are given up for a rescan, as the kernel's own are.
const MOST_HINTS: usize = 100_000;

/// After this many writes to one file within a millisecond, the events are left in the kernel
/// for a moment. It folds equal ones there at no cost.
const WRITES_UNTIL_PAUSE: u32 = 4;
const PAUSE: Duration = Duration::from_millis(5);

/// Writes to one file, with no other event between them.
#[derive(Default)]
pub struct Streak(Option<(std::path::PathBuf, Instant, u32)>);

impl Streak {
    /// Runs on notify's thread, after the event has been noted.
    pub fn extend(&mut self, written: Option<std::path::PathBuf>) {
        let earlier = self
            .0
            .take()
            .filter(|(path, since, _)| Some(path) == written.as_ref() && since.elapsed() < PAUSE / 5);
        match earlier {
            Some((_, _, WRITES_UNTIL_PAUSE)) => std::thread::sleep(PAUSE),
            Some((path, since, count)) => self.0 = Some((path, since, count + 1)),
            None => self.0 = written.map(|path| (path, Instant::now(), 1)),
        }
    }
}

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
    /// Runs on notify's thread. Returns the file, if the event was a write.
    pub fn note(&self, root: &Path, event: notify::Result<Event>) -> Option<std::path::PathBuf> {
        let Some(mut event) = event.ok().filter(|event| !event.need_rescan()) else {
            self.overflow();
            return None;
        };
        let mut pending = self.pending.lock();
        for path in event
            .paths
            .iter()
            .filter_map(|path| below(path.as_os_str().as_bytes(), root.as_os_str().as_bytes()))
        {
            if pending.paths.len() >= MOST_HINTS {
                pending.overflowed = true;
                break;
            }
            let hint = pending.paths.entry(path.into()).or_default();
            match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) => (hint.changed, hint.closed) = (true, false),
                EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(RenameMode::From)) => {
                    (hint.changed, hint.displaced) = (true, true);
                }
                EventKind::Modify(ModifyKind::Name(_)) => hint.displaced = true,
                EventKind::Access(AccessKind::Close(_)) => hint.closed = true,
                _ => {}
            }
        }
        drop(pending);
        self.tree.wake();
        event.paths.pop().filter(|_| matches!(event.kind, EventKind::Modify(ModifyKind::Data(_))))
    }

    pub fn overflow(&self) {
        self.pending.lock().overflowed = true;
        self.tree.wake();
    }

    pub fn wake_on_next(&self, tree: &Waker) {
        self.tree.register(tree);
    }

    pub fn take(&self) -> Pending {
        std::mem::take(&mut self.pending.lock())
    }
}
