//! Finding where lines that went live on: reworded, back again, or in another file.

use std::ops::Range;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::project::work::model::lines::{LineKind, WorkLine};

/// A formatter may spread one line over so many on either side.
const WINDOW_LINES: usize = 6;
/// For each word of a line that went, so many new lines that have it are tried.
const CANDIDATES_PER_WORD: usize = 8;
const MAX_WORDS_TRIED: usize = 8;
/// How many words one batch may compare. After that, only equal lines are still found.
const BUDGET: usize = 12_000_000;

/// The hash of a word.
type Word = u64;

/// The lines that came with a batch of steps, among which those that went are looked for.
pub struct NewLines<'a> {
    lines: Vec<&'a WorkLine>,
    by_identity: HashMap<u64, Vec<usize>>,
    /// Made when a line is first looked for that is not there unchanged.
    words: Option<WordIndex>,
    budget: usize,
    /// The line after the last close match. Lines mostly keep their order, so the next is tried there first.
    next_place: Option<usize>,
}

struct WordIndex {
    /// Each line's words, sorted. A word is there as often as the line has it.
    of_line: Vec<Vec<Word>>,
    /// Every word with every line that has it, sorted.
    places: Vec<(Word, usize)>,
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
    /// The place that the search began at. The others are near it.
    middle: usize,
}

/// What became of the lines that went in one step.
pub struct Traces {
    /// A line that has none is lost.
    pub of_each_line: Vec<Vec<Survival>>,
    /// At least half of the lines that left the file are in another.
    pub has_moved: bool,
    /// The budget ran out, and no line had been found to be lost by then.
    pub is_incomplete: bool,
}

fn is_close(survival: &Option<Survival>) -> bool {
    survival.as_ref().is_some_and(|survival| survival.likeness >= Likeness::Close)
}

/// A line's text is recognised anywhere. A removal is the same only if it is of the very same line.
fn identity(line: &WorkLine) -> u64 {
    if line.can_move() { line.fingerprint } else { line.key }
}

fn sorted_words(line: &WorkLine) -> Vec<Word> {
    let mut words = Vec::from_iter(line.words().map(xxh3_64));
    words.sort_unstable();
    words
}

/// The part of a sorted list whose keys lie in the range.
fn part_in<T, K: Ord>(sorted: &[T], range: Range<K>, key: impl Fn(&T) -> K) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < range.start)..];
    &rest[..rest.partition_point(|item| key(item) < range.end)]
}

impl WordIndex {
    fn new(lines: &[&WorkLine]) -> Self {
        let mut index = Self { of_line: Vec::with_capacity(lines.len()), places: Vec::new() };
        for (place, line) in lines.iter().enumerate() {
            let words = if line.kind == LineKind::Added { sorted_words(line) } else { Vec::new() };
            index.places.extend(words.chunk_by(|one, next| one == next).map(|same| (same[0], place)));
            index.of_line.push(words);
        }
        index.places.sort_unstable();
        index
    }

    /// The lines of the range that are most likely to be made of these words: those with the rarest of them.
    fn candidates(&self, words: &[Word], range: &Range<usize>) -> Vec<usize> {
        let mut rarest_first = Vec::new();
        for &word in words {
            let places = part_in(&self.places, (word, range.start)..(word, range.end), |place| *place);
            if !places.is_empty() {
                rarest_first.push(places);
            }
        }
        rarest_first.sort_by_key(|places| (places.len(), places[0].1));
        let mut candidates = Vec::new();
        for places in rarest_first.iter().take(MAX_WORDS_TRIED) {
            for (_, place) in places.iter().take(CANDIDATES_PER_WORD) {
                if !candidates.contains(place) {
                    candidates.push(*place);
                }
            }
        }
        candidates
    }

    /// Adds those of `words` that a line has to `found`, and returns how many of the line's words they make up.
    ///
    /// This goes through the shorter of the two, so one huge line costs no more than a short one.
    fn add_shared(&self, place: usize, words: &[Word], found: &mut Vec<Word>) -> usize {
        let line = &self.of_line[place];
        let mut shared = 0;
        if line.len() <= words.len() {
            for word in line.iter().filter(|word| words.binary_search(word).is_ok()) {
                shared += 1;
                found.push(*word);
            }
            return shared;
        }
        for &word in words {
            let count =
                line.partition_point(|other| *other <= word) - line.partition_point(|other| *other < word);
            if count > 0 {
                shared += count;
                found.push(word);
            }
        }
        shared
    }

    fn best_match(
        &self,
        words: &[Word],
        range: &Range<usize>,
        budget: usize,
        cost: &mut usize,
    ) -> Option<Survival> {
        // Finding a word's places costs about as much as comparing it several times.
        *cost += 8 * words.len();
        let mut best = None::<(Survival, usize)>;
        for middle in self.candidates(words, range) {
            let Some((survival, words_found)) = self.pieces_around(middle, words, range, cost) else {
                continue;
            };
            // Most lines differ in one word at most, and then a better match is not worth the search.
            let is_good_enough = survival.likeness == Likeness::Close && words_found + 1 >= words.len();
            if best
                .as_ref()
                .is_none_or(|(best, count)| (survival.likeness, words_found) > (best.likeness, *count))
            {
                best = Some((survival, words_found));
            }
            if is_good_enough || *cost > budget {
                break;
            }
        }
        best.map(|(survival, _)| survival)
    }

