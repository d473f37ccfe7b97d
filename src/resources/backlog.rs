//! The values that a subscription has yet to send, as references to shared batches.

use std::{collections::VecDeque, sync::Arc};

use super::{
    inbox::{Batch, weight},
    patch::Patches,
};
use crate::common::{
    json::{Json, JsonSlice},
    limits::KIB,
};

/// One message takes values up to this weight, so that a session's subscriptions get turns.
const MESSAGE_BYTES: usize = 256 * KIB;

const REMOVAL_WEIGHT: usize = 256;

#[derive(Default)]
pub struct Backlog {
    unsent: VecDeque<Unsent>,
    weight: usize,
}

pub enum Unsent {
    Values(Run),
    /// The followed resource went, after the values before this.
    Removal,
}

/// Consecutive values.
pub struct Run {
    /// How many values were skipped just before these.
    pub skipped: u64,
    pub values: JsonSlice,
    pub patches: Option<Arc<Patches>>,
    weight: usize,
}

impl Run {
    /// How many values the next message takes, and their weight. It takes at least one.
    fn next_message(&self) -> (usize, usize) {
        if self.weight <= MESSAGE_BYTES {
            return (self.values.len(), self.weight);
        }
        let mut count = 0;
        let mut total = 0;
        for value in self.values.iter() {
            if count > 0 && total + weight(value) > MESSAGE_BYTES {
                break;
            }
            count += 1;
            total += weight(value);
        }
        (count, total)
    }
}

impl Backlog {
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Adds the values numbered `expected` and up, and moves `expected` past them.
    /// Returns how many were missing before them.
    pub fn push(&mut self, batch: Batch, expected: &mut u64) -> u64 {
        let Batch { first, mut values, patches, weight: batch_weight } = batch;
        let end = first + values.len() as u64;
        if end <= *expected {
            return 0;
        }
        let skipped = first.saturating_sub(*expected);
        let too_early = expected.saturating_sub(first) as usize;
        let run_weight = batch_weight - values[..too_early].iter().map(weight).sum::<usize>();
        values.advance(too_early);
        *expected = end;
        self.weight += run_weight;
        self.unsent.push_back(Unsent::Values(Run {
            skipped,
            values,
            patches: Some(patches),
            weight: run_weight,
        }));
        skipped
    }

    /// Adds a value that has no number, such as the one that a follower gets first.
    pub fn push_one(&mut self, value: Json) {
        let weight = weight(&value);
        self.weight += weight;
        self.unsent.push_back(Unsent::Values(Run {
            skipped: 0,
            values: JsonSlice::new([value]),
            patches: None,
            weight,
        }));
    }

    pub fn push_removal(&mut self) {
        self.weight += REMOVAL_WEIGHT;
        self.unsent.push_back(Unsent::Removal);
    }

    /// The weight of what [`pop`](Self::pop) would give.
    pub fn next_weight(&self) -> Option<usize> {
        match self.unsent.front()? {
            Unsent::Values(run) => Some(run.next_message().1),
            Unsent::Removal => Some(REMOVAL_WEIGHT),
        }
    }

    /// Takes the oldest values, as many as go into one message.
    pub fn pop(&mut self) -> Option<Unsent> {
        match self.unsent.front_mut()? {
            Unsent::Values(oldest) => {
                let (count, weight) = oldest.next_message();
                self.weight -= weight;
                if count < oldest.values.len() {
                    oldest.weight -= weight;
                    let skipped = std::mem::take(&mut oldest.skipped);
                    let values = oldest.values.split_to(count);
                    return Some(Unsent::Values(Run {
                        skipped,
                        values,
                        patches: oldest.patches.clone(),
                        weight,
                    }));
                }
            }
            Unsent::Removal => self.weight -= REMOVAL_WEIGHT,
        }
        let whole = self.unsent.pop_front();
        if self.unsent.is_empty() {
            // An idle subscription keeps no memory.
            self.unsent = VecDeque::new();
        }
        whole
    }

    /// Drops all but the newest value, and a removal that follows it. Returns how many values that was.
    pub fn skip_to_newest(&mut self) -> u64 {
        let is_removed = matches!(self.unsent.back(), Some(Unsent::Removal));
        let mut newest = None;
        let mut held = 0;
        let mut skipped_earlier = 0;
        for unsent in std::mem::take(self).unsent {
            if let Unsent::Values(run) = unsent {
                newest = run.values.last().cloned();
                held += run.values.len() as u64;
                skipped_earlier += run.skipped;
            }
        }
        if let Some(newest) = newest {
            self.weight = weight(&newest);
            // It gets a slice of its own, so that one value does not keep its whole batch alive.
            let values = JsonSlice::new([newest]);
            let run = Run { skipped: skipped_earlier + held - 1, values, patches: None, weight: self.weight };
            self.unsent.push_back(Unsent::Values(run));
        }
        if is_removed {
            self.push_removal();
        }
        held.saturating_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_value_is_sent_or_counted_as_skipped_where_it_belongs() {
        // Every third value is so large that a run does not fit one message.
        let padding = " ".repeat(MESSAGE_BYTES * 2 / 3);
        let all = Vec::from_iter(
            (0..160).map(|number| Json::of_message(&(number, if number % 3 == 0 { &*padding } else { "" }))),
        );
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut backlog = Backlog::default();
            let mut expected = random.u64(..3);
            let mut seen = expected;
            let mut published = 0;
            let mut check = |unsent: Unsent| {
                let Unsent::Values(run) = unsent else { panic!("nothing was removed") };
                seen += run.skipped;
                for value in run.values.iter() {
                    assert!(value.bytes().starts_with(format!("[{seen},").as_bytes()), "seed {seed}");
                    seen += 1;
                }
            };
            for _ in 0..30 {
                let first = published + random.u64(..2);
                published = first + random.u64(1..5);
                backlog
                    .push(Batch::new(first, all[first as usize..published as usize].to_vec()), &mut expected);
                for run in std::iter::from_fn(|| backlog.pop()).take(random.usize(..4)) {
                    check(run);
                }
                if random.u8(..5) == 0 {
                    backlog.skip_to_newest();
                }
            }
            while let Some(run) = backlog.pop() {
                check(run);
            }
            assert_eq!((seen, backlog.weight()), (published, 0), "seed {seed}");
        }
    }
}
