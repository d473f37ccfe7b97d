//! One subscriber's unsent changes: a mailbox that folds instead of growing.
//!
//! A seat belongs to no arbiter, so it can wait out a dropped connection and be taken up by the next.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use actix::{Message, Recipient};
use parking_lot::Mutex;

use super::{Change, Fold, view::View};

const QUIET: Duration = Duration::from_millis(10);

/// Tells whoever attends a seat to look at it.
#[derive(Message)]
#[rtype("()")]
pub struct Nudge;

#[derive(Default)]
pub struct Seat(Mutex<State>);

#[derive(Default)]
struct State {
    /// A closed batch, in order, of which the front is being sent.
    sending: VecDeque<Change>,
    folding: Fold,
    /// When the first and the last change in `folding` came.
    span: Option<(Instant, Instant)>,
    failed: bool,
    attendant: Option<Recipient<Nudge>>,
}

impl Seat {
    pub fn attend(&self, attendant: Recipient<Nudge>) {
        attendant.do_send(Nudge);
        self.0.lock().attendant = Some(attendant);
    }

    pub(super) fn push(&self, changes: &View, now: Instant) {
        let mut state = self.0.lock();
        changes.iter().for_each(|change| state.folding.push(change.clone()));
        let first = state.span.map(|(first, _)| first);
        state.span = (!state.folding.is_empty()).then_some((first.unwrap_or(now), now));
        // A later change only puts the deadline off, which the attendant sees when it wakes.
        if first.is_none() {
            state.nudge();
        }
    }

    /// The watcher is gone, and no more changes will come.
    pub(super) fn fail(&self) {
        let mut state = self.0.lock();
        state.failed = true;
        state.nudge();
    }

    pub fn has_failed(&self) -> bool {
        self.0.lock().failed
    }

    /// When the next batch closes, if there is one.
    pub fn due(&self, max_latency: Duration) -> Option<Instant> {
        let state = self.0.lock();
        if !state.sending.is_empty() {
            return Some(Instant::now());
        }
        let (first, last) = state.span?;
        let quiet = last + QUIET;
        Some(first.checked_add(max_latency).map_or(quiet, |latest| latest.min(quiet)))
    }

    /// Closes the batch, and lends it to `send`, which takes from the front as much as it wants.
    pub fn take<T>(&self, send: impl FnOnce(&mut VecDeque<Change>) -> T) -> Option<T> {
        let mut state = self.0.lock();
        if state.sending.is_empty() {
            state.span.take()?;
            state.sending = std::mem::take(&mut state.folding).into_ordered().into();
        }
        let sent = send(&mut state.sending);
        if state.sending.is_empty() {
            state.sending = VecDeque::new();
        }
        Some(sent)
    }
}

impl State {
    fn nudge(&self) {
        if let Some(attendant) = &self.attendant {
            attendant.do_send(Nudge);
        }
    }
}
