//! One subscription's unsent changes, which fold instead of growing. It does no I/O.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    change::{Change, Fold},
    quota::Held,
    view::View,
};

/// A batch closes when no change has come for this long.
pub const QUIET: Duration = Duration::from_millis(10);
const MAX_UNFOLDED: usize = 32;
/// It includes the room that a hash table keeps spare.
const BYTES_PER_FOLDED_CHANGE: usize = 64;

#[derive(Default)]
pub struct PendingChanges {
    /// What is left of a closed batch, in order.
    closed: VecDeque<Change>,
    folding: Fold,
    /// Large reports that came after `folding`. Until they are due, all subscriptions share them.
    unfolded: Vec<View>,
    unfolded_bytes: usize,
    /// When the first and the last change after `closed` came.
    span: Option<(Instant, Instant)>,
}

impl PendingChanges {
    pub fn push(&mut self, view: View, now: Instant) {
        let bytes_to_keep = view.bytes_to_keep();
        let is_worth_sharing = bytes_to_keep.is_some() || (!self.unfolded.is_empty() && view.is_small());
        self.unfolded.push(view);
        self.unfolded_bytes += bytes_to_keep.unwrap_or(0);
        if !is_worth_sharing || self.unfolded.len() > MAX_UNFOLDED {
            self.fold();
        }
        if self.folding.is_empty() && self.unfolded.is_empty() {
            self.span = None;
        } else {
            let first = self.span.map_or(now, |(first, _)| first);
            self.span = Some((first, now));
        }
    }

    fn fold(&mut self) {
        for view in std::mem::take(&mut self.unfolded) {
            for change in view.iter() {
                self.folding.push(change.clone());
            }
        }
        self.unfolded_bytes = 0;
    }

    /// When the next batch is to be sent, if there is one.
    pub fn due(&self, max_latency: Duration, now: Instant) -> Option<Instant> {
        if !self.closed.is_empty() {
            return Some(now);
        }
        let (first, last) = self.span?;
        let quiet = last + QUIET;
        Some(first.checked_add(max_latency).map_or(quiet, |latest| latest.min(quiet)))
    }

    /// When the latest of the changes came.
    pub fn last_heard(&self) -> Option<Instant> {
        self.span.map(|(_, last)| last)
    }

    /// Whether closing the next batch would copy a large report that is shared until then.
    pub fn is_costly_to_close(&self) -> bool {
        self.closed.is_empty() && self.unfolded_bytes > 0
    }

    /// What is left of the last batch or, if nothing is, all that has come since.
    pub fn take_batch(&mut self) -> VecDeque<Change> {
        if self.closed.is_empty() { self.take_all() } else { std::mem::take(&mut self.closed) }
    }

    pub fn take_all(&mut self) -> VecDeque<Change> {
        self.span = None;
        self.fold();
        let later = std::mem::take(&mut self.folding).into_ordered();
        if self.closed.is_empty() {
            return later.into();
        }
        let mut all = Fold::default();
        for change in std::mem::take(&mut self.closed).into_iter().chain(later) {
            all.push(change);
        }
        all.into_ordered().into()
    }

    /// Takes back the part of a batch that was not sent.
    pub fn put_back(&mut self, rest: VecDeque<Change>) {
        if !rest.is_empty() {
            self.closed = rest;
        }
    }

    /// The memory that it takes, with a batch of this capacity that is lent out.
    pub fn held(&self, lent: usize) -> Held {
        let sending = (self.closed.capacity() + lent) * size_of::<Change>();
        Held { bytes: sending + self.folding.len() * BYTES_PER_FOLDED_CHANGE + self.unfolded_bytes, sending }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::ChangeKind::{self, *};

    fn view(changes: &[(ChangeKind, &str)]) -> View {
        View::whole(changes.iter().map(|&(kind, path)| Change::file(path.into(), kind)).collect())
    }

    fn shown(changes: VecDeque<Change>) -> Vec<String> {
        changes.iter().map(|change| format!("{} {}", change.kind, change.path.escape_ascii())).collect()
    }

    #[test]
    fn a_batch_is_due_after_the_quiet_time_or_the_latency_whichever_comes_first() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let latency = Duration::from_millis(50);
        let mut pending = PendingChanges::default();
        assert_eq!(pending.due(latency, start), None);
        pending.push(view(&[(Added, "a")]), at(0));
        assert_eq!(pending.due(latency, start), Some(at(10)));
        pending.push(view(&[(Added, "b")]), at(45));
        assert_eq!(pending.due(latency, start), Some(at(50)));
        pending.push(view(&[(Deleted, "a"), (Deleted, "b")]), at(46));
        assert_eq!(pending.due(latency, start), None);
    }

    #[test]
    fn what_is_put_back_comes_first_or_folds_with_what_came_later() {
        let with_a_rest = || {
            let mut pending = PendingChanges::default();
            pending.push(view(&[(Added, "a"), (Added, "b"), (Added, "c")]), Instant::now());
            let mut batch = pending.take_batch();
            batch.pop_front();
            pending.push(view(&[(Deleted, "a"), (Deleted, "b")]), Instant::now());
            pending.put_back(batch);
            pending
        };
        let mut pending = with_a_rest();
        assert_eq!(shown(pending.take_batch()), ["added b", "added c"]);
        assert_eq!(shown(pending.take_batch()), ["deleted b", "deleted a"]);
        assert_eq!(shown(with_a_rest().take_all()), ["deleted a", "added c"]);
    }
}
