//! Holding back what is news at step after step, like a log. It does no I/O.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::news::{
    content::{Key, Observed},
    draft::Candidate,
    values::Value,
};

/// What has been news for this many steps running is muted.
const STEPS_TO_MUTE: u8 = 3;
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Prompt,
    Call,
    /// It follows a call at once, so a file is not quiet just because it has not changed since.
    Batch,
}

#[derive(Clone)]
struct Streak {
    steps: u8,
    /// As it was at the last step.
    last: Observed,
    told_at: Instant,
}

#[derive(Clone, Default)]
pub struct Muting(HashMap<Key, Streak>);

impl Muting {
    pub fn holds_back(&self, candidate: &Candidate, occasion: Occasion, now: Instant) -> bool {
        let Some(streak) = self.0.get(&candidate.key) else { return false };
        let only_grows = match (&candidate.known_text, &candidate.present_text) {
            (Some(known), Some(present)) => present.starts_with(&**known),
            _ => candidate.now.size > streak.last.size,
        };
        let is_result = matches!(candidate.value, Some(Value::Result { .. }));
        let may_be_muted = !is_result
            && candidate.key != Key::Head
            && (!candidate.is_seen || candidate.is_ignored || only_grows);
        let is_busy = match occasion {
            Occasion::Prompt => false,
            Occasion::Call => candidate.now.content != streak.last.content,
            Occasion::Batch => true,
        };
        streak.steps >= STEPS_TO_MUTE && may_be_muted && is_busy && now - streak.told_at < LONGEST_SILENCE
    }

    pub fn note_step(
        &mut self,
        told: Vec<(Key, Observed)>,
        held_back: Vec<(Key, Observed)>,
        occasion: Occasion,
        now: Instant,
    ) {
        let mut before = std::mem::take(&mut self.0);
        for (key, last) in told {
            let steps = match before.remove(&key) {
                // It has gone quiet, so its next change is news at once.
                Some(streak) if streak.last.content == last.content => continue,
                Some(streak) => streak.steps.saturating_add(1),
                None => 1,
            };
            self.0.insert(key, Streak { steps, last, told_at: now });
        }
        if occasion == Occasion::Batch {
            return self.0.extend(before);
        }
        for (key, last) in held_back {
            if let Some(streak) = before.remove(&key) {
                self.0.insert(key, Streak { last, ..streak });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::news::content::Content;

    /// Whether a value is told at each step, which comes so many seconds after the start.
    fn told_at(steps: &[(u64, u8)]) -> Vec<bool> {
        let start = Instant::now();
        let mut muting = Muting::default();
        let mut all = Vec::new();
        for &(seconds, value) in steps {
            let now = start + Duration::from_secs(seconds);
            let candidate = Candidate::new(
                Key::Resource("r".into()),
                Content::Unknown,
                Content::of_bytes(&[value]).into(),
            );
            let is_held = muting.holds_back(&candidate, Occasion::Call, now);
            let news = vec![(candidate.key, candidate.now)];
            let (told, held_back) = if is_held { (Vec::new(), news) } else { (news, Vec::new()) };
            muting.note_step(told, held_back, Occasion::Call, now);
            all.push(!is_held);
        }
        all
    }

    #[test]
    fn what_is_muted_is_told_once_it_stands_still_and_every_half_minute() {
        assert_eq!(
            told_at(&[(0, 1), (1, 2), (2, 3), (3, 4), (4, 4), (5, 5)]),
            [true, true, true, false, true, true]
        );
        assert_eq!(
            told_at(&[(0, 1), (1, 2), (2, 3), (31, 4), (32, 5), (33, 6)]),
            [true, true, true, false, true, false]
        );
    }
}
