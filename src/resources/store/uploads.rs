//! The memory that values take on their way to the store, counted as their bytes arrive.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::common::limits::{KIB, UPLOAD_BYTES};

/// So that small values never wait behind large ones.
const FREE_BYTES: usize = 64 * KIB;

#[derive(Clone)]
pub struct Uploads {
    budget: Arc<Semaphore>,
    /// One upload at a time may go beyond the budget. Otherwise many could each hold a part of it,
    /// and none finish.
    overdraft: Arc<Mutex<()>>,
}

/// One body's share of the budget, given back when it is dropped.
pub struct Upload {
    uploads: Uploads,
    taken: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedMutexGuard<()>>,
}

impl Default for Uploads {
    fn default() -> Self {
        Self { budget: Arc::new(Semaphore::new(UPLOAD_BYTES)), overdraft: Arc::default() }
    }
}

impl Uploads {
    pub fn begin(&self) -> Upload {
        Upload { uploads: self.clone(), taken: None, overdraft: None }
    }
}

impl Upload {
    /// Waits until the upload may hold this much in all.
    pub async fn grow_to(&mut self, bytes: usize) {
        let held = FREE_BYTES + self.taken.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes <= held || self.overdraft.is_some() {
            return;
        }
        let more = u32::try_from(bytes - held).unwrap_or(u32::MAX);
        tokio::select! {
            biased;
            Ok(more) = self.uploads.budget.clone().acquire_many_owned(more) => match &mut self.taken {
                Some(taken) => taken.merge(more),
                None => self.taken = Some(more),
            },
            overdraft = self.uploads.overdraft.clone().lock_owned() => self.overdraft = Some(overdraft),
        }
    }

    /// Hands over all that is held, and starts again from nothing.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, self.uploads.begin())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn beyond_the_budget_one_upload_goes_on_and_small_ones_never_wait() {
        let uploads = Uploads::default();
        let [mut first, mut second, mut third] = std::array::from_fn(|_| uploads.begin());
        assert!(first.grow_to(UPLOAD_BYTES).now_or_never().is_some());
        assert!(second.grow_to(UPLOAD_BYTES).now_or_never().is_some());
        assert!(third.grow_to(UPLOAD_BYTES).now_or_never().is_none());
        assert!(third.grow_to(FREE_BYTES).now_or_never().is_some());
        drop(first);
        assert!(third.grow_to(UPLOAD_BYTES).now_or_never().is_some());
    }
}
