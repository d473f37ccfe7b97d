//! One subscriber's unsent changes: a mailbox that folds instead of growing.
//!
//! A seat belongs to no arbiter, so it can wait out a dropped connection and be taken up by the next.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use actix::Message;
use parking_lot::Mutex;

use super::{Account, Change, Fold, account::Held, view::View};

const QUIET: Duration = Duration::from_millis(10);
const MOST_UNFOLDED: usize = 32;
/// With the room that a hash table keeps spare.
const BYTES_A_FOLDED_CHANGE: usize = 64;

/// Tells whoever attends a seat to look at it.
#[derive(Message)]
#[rtype("()")]
pub struct Nudge;

pub struct Seat {
    state: Mutex<State>,
    account: Account,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    WatcherGone,
    OverTheLimit,
}

#[derive(Default)]
struct State {
    /// A closed batch, in order, of which the front is being sent.
    sending: VecDeque<Change>,
    folding: Fold,
    /// Large reports that came after `folding`. Until they are due, all seats share them.
    unfolded: Vec<View>,
    unfolded_bytes: usize,
    /// When the first and the last change after `sending` came.
    span: Option<(Instant, Instant)>,
    charged: Held,
    failure: Option<Failure>,
    attendant: Option<Box<dyn Fn() + Send>>,
}

impl Seat {
    pub(super) fn new(account: &Account) -> Self {
        Self { state: Mutex::default(), account: account.clone() }
    }

    /// `nudge` is called now, and whenever there is something new to look at.
    pub fn attend(&self, nudge: impl Fn() + Send + 'static) {
        self.state.lock().attendant.insert(Box::new(nudge))();
    }

    pub(super) fn push(&self, view: &View, now: Instant) {
        let mut state = self.state.lock();
        if state.failure.is_some() {
            return;
        }
        let bytes_to_keep = view.bytes_to_keep();
        state.unfolded.push(view.clone());
        state.unfolded_bytes += bytes_to_keep.unwrap_or(0);
        let is_worth_sharing = bytes_to_keep.is_some() || (state.unfolded.len() > 1 && view.is_small());
        if !is_worth_sharing || state.unfolded.len() > MOST_UNFOLDED {
            state.fold();
        }
        let first = state.span.map(|(first, _)| first);
        let has_changes = !state.folding.is_empty() || !state.unfolded.is_empty();
        state.span = has_changes.then_some((first.unwrap_or(now), now));
        if !state.charge(&self.account) {
            state.fail(Failure::OverTheLimit, &self.account);
        } else if first.is_none() {
            // A later change only puts the deadline off, which the attendant sees when it wakes.
            state.nudge();
        }
    }

    /// No more changes will come.
    pub(super) fn fail(&self) {
        self.state.lock().fail(Failure::WatcherGone, &self.account);
    }

    pub fn failure(&self) -> Option<Failure> {
        self.state.lock().failure
    }

    pub fn has_failed(&self) -> bool {
        self.failure().is_some()
    }

    /// When the next batch closes, if there is one.
    pub fn due(&self, max_latency: Duration) -> Option<Instant> {
        let state = self.state.lock();
        if !state.sending.is_empty() {
            return Some(Instant::now());
        }
        let (first, last) = state.span?;
        if state.unfolded_bytes > 0 && self.account.is_sending_much() {
            return Some(Instant::now() + 5 * QUIET);
        }
        let quiet = last + QUIET;
        Some(first.checked_add(max_latency).map_or(quiet, |latest| latest.min(quiet)))
    }

    /// Closes the batch, and lends it to `send`, which takes from the front as much as it wants.
    /// `None` if there is nothing to send.
    pub fn take<T>(&self, send: impl FnOnce(&mut VecDeque<Change>) -> T) -> Option<T> {
        let mut state = self.state.lock();
        if state.sending.is_empty() {
            state.span.take()?;
            state.fold();
            state.sending = std::mem::take(&mut state.folding).into_ordered().into();
        }
        let sent = (!state.sending.is_empty()).then(|| send(&mut state.sending));
        if state.sending.is_empty() {
            state.sending = VecDeque::new();
        }
        state.charge(&self.account);
        sent
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.account.charge(self.state.get_mut().charged, Held::default());
    }
}

impl State {
    fn fold(&mut self) {
        for view in std::mem::take(&mut self.unfolded) {
            view.iter().for_each(|change| self.folding.push(change.clone()));
        }
        self.unfolded_bytes = 0;
    }

    fn charge(&mut self, account: &Account) -> bool {
        let sending = self.sending.capacity() * size_of::<Change>();
        let now = Held {
            bytes: sending + self.folding.len() * BYTES_A_FOLDED_CHANGE + self.unfolded_bytes,
            sending,
        };
        account.charge(std::mem::replace(&mut self.charged, now), now)
    }

    fn fail(&mut self, failure: Failure, account: &Account) {
        let (failure, attendant) = (self.failure.or(Some(failure)), self.attendant.take());
        *self = Self { charged: self.charged, failure, attendant, ..Self::default() };
        self.charge(account);
        self.nudge();
    }

    fn nudge(&self) {
        self.attendant.iter().for_each(|nudge| nudge());
    }
}
