//! The values that a subscription has yet to send, as references to shared batches.

use std::{collections::VecDeque, sync::Arc};

use super::inbox::{Batch, weight};
use crate::json::Json;

#[derive(Default)]
pub struct Backlog {
    runs: VecDeque<Run>,
    weight: usize,
}

struct Run {
    batch: Arc<Batch>,
    next: usize,
    /// How many values were skipped just before `next`.
    skipped: u64,
}

impl Backlog {
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Adds the values numbered `expected` and up, and moves `expected` past them.
    /// Returns how many were missing before them.
    pub fn push(&mut self, batch: Arc<Batch>, expected: &mut u64) -> u64 {
        let end = batch.first + batch.values.len() as u64;
        if end <= *expected {
            return 0;
        }
        let (skipped, next) =
            (batch.first.saturating_sub(*expected), expected.saturating_sub(batch.first) as usize);
        *expected = end;
        self.weight += batch.weight - batch.values[..next].iter().map(weight).sum::<usize>();
        self.runs.push_back(Run { batch, next, skipped });
        skipped
    }

    /// Sends the oldest value, with the number skipped before it, and offers those that follow it
    /// directly. `send` returns how many of those it took.
    pub fn send_some(&mut self, send: impl FnOnce(&Json, u64, &[Json]) -> usize) {
        let Some(run) = self.runs.front_mut() else { return };
        let unsent = &run.batch.values[run.next..];
        let sent = 1 + send(&unsent[0], std::mem::take(&mut run.skipped), &unsent[1..]);
        self.weight -= unsent[..sent].iter().map(weight).sum::<usize>();
        run.next += sent;
        if run.next == run.batch.values.len() {
            self.runs.pop_front();
            if self.runs.is_empty() {
                self.runs = VecDeque::new();
            }
        }
    }

    /// Drops all but the newest value. Returns how many that was.
    pub fn skip_to_newest(&mut self) -> u64 {
        let Some(newest) = self.runs.back().and_then(|run| run.batch.values.last()).cloned() else {
            return 0;
        };
        let held: u64 = self.runs.iter().map(|run| (run.batch.values.len() - run.next) as u64).sum();
        let skipped = held - 1 + self.runs.iter().map(|run| run.skipped).sum::<u64>();
        self.weight = weight(&newest);
        // A batch of its own, so that the one value does not keep its whole batch alive.
        let batch = Arc::new(Batch { first: 0, values: vec![newest], weight: self.weight });
        self.runs = [Run { batch, next: 0, skipped }].into();
        held - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_is_sent_or_counted_as_skipped_where_it_belongs() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let joined_at = random.u64(..3);
            let (mut backlog, mut expected, mut published, mut seen) =
                (Backlog::default(), joined_at, 0, joined_at);
            let mut appetite = random.fork();
            let mut check = |first: &Json, skipped: u64, next: &[Json]| {
                let taken = appetite.usize(..=next.len());
                seen += skipped;
                for value in [first].into_iter().chain(&next[..taken]) {
                    assert_eq!(value.text(), seen.to_string(), "seed {seed}");
                    seen += 1;
                }
                taken
            };
            for _ in 0..30 {
                let first = published + random.u64(..2);
                published = first + random.u64(1..5);
                let values: Vec<_> = (first..published).map(|number| Json::of(&number).unwrap()).collect();
                let weight = values.iter().map(weight).sum();
                backlog.push(Arc::new(Batch { first, values, weight }), &mut expected);
                (0..random.u8(..4)).for_each(|_| backlog.send_some(&mut check));
                if random.u8(..5) == 0 {
                    backlog.skip_to_newest();
                }
            }
            while !backlog.is_empty() {
                backlog.send_some(&mut check);
            }
            assert_eq!((seen, backlog.weight()), (published, 0), "seed {seed}");
        }
    }
}
