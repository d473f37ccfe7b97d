//! How long `--watch` lets a stale run go on. It does no I/O.

use std::time::Duration;

const LEAST: Duration = Duration::from_secs(10);
/// After so many stopped runs in a row the time doubles with each, so that a slow command which
/// writes files that count still gets to its end.
const STOPS_UNTIL_DOUBLING: u32 = 3;

#[derive(Default)]
pub struct Patience {
    last_finished: Duration,
    stops: u32,
}

impl Patience {
    pub fn limit(&self) -> Duration {
        let doublings = (self.stops + 1).saturating_sub(STOPS_UNTIL_DOUBLING);
        (self.last_finished * 3).max(LEAST).saturating_mul(2u32.saturating_pow(doublings))
    }

    pub fn note_finished(&mut self, took: Duration) {
        *self = Self { last_finished: took, stops: 0 };
    }

    pub fn note_stopped(&mut self) {
        self.stops += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_three_times_the_last_finished_run_and_at_least_ten_seconds() {
        let mut patience = Patience::default();
        let mut limits = Vec::new();
        for finished in [Some(1), Some(20), None, None, None, None, Some(4)] {
            limits.push(patience.limit().as_secs());
            match finished {
                Some(seconds) => patience.note_finished(Duration::from_secs(seconds)),
                None => patience.note_stopped(),
            }
        }
        limits.push(patience.limit().as_secs());
        assert_eq!(limits, [10, 10, 60, 60, 60, 120, 240, 12]);
    }
}
