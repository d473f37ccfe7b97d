//! How much a session's subscriptions may send it before its socket has taken any.
//!
//! A mailbox has no bound, so each message with updates carries its share of this window. The share
//! comes back when the updates have been written.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;

use crate::common::limits::MIB;

pub const SEND_WINDOW_BYTES: usize = MIB;
/// What a message costs beside its text, so that a flood of tiny ones is bounded too.
const MESSAGE_OVERHEAD_BYTES: usize = 256;

/// A share of the window, which is given back when it is dropped.
pub type Room = OwnedSemaphorePermit;

pub struct SendWindow {
    room: Arc<Semaphore>,
    /// The bytes that the subscriptions hold back for want of room.
    lag: AtomicUsize,
}

impl SendWindow {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { room: Arc::new(Semaphore::new(SEND_WINDOW_BYTES)), lag: AtomicUsize::new(0) })
    }

    /// The share that a message of this size takes. A very large one takes the whole window.
    pub fn share_of(bytes: usize) -> u32 {
        (bytes + MESSAGE_OVERHEAD_BYTES).min(SEND_WINDOW_BYTES) as u32
    }

    pub fn semaphore(&self) -> PollSemaphore {
        PollSemaphore::new(self.room.clone())
    }

    /// Waits for room for a message of this size. Those who wait are served in turn.
    pub fn room_for(&self, bytes: usize) -> impl Future<Output = Option<Room>> + use<> {
        let room = self.room.clone();
        async move { room.acquire_many_owned(Self::share_of(bytes)).await.ok() }
    }

    /// Notes that one subscription now holds back `now` bytes in place of `before`. Returns the total.
    pub fn update_lag(&self, before: usize, now: usize) -> usize {
        let difference = now.wrapping_sub(before);
        self.lag.fetch_add(difference, Ordering::Relaxed).wrapping_add(difference)
    }

    /// The bytes of updates that are on their way or held back.
    pub fn unsent_bytes(&self) -> usize {
        SEND_WINDOW_BYTES - self.room.available_permits() + self.lag.load(Ordering::Relaxed)
    }
}
