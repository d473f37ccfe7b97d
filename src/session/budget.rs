//! The total of large replies that wait for peers to take them.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use crate::common::limits::KIB;

/// Up to this much, a connection's replies are its own affair.
pub const SMALL_REPLY_BYTES: usize = 64 * KIB;
/// While the total is used up, a peer that holds a share of it and takes nothing has this long.
pub const STALL_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct ReplyBudget(Arc<BudgetTotals>);

struct BudgetTotals {
    limit: usize,
    used: AtomicUsize,
    waiting: AtomicUsize,
}

/// One connection's share, given back when it is dropped.
pub struct Charge {
    pub budget: ReplyBudget,
    bytes: Cell<usize>,
}

impl ReplyBudget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(BudgetTotals { limit, used: AtomicUsize::new(0), waiting: AtomicUsize::new(0) }))
    }

    pub fn charge(&self) -> Charge {
        Charge { budget: self.clone(), bytes: Cell::new(0) }
    }

    /// The bytes in use, and the limit.
    pub fn usage(&self) -> (usize, usize) {
        (self.0.used.load(Ordering::Relaxed), self.0.limit)
    }

    /// One reply always fits, however low the limit is.
    pub fn has_room(&self, bytes: usize) -> bool {
        let used = self.0.used.load(Ordering::Relaxed);
        bytes <= SMALL_REPLY_BYTES || used == 0 || used + bytes <= self.0.limit
    }

    pub async fn room(&self, bytes: usize) {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        while !self.has_room(bytes) {
            self.0.waiting.fetch_add(1, Ordering::Relaxed);
            let _waiting = Waiting(&self.0.waiting);
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    /// Whether a reply waits for room.
    pub fn is_wanted(&self) -> bool {
        self.0.waiting.load(Ordering::Relaxed) > 0
    }
}

impl Charge {
    pub fn set(&self, held_bytes: usize) {
        let bytes = if held_bytes > SMALL_REPLY_BYTES { held_bytes } else { 0 };
        let before = self.bytes.replace(bytes);
        if bytes != before {
            self.budget.0.used.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    pub fn is_held(&self) -> bool {
        self.bytes.get() > 0
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