    /// The line at `middle` and those near it that are mostly made of these words, with how many of the words
    /// they have. `None` if that is under half.
    fn pieces_around(
        &self,
        middle: usize,
        words: &[Word],
        range: &Range<usize>,
        cost: &mut usize,
    ) -> Option<(Survival, usize)> {
        let first = middle.saturating_sub(WINDOW_LINES).max(range.start);
        let end = (middle + WINDOW_LINES + 1).min(range.end);
        let mut found = Vec::new();
        let mut places = Vec::new();
        let mut are_all_pieces = true;
        for place in first..end {
            let found_before = found.len();
            let length = self.of_line[place].len();
            *cost += 1 + length.min(words.len());
            let is_piece = 2 * self.add_shared(place, words, &mut found) > length;
            if place == middle || is_piece {
                are_all_pieces &= is_piece;
                places.push(place);
            } else {
                found.truncate(found_before);
            }
        }
        found.sort_unstable();
        found.dedup();
        let likeness = if are_all_pieces && 3 * found.len() >= 2 * words.len() {
            Likeness::Close
        } else if 2 * found.len() >= words.len() {
            Likeness::Loose
        } else {
            return None;
        };
        Some((Survival { places, likeness, middle }, found.len()))
    }
}

impl<'a> NewLines<'a> {
    pub fn new(lines: Vec<&'a WorkLine>) -> Self {
        let mut by_identity = HashMap::<_, Vec<_>>::default();
        for (place, line) in lines.iter().enumerate() {
            by_identity.entry(identity(line)).or_default().push(place);
        }
        Self { lines, by_identity, words: None, budget: BUDGET, next_place: None }
    }

    /// Looks for each line in its own file, from its step on, and in the other files.
    pub fn trace<'b>(&mut self, gone: impl Iterator<Item = &'b WorkLine>, own: &OwnLines) -> Traces {
        let own_file = own.of_step.start..own.of_file.end;
        let other_files = [0..own.of_file.start, own.of_file.end..self.lines.len()];
        let mut found = Vec::new();
        let mut moved = 0;
        let mut missing = 0;
        let mut unsearched = 0;
        for line in gone {
            let is_searched = self.budget > 0;
            let at_home = self.find(line, &own_file);
            let mut elsewhere = None;
            if line.can_move() && !is_close(&at_home) {
                let survivals = other_files.iter().filter_map(|range| self.find(line, range));
                elsewhere = survivals.max_by_key(|survival| survival.likeness);
                if is_close(&elsewhere) {
                    moved += 1;
                } else if at_home.is_some() {
                    elsewhere = None;
                } else if is_searched {
                    missing += 1;
                } else {
                    unsearched += 1;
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
        Traces { of_each_line, has_moved, is_incomplete: unsearched > 0 && missing == 0 }
    }

    /// `None` if under half of the line's words remain in any one place of the range.
    fn find(&mut self, old: &WorkLine, range: &Range<usize>) -> Option<Survival> {
        if range.is_empty() {
            return None;
        }
        let same = self.by_identity.get(&identity(old)).map_or(&[][..], Vec::as_slice);
        let equal = part_in(same, range.clone(), |place| *place);
        if !equal.is_empty() {
            let places = equal.iter().take(CANDIDATES_PER_WORD).copied().collect();
            return Some(Survival { places, likeness: Likeness::Equal, middle: equal[0] });
        }
        if old.kind != LineKind::Added || self.budget == 0 {
            return None;
        }
        let index = self.words.get_or_insert_with(|| WordIndex::new(&self.lines));
        let mut words = sorted_words(old);
        words.dedup();
        let mut cost = 0;
        let mut found = None;
        if let Some(place) = self.next_place.filter(|place| range.contains(place)) {
            found = index.pieces_around(place, &words, range, &mut cost).map(|(survival, _)| survival);
        }
        if !is_close(&found) {
            found = index.best_match(&words, range, self.budget, &mut cost);
        }
        self.budget = self.budget.saturating_sub(cost);
        if let Some(survival) = found.as_ref().filter(|survival| survival.likeness == Likeness::Close) {
            self.next_place = Some(survival.middle + 1);
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::work::model::lines::work_lines;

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
    fn one_huge_line_costs_little_and_a_search_that_runs_out_of_budget_says_so() {
        let records = Vec::from_iter((0..5000).map(|id| format!("name user{id} id {id}")));
        let [old, new] = ["\n", " "].map(|separator| work_lines(&"".into(), &records.join(separator).into()));
        let own = OwnLines { of_file: 0..1, of_step: 0..1 };
        for (budget, is_incomplete) in [(100 * old.len(), false), (100, true)] {
            let mut new_lines = NewLines { budget, ..NewLines::new(new.iter().collect()) };
            let traces = new_lines.trace(old.iter(), &own);
            assert_eq!(traces.is_incomplete, is_incomplete);
            assert_eq!(traces.of_each_line.iter().any(Vec::is_empty), is_incomplete);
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
