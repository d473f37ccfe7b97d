//! Telling a command's own output from its input, by when files change. It does no I/O.
//!
//! An untracked file that changes during two runs in a row, and not between them, is output.

use std::collections::{HashMap, HashSet};

use crate::news::{
    actor::baselines::Difference,
    content::{Content, Key},
};

#[derive(Default)]
pub struct Outputs {
    /// The untracked files that the last run may have written, as it left them.
    written: HashMap<Key, Content>,
    /// Those of them that are known to be output.
    known: HashSet<Key>,
}

impl Outputs {
    pub fn written(&self) -> HashMap<Key, Content> {
        self.written.clone()
    }

    /// `untouched` are the written files that are still as the last run left them.
    pub fn begin_run(&mut self, untouched: &HashSet<Key>) {
        self.written.retain(|key, _| untouched.contains(key));
        self.known.retain(|key| untouched.contains(key));
    }

    /// While a run goes on, whether a change of this file would make it output.
    pub fn expects(&self, key: &Key) -> bool {
        self.written.contains_key(key)
    }

    /// Takes what changed during a run, and returns the output among it.
    pub fn end_run(&mut self, differences: &[Difference]) -> Vec<(Key, Content)> {
        let mut output = Vec::new();
        let earlier = std::mem::take(&mut self.written);
        for Difference { key, now, is_tracked, .. } in differences {
            if *is_tracked {
                continue;
            }
            if earlier.contains_key(key) {
                self.known.insert(key.clone());
                output.push((key.clone(), now.clone()));
            }
            self.written.insert(key.clone(), now.clone());
        }
        for (key, content) in earlier {
            if self.known.contains(&key) {
                self.written.entry(key).or_insert(content);
            }
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each run: whether the file changed before it, and during it. The answer says where it was output.
    fn verdicts(is_tracked: bool, runs: &[(bool, bool)]) -> Vec<bool> {
        let key = Key::File(0, "report.xml".into());
        let mut outputs = Outputs::default();
        let mut all = Vec::new();
        for &(before, during) in runs {
            outputs.begin_run(&if before { HashSet::new() } else { [key.clone()].into() });
            let difference = Difference { key: key.clone(), now: Content::Unknown, is_tracked, sequence: 1 };
            all.push(!outputs.end_run(&Vec::from_iter(during.then_some(difference))).is_empty());
        }
        all
    }

    #[test]
    fn output_changes_in_two_runs_in_a_row_and_never_between_runs() {
        const DURING: (bool, bool) = (false, true);
        const NEVER: (bool, bool) = (false, false);
        assert_eq!(verdicts(false, &[DURING, DURING, NEVER, DURING]), [false, true, false, true]);
        assert_eq!(verdicts(false, &[DURING, NEVER, DURING]), [false, false, false]);
        assert_eq!(verdicts(false, &[DURING, DURING, (true, true), DURING]), [false, true, false, true]);
        assert_eq!(verdicts(true, &[DURING, DURING]), [false, false]);
    }
}
