//! Whom a watch's work and memory are charged to.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::common::{
    ids::QuotaId,
    limits::{MIB, SESSION_UNSENT_CHANGE_BYTES},
};

/// With this much in batches that are under way, no other subscription closes a large one.
const SENDING_BYTES: usize = 8 * MIB;

/// One session, or one part of the server. A tree gives each quota an equal share of its time.
#[derive(Clone)]
pub struct WatchQuota {
    pub(super) id: QuotaId,
    totals: Arc<Mutex<QuotaTotals>>,
}

#[derive(Default)]
struct QuotaTotals {
    all: Held,
    /// The most that one subscription has held, since all were last empty.
    fullest: usize,
}

/// Bytes of unsent changes.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    pub bytes: usize,
    /// Those of them that are in a batch under way.
    pub sending: usize,
}

impl Default for WatchQuota {
    fn default() -> Self {
        Self { id: QuotaId::next(), totals: Arc::default() }
    }
}

impl WatchQuota {
    /// Notes that one subscription now holds `now` in place of `before`.
    pub(super) fn charge(&self, before: Held, now: Held) {
        let QuotaTotals { all, fullest } = &mut *self.totals.lock();
        all.bytes = all.bytes + now.bytes - before.bytes;
        all.sending = all.sending + now.sending - before.sending;
        *fullest = now.bytes.max(*fullest).min(all.bytes);
    }

    /// The fullest subscription is free: the tree's own size bounds it, and one watch must survive any burst.
    pub(super) fn is_exceeded(&self) -> bool {
        let totals = self.totals.lock();
        totals.all.bytes - totals.fullest > SESSION_UNSENT_CHANGE_BYTES
    }

    pub(super) fn is_sending_much(&self) -> bool {
        self.totals.lock().all.sending > SENDING_BYTES
    }
}
