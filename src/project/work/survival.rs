//! Finding where lines that went live on: reworded, back again, or in another file. It does no I/O.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use super::lines::{LineKind, WorkLine};

/// A formatter may spread one line over so many on either side.
const WINDOW_LINES: usize = 6;
/// For each word of a line that went, so many new lines that have it are tried.
const CANDIDATES_PER_WORD: usize = 8;
const MAX_WORDS_TRIED: usize = 8;

/// The lines that came with a batch of steps, among which those that went are looked for.
pub struct NewLines<'a> {
    lines: Vec<&'a WorkLine>,
    by_identity: HashMap<u64, Vec<usize>>,
    by_word: HashMap<&'a [u8], Vec<usize>>,
}

/// Where one file's lines are among the new ones.
pub struct OwnLines {
    /// Those of all its steps.
    pub of_file: Range<usize>,
    /// Those of the step in which the lines went.
    pub of_step: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// Half of its words remain. In another file that may well be chance.
    Loose,
    /// Two thirds of its words remain, in lines that are mostly made of them.
    Close,
    Equal,
}

/// Where a line lives on, as indices of the new lines.
pub struct Survival {
    pub places: Vec<usize>,
    pub likeness: Likeness,
}

/// What became of the lines that went in one step.
pub struct Traces {
    /// A line that has none is lost.
    pub of_each_line: Vec<Vec<Survival>>,
    /// At least half of the lines that left the file are in another.
    pub has_moved: bool,
}

fn is_close(survival: &Option<Survival>) -> bool {
    survival.as_ref().is_some_and(|survival| survival.likeness >= Likeness::Close)
}

/// A line's text is recognised anywhere. A removal is the same only if it is of the very same line.
fn identity(line: &WorkLine) -> u64 {
    if line.can_move() { line.fingerprint } else { line.key }
}

/// The first few of the sorted places that lie in the range.
fn first_few<'a>(places: &'a [usize], range: &Range<usize>) -> &'a [usize] {
    let start = places.partition_point(|place| *place < range.start);
    let end = places.partition_point(|place| *place < range.end);
    &places[start..end.min(start + CANDIDATES_PER_WORD)]
}

impl<'a> NewLines<'a> {
    pub fn new(lines: Vec<&'a WorkLine>) -> Self {
        let mut by_identity = HashMap::<_, Vec<_>>::new();
        let mut by_word = HashMap::<_, Vec<_>>::new();
        for (index, line) in lines.iter().enumerate() {
            by_identity.entry(identity(line)).or_default().push(index);
            if line.can_move() {
                for word in line.words() {
                    by_word.entry(word).or_default().push(index);
                }
            }
        }
        Self { lines, by_identity, by_word }
    }

