//! Where published values pile up until an actor takes them all at once.

use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Revision, patch::Patches};
use crate::{
    common::{
        json::{Json, JsonSlice},
        limits::{KIB, LAG_BYTES},
        listeners::Listeners,
    },
    supervise::{Signal, Wake},
};

/// A publisher that can wait does so while this much is piled up.
const COMFORTABLE_BYTES: usize = 512 * KIB;

/// What holding a value costs, so that a flood of tiny ones is bounded too.
pub fn weight(value: &Json) -> usize {
    value.len() + size_of::<Json>()
}

/// Consecutive values, shared by every subscription that has yet to send them.
#[derive(Clone)]
pub struct Batch {
    /// The number of the first value. A gap before it is values that were skipped.
    pub first: u64,
    pub values: JsonSlice,
    pub patches: Arc<Patches>,
    pub weight: usize,
}

impl Batch {
    pub fn new(first: u64, values: Vec<Json>) -> Self {
        Self {
            first,
            weight: values.iter().map(weight).sum(),
            values: JsonSlice::new(values),
            patches: Arc::default(),
        }
    }
}

/// What a read gives.
#[derive(serde::Serialize)]
pub struct Reading {
    pub value: Json,
    /// Only a published value has one.
    pub revision: Option<Revision>,
}

#[derive(Default)]
pub struct Inbox {
    state: Mutex<InboxState>,
    pushed: Signal,
    taken: Notify,
    /// The resource's name, and who is told when it is published to.
    observers: OnceLock<(Arc<str>, Listeners<Arc<str>>)>,
}

#[derive(Default)]
struct InboxState {
    values: Vec<Json>,
    weight: usize,
    latest: Option<Json>,
    /// That of `latest`.
    revision: Option<Revision>,
    next: u64,
    /// Its supplier gives each subscriber the present value at once.
    has_initial_value: bool,
    closed: bool,
    touched_at: Option<Instant>,
}

impl Inbox {
    /// With a value that is there to be read, and is sent to nobody.
    pub fn holding(Reading { value, revision }: Reading) -> Self {
        let state = InboxState { latest: Some(value), revision, ..InboxState::default() };
        Self { state: state.into(), ..Self::default() }
    }

    pub fn latest(&self) -> Option<Json> {
        self.state.lock().latest.clone()
    }

    pub fn read(&self) -> Option<Reading> {
        let state = self.state.lock();
        Some(Reading { value: state.latest.clone()?, revision: state.revision })
    }

    /// Never waits. When the pile itself is over the limit, every subscriber is that far behind,
    /// and the pile is skipped.
    pub fn push(&self, values: impl IntoIterator<Item = Json>) {
        self.push_with_revision(values, None);
    }

    pub(super) fn push_with_revision(
        &self,
        values: impl IntoIterator<Item = Json>,
        revision: Option<Revision>,
    ) {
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
            state.revision = revision;
        }
        state.touched_at = Some(Instant::now());
        drop(state);
        self.pushed.raise();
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
        let mut state = self.state.lock();
        state.latest = None;
        state.has_initial_value = false;
    }

    /// The supplier hears only of the first subscriber, so later ones get the latest value in its place.
    pub fn note_initial_value(&self) {
        self.state.lock().has_initial_value = true;
    }

    pub fn has_initial_value(&self) -> bool {
        self.state.lock().has_initial_value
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

    /// Whether there are values to take. The actor is woken by the next push.
    pub fn has_values(&self, wake: &Wake<'_>) -> bool {
        wake.on(&self.pushed);
        !self.state.lock().values.is_empty()
    }

    pub fn take(&self) -> Option<Batch> {
        let mut state = self.state.lock();
        let values = std::mem::take(&mut state.values);
        let first = state.next - values.len() as u64;
        state.weight = 0;
        drop(state);
        self.taken.notify_waiters();
        (!values.is_empty()).then(|| Batch::new(first, values))
    }

    /// The number that the next value will have.
    pub fn next(&self) -> u64 {
        self.state.lock().next
    }

    /// Takes the last values. Later ones are dropped.
    pub fn close(&self) -> Option<Batch> {
        self.state.lock().closed = true;
        self.take()
    }

    /// Whether a publisher that can wait may go on.
    pub fn is_comfortable(&self) -> bool {
        self.state.lock().weight <= COMFORTABLE_BYTES
    }

    /// Waits for the server to catch up. That never depends on how fast a session reads.
    pub async fn comfortable(&self) {
        loop {
            let taken = self.taken.notified();
            if self.is_comfortable() {
                return;
            }
            taken.await;
        }
    }

    pub fn register(&self, name: Arc<str>, observers: Listeners<Arc<str>>) {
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
