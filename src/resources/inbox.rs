//! Where published values pile up until an actor takes them all at once.

use std::{
    sync::{Arc, OnceLock},
    task::Waker,
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    delivery::Audience,
    json::Json,
    limits::{KIB, LAG_BYTES},
};

/// A publisher that can wait does so while this much is piled up.
const COMFORTABLE_BYTES: usize = 512 * KIB;

/// What holding a value costs, so that a flood of tiny ones is bounded too.
pub fn weight(value: &Json) -> usize {
    value.len() + size_of::<Json>()
}

/// Consecutive values, shared by every subscription that has yet to send them.
pub struct Batch {
    /// The number of the first value. A gap before it is values that were skipped.
    pub first: u64,
    pub values: Vec<Json>,
    pub weight: usize,
}

#[derive(Default)]
pub struct Inbox {
    state: Mutex<State>,
    taken: Notify,
    /// The resource's name, and who is told when it is published to.
    observers: OnceLock<(Arc<str>, Audience<Arc<str>>)>,
}

#[derive(Default)]
struct State {
    values: Vec<Json>,
    weight: usize,
    latest: Option<Json>,
    next: u64,
    closed: bool,
    touched_at: Option<Instant>,
    taker: Option<Waker>,
}

impl Inbox {
    /// With a value that is there to be read, and is sent to nobody.
    pub fn holding(latest: Json) -> Self {
        Self { state: State { latest: Some(latest), ..State::default() }.into(), ..Self::default() }
    }

    pub fn latest(&self) -> Option<Json> {
        self.state.lock().latest.clone()
    }

    /// Never waits. When the pile itself is over the limit, every subscriber is that far behind,
    /// and the pile is skipped.
    pub fn push(&self, values: impl IntoIterator<Item = Json>) {
        let mut state = self.state.lock();
        if state.closed {
            return;
        }
        if state.weight > LAG_BYTES {
            state.values.clear();
            state.weight = 0;
        }
        for value in values {
            state.weight += weight(&value);
            state.next += 1;
            state.values.push(value);
        }
        if let Some(newest) = state.values.last() {
            state.latest = Some(newest.clone());
        }
        state.touched_at = Some(Instant::now());
        let taker = state.taker.take();
        drop(state);
        taker.into_iter().for_each(Waker::wake);
        self.tell_observers();
    }

    /// The value has changed, but only a read can tell to what.
    pub fn touch(&self) {
        self.state.lock().latest = None;
        self.tell_observers();
    }

    /// A value that went to one subscriber alone.
    pub fn note(&self, value: Json) {
        self.state.lock().latest = Some(value);
        self.tell_observers();
    }

    /// Its supplier pushes no more, so the last value may go stale.
    pub fn forget_latest(&self) {
        self.state.lock().latest = None;
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    /// The number that the next value will have, and the one before it.
    pub fn position(&self) -> (u64, Option<Json>) {
        let state = self.state.lock();
        (state.next, state.latest.clone())
    }

    fn tell_observers(&self) {
        if let Some((name, observers)) = self.observers.get() {
            observers.tell(|| name.clone());
        }
    }

    /// Whether there are values to take. The task is woken by the next push.
    pub fn has_values(&self, taker: &Waker) -> bool {
        let mut state = self.state.lock();
        state.taker = Some(taker.clone());
        !state.values.is_empty()
    }

    pub fn take(&self) -> Option<Arc<Batch>> {
        let mut state = self.state.lock();
        let mut values = std::mem::take(&mut state.values);
        let (first, weight) = (state.next - values.len() as u64, std::mem::take(&mut state.weight));
        drop(state);
        self.taken.notify_waiters();
        values.shrink_to_fit();
        (!values.is_empty()).then(|| Arc::new(Batch { first, values, weight }))
    }

    /// The number that the next value will have.
    pub fn next(&self) -> u64 {
        self.state.lock().next
    }

    /// Takes the last values. Later ones are dropped.
    pub fn close(&self) -> Option<Arc<Batch>> {
        self.state.lock().closed = true;
        self.take()
    }

    /// Waits for the server to catch up. That never depends on how fast a session reads.
    pub async fn comfortable(&self) {
        loop {
            let taken = self.taken.notified();
            if self.state.lock().weight <= COMFORTABLE_BYTES {
                return;
            }
            taken.await;
        }
    }

    pub fn register(&self, name: Arc<str>, observers: Audience<Arc<str>>) {
        self.state.lock().touched_at = Some(Instant::now());
        let _ = self.observers.set((name, observers));
    }

    /// Whether the resource was registered or published to at or after `moment`.
    #[cfg(feature = "mcp")]
    pub fn touched_since(&self, moment: Instant) -> bool {
        self.state.lock().touched_at >= Some(moment)
    }
}

impl std::fmt::Debug for Inbox {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("..")
    }
}