    /// Looks for each line in its own file, from its step on, and in the other files.
    pub fn trace<'b>(&self, gone: impl Iterator<Item = &'b WorkLine>, own: &OwnLines) -> Traces {
        let own_file = own.of_step.start..own.of_file.end;
        let other_files = [0..own.of_file.start, own.of_file.end..self.lines.len()];
        let mut found = Vec::new();
        let mut moved = 0;
        let mut missing = 0;
        for line in gone {
            let at_home = self.find(line, &own_file);
            let mut elsewhere = None;
            if line.can_move() && !is_close(&at_home) {
                let survivals = other_files.iter().filter_map(|range| self.find(line, range));
                elsewhere = survivals.max_by_key(|survival| survival.likeness);
                if is_close(&elsewhere) {
                    moved += 1;
                } else if at_home.is_some() {
                    elsewhere = None;
                } else {
                    missing += 1;
                }
            }
            found.push((at_home, elsewhere));
        }
        // A line or two that another file happens to have as well have not moved there.
        let has_moved = moved > 0 && moved >= missing;
        let mut of_each_line = Vec::new();
        for (at_home, elsewhere) in found {
            let mut survivals = Vec::from_iter(at_home);
            if has_moved {
                survivals.extend(elsewhere);
            }
            of_each_line.push(survivals);
        }
        Traces { of_each_line, has_moved }
    }

    /// `None` if under half of the line's words remain in any one place of the range.
    fn find(&self, old: &WorkLine, range: &Range<usize>) -> Option<Survival> {
        let equal = self.by_identity.get(&identity(old)).map_or(&[][..], |places| first_few(places, range));
        if !equal.is_empty() {
            return Some(Survival { places: equal.to_vec(), likeness: Likeness::Equal });
        }
        if !old.can_move() {
            return None;
        }
        let words: HashSet<_> = old.words().collect();
        let mut rarest_first = Vec::from_iter(words.iter().filter_map(|word| self.by_word.get(word)));
        rarest_first.retain(|places| !first_few(places, range).is_empty());
        rarest_first.sort_by_key(|places| (places.len(), places[0]));
        let candidates =
            rarest_first.iter().take(MAX_WORDS_TRIED).flat_map(|places| first_few(places, range));
        let survivals = candidates.filter_map(|middle| self.pieces_around(*middle, &words, range));
        let (survival, _) =
            survivals.max_by_key(|(survival, words_found)| (survival.likeness, *words_found))?;
        Some(survival)
    }

    /// The line at `middle` and those near it that are mostly made of these words, with how many of the words
    /// they have. `None` if that is under half.
    fn pieces_around(
        &self,
        middle: usize,
        words: &HashSet<&[u8]>,
        range: &Range<usize>,
    ) -> Option<(Survival, usize)> {
        let first = middle.saturating_sub(WINDOW_LINES).max(range.start);
        let end = (middle + WINDOW_LINES + 1).min(range.end);
        let mut found = HashSet::new();
        let mut places = Vec::new();
        let mut are_all_pieces = true;
        for index in first..end {
            let line = self.lines[index];
            let shared = Vec::from_iter(line.words().filter(|word| words.contains(word)));
            let is_piece = line.kind == LineKind::Added && 2 * shared.len() > line.words().count();
            if index == middle || is_piece {
                are_all_pieces &= is_piece;
                found.extend(shared);
                places.push(index);
            }
        }
        let likeness = if are_all_pieces && 3 * found.len() >= 2 * words.len() {
            Likeness::Close
        } else if 2 * found.len() >= words.len() {
            Likeness::Loose
        } else {
            return None;
        };
        Some((Survival { places, likeness }, found.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::work::lines::work_lines;

    const LINE: &str = "total = price(item, tax) + shipping\n";

    /// Whether each line of `old` lives on, if its file gets the lines `at_home` and another `elsewhere`.
    fn survives(old: &'static str, at_home: &'static str, elsewhere: &'static str) -> Vec<bool> {
        let [old, at_home, elsewhere] =
            [old, at_home, elsewhere].map(|text| work_lines(&"".into(), &text.into()));
        let own = OwnLines { of_file: 0..at_home.len(), of_step: 0..at_home.len() };
        let traces = NewLines::new(at_home.iter().chain(&elsewhere).collect()).trace(old.iter(), &own);
        traces.of_each_line.iter().map(|survivals| !survivals.is_empty()).collect()
    }

    #[test]
    fn a_line_is_lost_if_under_half_of_its_words_remain() {
        for (new, lives_on) in [
            ("total=price(item,tax)+shipping\n", true),
            ("total = cost(item, tax) + shipping\n", true),
            ("total = (\n  price(\n    item,\n    tax,\n  )\n  + shipping\n)\n", true),
            ("total = 0\n", false),
            ("for item in a b c\nlet tax be d e\nset total to f g\n", false),
            ("", false),
        ] {
            assert_eq!(survives(LINE, new, ""), [lives_on], "{new}");
            assert_eq!(survives(LINE, "", new), [lives_on], "moved: {new}");
        }
    }

    #[test]
    fn in_another_file_half_of_its_words_count_only_beside_lines_that_plainly_moved() {
        assert_eq!(survives("timeout = 30\n", "timeout = 60\n", ""), [true]);
        assert_eq!(survives("timeout = 30\n", "", "timeout = 60\n"), [false]);
        assert_eq!(survives("pass\n", "", "let this call pass\n"), [false]);
        assert_eq!(survives("timeout = 30\nconnect()\n", "", "limit = 30\nconnect()\n"), [true, true]);
        assert_eq!(survives("import os\nfirst()\nsecond()\n", "", "import os\n"), [false; 3]);
    }
}
