//! Whom a watch's work and memory are charged to.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use crate::limits::{MIB, SESSION_UNSENT_CHANGE_BYTES};

/// With this much in batches that are under way, no other seat of the account opens a large one.
const SENDING_BYTES: usize = 8 * MIB;

pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// One session, or one part of the server. A tree gives each account an equal share of its time.
#[derive(Clone)]
pub struct Account {
    pub(super) id: u64,
    totals: Arc<Mutex<Totals>>,
}

#[derive(Default)]
struct Totals {
    all: Held,
    /// The most that one seat has held, since all were last empty.
    fullest: usize,
}

/// Bytes of unsent changes.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    pub bytes: usize,
    /// Those of them that are in a batch under way.
    pub sending: usize,
}

impl Default for Account {
    fn default() -> Self {
        Self { id: next_id(), totals: Arc::default() }
    }
}

impl Account {
    /// Notes what one seat holds now. False if the account is over its limit. The fullest seat is
    /// free: the tree's own size bounds it, and one watch must survive any burst.
    pub(super) fn charge(&self, before: Held, now: Held) -> bool {
        let Totals { all, fullest } = &mut *self.totals.lock();
        *all = Held {
            bytes: all.bytes + now.bytes - before.bytes,
            sending: all.sending + now.sending - before.sending,
        };
        *fullest = now.bytes.max(*fullest).min(all.bytes);
        all.bytes - *fullest <= SESSION_UNSENT_CHANGE_BYTES
    }

    pub(super) fn is_sending_much(&self) -> bool {
        self.totals.lock().all.sending > SENDING_BYTES
    }
}
