//! Delivering to a subscription that is up to date, without waking its actor.
//!
//! A lone value to a thousand subscribers spends more on cache misses in their mailboxes and tasks
//! than on anything but the writes. So an idle subscription leaves its shortcut here, for the relay
//! of its arbiter, and takes it back whenever it is woken.

use std::{cell::RefCell, rc::Rc};

use slab::Slab;

use super::inbox::Batch;
use crate::{delivery::Shortcut, limits::KIB};

/// A larger batch is worth a wake-up, and has to wait its turn.
const SMALL_BATCH_BYTES: usize = 4 * KIB;

#[derive(Clone)]
pub struct Shortcuts(Rc<RefCell<Slab<Option<Open>>>>);

struct Open {
    /// Keys are used again, and a resource may not have heard yet that the last holder has left.
    subscription: u64,
    /// The number of the value that comes next.
    expected: u64,
    shortcut: Shortcut,
}

/// One subscription's place, given up when dropped.
pub struct Place {
    shortcuts: Shortcuts,
    pub key: usize,
}

impl Shortcuts {
    pub fn of_this_arbiter() -> Self {
        thread_local!(static SHORTCUTS: Shortcuts = Shortcuts(Rc::default()));
        SHORTCUTS.with(Self::clone)
    }

    pub fn reserve(self) -> Place {
        let key = self.0.borrow_mut().insert(None);
        Place { shortcuts: self, key }
    }

    /// Brings these shortcuts into the cache. Here their misses overlap; between writes they could not.
    pub fn prefetch(&self, keys: impl Iterator<Item = usize>) {
        let places = self.0.borrow();
        keys.filter_map(|key| places.get(key)?.as_ref()).for_each(|open| open.shortcut.prefetch());
    }

    /// False if the batch has to go through the subscription's mailbox. So it does if an earlier one
    /// is still in there.
    pub fn deliver(
        &self,
        (subscription, key): (u64, usize),
        batch: &Batch,
        send: impl FnOnce(&Shortcut) -> bool,
    ) -> bool {
        let mut places = self.0.borrow_mut();
        let Some(Some(open)) = places.get_mut(key).filter(|_| batch.weight <= SMALL_BATCH_BYTES) else {
            return false;
        };
        let is_sent =
            (open.subscription, open.expected) == (subscription, batch.first) && send(&open.shortcut);
        if is_sent {
            open.expected += batch.values.len() as u64;
        }
        is_sent
    }
}

impl Place {
    pub fn open(&self, subscription: u64, expected: u64, shortcut: Shortcut) {
        self.shortcuts.0.borrow_mut()[self.key] = Some(Open { subscription, expected, shortcut });
    }

    /// If it was open, the number of the value that comes next.
    pub fn close(&self) -> Option<u64> {
        self.shortcuts.0.borrow_mut()[self.key].take().map(|open| open.expected)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.shortcuts.0.borrow_mut().remove(self.key);
    }
}
