//! Finding where lines that went live on: reworded, back again, or in another file.
//!
//! The new text is one row of words, so line breaks do not matter. A line lives on if half of its words stand
//! close together in that row. Each new word can be claimed only once, so one record cannot stand for many.

use std::{collections::BTreeSet, ops::Range};

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::project::work::model::lines::{LineKind, WorkLine};

/// A line is looked for at so many places of each of so many of its rarest words.
const PLACES_PER_WORD: usize = 4;
const WORDS_TRIED: usize = 4;
/// A match of so many words is no chance, whatever else its lines hold.
const TELLING_WORDS: usize = 4;
/// An edit that puts in or takes out so many words shifts the rest of the line.
const SMALL_SHIFT: usize = 3;
/// How many words one batch may compare. After that, only equal lines are still found.
const BUDGET: usize = 100_000_000;

/// The hash of a word.
type Word = u64;

/// The lines that came with a batch of steps, among which those that went are looked for.
pub struct NewLines<'a> {
    lines: Vec<&'a WorkLine>,
    /// The identity and the index of each line that nothing has claimed as its equal.
    unclaimed: BTreeSet<(u64, usize)>,
    /// Made when a line is first looked for that is not there unchanged.
    row: Option<WordRow>,
    budget: usize,
}

/// The words of all new lines, in order.
struct WordRow {
    /// `None` for a word that has been claimed.
    words: Vec<Option<Word>>,
    /// Where each line begins, and where the last one ends.
    line_starts: Vec<usize>,
    /// Each unclaimed word with its position.
    positions: BTreeSet<(Word, usize)>,
    counts: HashMap<Word, usize>,
    /// Lines mostly keep their order, so the next is tried first where the last match ended.
    next_position: usize,
    /// The new word for each old one that was the only difference in some line.
    renames: HashMap<Word, Word>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// Half of its words remain. In another file that may well be chance.
    Loose,
    /// Two thirds of its words remain.
    Close,
    Equal,
}

/// What became of one line that went.
#[derive(Clone)]
pub enum Fate {
    /// It lives on in the new lines that have these indices.
    Survived {
        places: Vec<usize>,
        likeness: Likeness,
    },
    Lost,
    /// The budget ran out first.
    Unsearched,
}

impl Fate {
    fn is_at_least(&self, wanted: Likeness) -> bool {
        matches!(self, Self::Survived { likeness, .. } if *likeness >= wanted)
    }
}

/// What became of the lines that went in one step.
pub struct Traces {
    pub fates: Vec<Fate>,
    /// At least half of the lines that left the file are in another.
    pub has_moved: bool,
}

impl Traces {
    /// The budget ran out, and no line had been found to be lost by then.
    pub fn is_incomplete(&self, gone: &[&WorkLine]) -> bool {
        let mut of_text = self.fates.iter().zip(gone).filter(|(_, line)| line.can_move());
        self.fates.iter().any(|fate| matches!(fate, Fate::Unsearched))
            && !of_text.any(|(fate, _)| matches!(fate, Fate::Lost))
    }
}

/// A line's text is recognised anywhere. A removal is the same only if it is of the very same line.
fn identity(line: &WorkLine) -> u64 {
    if line.can_move() { line.fingerprint } else { line.key }
}

impl WordRow {
    fn new(lines: &[&WorkLine], unclaimed: &BTreeSet<(u64, usize)>) -> Self {
        let mut words = Vec::new();
        let mut line_starts = vec![0];
        for (index, line) in lines.iter().enumerate() {
            if line.kind == LineKind::Added && unclaimed.contains(&(identity(line), index)) {
                words.extend(line.words().map(|word| Some(xxh3_64(word))));
            }
            line_starts.push(words.len());
        }
        let mut counts = HashMap::default();
        for word in words.iter().flatten() {
            *counts.entry(*word).or_default() += 1;
        }
        let positions = words.iter().flatten().copied().zip(0..).collect();
        Self { words, line_starts, positions, counts, next_position: 0, renames: HashMap::default() }
    }

    fn line_at(&self, position: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= position) - 1
    }

    fn span_of(&self, lines: &Range<usize>) -> Range<usize> {
        self.line_starts[lines.start]..self.line_starts[lines.end]
    }

    fn claim(&mut self, position: usize) {
        if let Some(word) = self.words[position].take() {
            self.positions.remove(&(word, position));
        }
    }

    /// Claims the found words. If one new word is left over, and an old one that is nowhere now, that is a rename.
    fn claim_match(&mut self, words: &[Word], found: &[usize], places: &[usize]) {
        let mut missing = words.to_vec();
        for &position in found {
            if let Some(index) = missing.iter().position(|word| Some(*word) == self.words[position]) {
                missing.swap_remove(index);
            }
            self.claim(position);
        }
        self.next_position = found.last().map_or(0, |last| last + 1);
        let positions = places.iter().flat_map(|line| self.span_of(&(*line..line + 1)));
        let left = Vec::from_iter(positions.filter_map(|position| Some((position, self.words[position]?))));
        if let ([old], [(position, new)]) = (&missing[..], &left[..])
            && !self.counts.contains_key(old)
        {
            self.renames.insert(*old, *new);
            self.claim(*position);
        }
    }

    /// The positions of the most words that stand close together within these lines.
    fn best_match(&self, words: &[Word], lines: &Range<usize>, cost: &mut usize) -> Vec<usize> {
        let span = self.span_of(lines);
        let mut rarest_first = Vec::new();
        for (offset, word) in words.iter().enumerate() {
            rarest_first.extend(self.counts.get(word).map(|count| (*count, offset)));
        }
        rarest_first.sort_unstable();
        let findable = rarest_first.len();
        let mut best = Vec::new();
        if 2 * findable < words.len() {
            return best;
        }
        if span.contains(&self.next_position) {
            best = self.match_around(self.next_position, 0, words, &span, cost);
        }
        let mut is_anchored = false;
        for (count, offset) in rarest_first.into_iter().take(WORDS_TRIED) {
            let places = self.positions.range((words[offset], span.start)..(words[offset], span.end));
            for (_, position) in places.take(PLACES_PER_WORD) {
                // Most lines differ in one word at most. Then a match elsewhere is likely to be another line's.
                let lacks_one_common_word = count > 1 && words.len() > 2 && best.len() + 1 == words.len();
                if best.len() == findable || lacks_one_common_word {
                    return best;
                }
                let found = self.match_around(*position, offset, words, &span, cost);
                // Of two matches that are as long, the one with a word that no other line has is the right one.
                if found.len() > best.len() || (found.len() == best.len() && count == 1 && !is_anchored) {
                    best = found;
                    is_anchored = count == 1;
                }
            }
        }
        best
    }

    /// The positions of those of `words` that are near `anchor`, if the word at `offset` stands there.
    fn match_around(
        &self,
        anchor: usize,
        offset: usize,
        words: &[Word],
        span: &Range<usize>,
        cost: &mut usize,
    ) -> Vec<usize> {
        let line = self.line_at(anchor);
        let slack = words.len() / 2;
        let start = anchor.saturating_sub(offset + slack).min(self.line_starts[line]).max(span.start);
        let end = (anchor + words.len() - offset + slack).max(self.line_starts[line + 1]).min(span.end);
        let mut found = Vec::new();
        let mut expected = anchor.saturating_sub(offset).max(start);
        for word in words {
            let is_free =
                |position: &usize| self.words[*position] == Some(*word) && !found.contains(position);
            let mut nearest = Some(expected).filter(|position| *position < end && is_free(position));
            *cost += 1;
            if nearest.is_none() {
                nearest = (start..end).filter(is_free).min_by_key(|position| position.abs_diff(expected));
                *cost += end - start;
            }
            found.extend(nearest);
            // A word that stands far off may be another line's, so it does not say where the next one is.
            expected =
                nearest.filter(|position| position.abs_diff(expected) <= SMALL_SHIFT).unwrap_or(expected) + 1;
        }
        found
    }

    /// The lines that hold the found words, and how like the old line of `length` words they are.
    fn judge(&self, found: &[usize], length: usize) -> Fate {
        if 2 * found.len() < length {
            return Fate::Lost;
        }
        let places = BTreeSet::from_iter(found.iter().map(|position| self.line_at(*position)));
        let words_there: usize = places.iter().map(|line| self.span_of(&(*line..line + 1)).len()).sum();
        let is_telling = found.len() >= TELLING_WORDS || 2 * found.len() > words_there;
        let is_close = is_telling && 3 * found.len() >= 2 * length;
        let likeness = if is_close { Likeness::Close } else { Likeness::Loose };
        Fate::Survived { places: places.into_iter().collect(), likeness }
    }
}

impl<'a> NewLines<'a> {
    pub fn new(lines: Vec<&'a WorkLine>) -> Self {
        let unclaimed = lines.iter().map(|line| identity(line)).zip(0..).collect();
        Self { lines, unclaimed, row: None, budget: BUDGET }
    }

    /// Looks for the lines among the new lines of their own file, which have these indices.
    pub fn trace_at_home(&mut self, gone: &[&WorkLine], own_file: Range<usize>) -> Traces {
        Traces { fates: self.find_all(gone, &[own_file]), has_moved: false }
    }

    /// Looks in the other files for the lines that are not plainly in their own.
    pub fn trace_elsewhere(&mut self, gone: &[&WorkLine], own_file: Range<usize>, traces: &mut Traces) {
        let other_files = [0..own_file.start, own_file.end..self.lines.len()];
        let has_left =
            |index: &usize| gone[*index].can_move() && !traces.fates[*index].is_at_least(Likeness::Close);
        let left = Vec::from_iter((0..gone.len()).filter(has_left));
        let fates = self.find_all(&Vec::from_iter(left.iter().map(|index| gone[*index])), &other_files);
        let mut moved = 0;
        let mut missing = 0;
        for (index, fate) in left.iter().zip(&fates) {
            match (&traces.fates[*index], fate) {
                _ if fate.is_at_least(Likeness::Close) => moved += 1,
                (Fate::Lost, Fate::Unsearched) => traces.fates[*index] = Fate::Unsearched,
                (Fate::Lost, _) => missing += 1,
                _ => {}
            }
        }
        // A line or two that another file happens to have as well have not moved there.
        traces.has_moved = moved > 0 && moved >= missing;
        for (index, fate) in left.into_iter().zip(fates) {
            let needed = if traces.fates[index].is_at_least(Likeness::Loose) {
                Likeness::Close
            } else {
                Likeness::Loose
            };
            if traces.has_moved && fate.is_at_least(needed) {
                traces.fates[index] = fate;
            }
        }
    }

    /// The best matches claim their words first, so that a line which is gone takes none from one that stays.
    fn find_all(&mut self, gone: &[&WorkLine], ranges: &[Range<usize>]) -> Vec<Fate> {
        let mut fates = Vec::from_iter(gone.iter().map(|line| self.claim_equal(line, ranges)));
        let is_open =
            |index: &usize| gone[*index].kind == LineKind::Added && matches!(fates[*index], Fate::Lost);
        let mut open = Vec::from_iter((0..gone.len()).filter(is_open));
        if ranges.iter().all(Range::is_empty) {
            return fates;
        }
        for needed in [Likeness::Close, Likeness::Loose] {
            open.retain(|&index| {
                let fate = self.claim_similar(gone[index], ranges, needed, false);
                let is_put_off = fate.is_at_least(Likeness::Loose) && !fate.is_at_least(needed);
                fates[index] = fate;
                is_put_off
            });
        }
        // A short line may have few words but the one that has been renamed everywhere.
        for (line, fate) in gone.iter().zip(&mut fates) {
            let has_renames = self.row.as_ref().is_some_and(|row| !row.renames.is_empty());
            if has_renames && self.budget > 0 && line.kind == LineKind::Added && matches!(fate, Fate::Lost) {
                *fate = self.claim_similar(line, ranges, Likeness::Loose, true);
            }
        }
        fates
    }

    fn claim_equal(&mut self, old: &WorkLine, ranges: &[Range<usize>]) -> Fate {
        let identity = identity(old);
        for range in ranges {
            let Some(&(_, place)) =
                self.unclaimed.range((identity, range.start)..(identity, range.end)).next()
            else {
                continue;
            };
            self.unclaimed.remove(&(identity, place));
            if let Some(row) = &mut self.row {
                row.span_of(&(place..place + 1)).for_each(|position| row.claim(position));
            }
            return Fate::Survived { places: vec![place], likeness: Likeness::Equal };
        }
        Fate::Lost
    }

    /// Finds the line's best match, and claims it only if it is as good as `needed`.
    fn claim_similar(
        &mut self,
        old: &WorkLine,
        ranges: &[Range<usize>],
        needed: Likeness,
        follows_renames: bool,
    ) -> Fate {
        if self.budget == 0 {
            return Fate::Unsearched;
        }
        let row = self.row.get_or_insert_with(|| WordRow::new(&self.lines, &self.unclaimed));
        let renamed =
            |word: Word| row.renames.get(&word).filter(|_| follows_renames).copied().unwrap_or(word);
        let words = Vec::from_iter(old.words().map(xxh3_64).map(renamed));
        let mut cost = words.len();
        let matches = ranges.iter().map(|range| row.best_match(&words, range, &mut cost));
        let found = matches.max_by_key(Vec::len).unwrap_or_default();
        self.budget = self.budget.saturating_sub(cost);
        let fate = row.judge(&found, words.len());
        if let Fate::Survived { places, likeness } = &fate
            && *likeness >= needed
        {
            row.claim_match(&words, &found, places);
            for &place in places {
                self.unclaimed.remove(&(identity(self.lines[place]), place));
            }
        }
        fate
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::project::work::model::lines::{missing_from, work_lines};

    const LINE: &str = "total = price(item, tax) + shipping\n";

    fn lines_of(text: &str) -> Vec<WorkLine> {
        work_lines(&"".into(), &text.to_owned().into())
    }

    /// The lines of `old` that are lost, if its file becomes `at_home` and another gets the lines `elsewhere`.
    fn lost(old: &str, at_home: &str, elsewhere: &str) -> Vec<String> {
        let [old, new, elsewhere] = [old, at_home, elsewhere].map(lines_of);
        let gone = missing_from(&old, &new);
        let came = missing_from(&new, &old);
        let gone = Vec::from_iter(&gone);
        let mut new_lines = NewLines::new(came.iter().chain(&elsewhere).collect());
        let mut traces = new_lines.trace_at_home(&gone, 0..came.len());
        new_lines.trace_elsewhere(&gone, 0..came.len(), &mut traces);
        let lost = gone.iter().zip(traces.fates).filter(|(_, fate)| !fate.is_at_least(Likeness::Loose));
        lost.map(|(line, _)| String::from_utf8_lossy(&line.text).trim().into()).collect()
    }

    #[test]
    fn a_line_is_lost_if_under_half_of_its_words_remain_close_together() {
        for (new, lives_on) in [
            ("total=price(item,tax)+shipping\n", true),
            ("total = cost(item, tax) + shipping\n", true),
            ("total = (\n  price(\n    item,\n    tax,\n  )\n  + shipping\n)\n", true),
            ("total = cost(\n  item, tax\n) + shipping\n", true),
            ("total = 0\n", false),
            ("for item in a b c\nlet tax be d e\nset total to f g\n", false),
            ("", false),
        ] {
            assert_eq!(lost(LINE, new, "").is_empty(), lives_on, "{new}");
            assert_eq!(lost(LINE, "", new).is_empty(), lives_on, "moved: {new}");
        }
    }

    #[test]
    fn in_another_file_half_of_its_words_count_only_beside_lines_that_plainly_moved() {
        assert_eq!(lost("timeout = 30\n", "timeout = 60\n", "").len(), 0);
        assert_eq!(lost("timeout = 30\n", "", "timeout = 60\n").len(), 1);
        assert_eq!(lost("pass\n", "", "let this call pass\n").len(), 1);
        assert_eq!(lost("timeout = 30\nconnect()\n", "", "limit = 30\nconnect()\n").len(), 0);
        assert_eq!(lost("import os\nfirst()\nsecond()\n", "", "import os\n").len(), 3);
    }

    #[test]
    fn a_line_of_one_word_lives_on_if_that_word_has_been_renamed_in_another_line_too() {
        assert_eq!(lost("next = ''\nprint(next, end)\n", "after = ''\nprint(after, end)\n", "").len(), 0);
        assert_eq!(lost("next = ''\nprint(next, end)\n", "other = ''\nprint(after, end)\n", "").len(), 1);
    }

    #[test]
    fn sorting_the_keys_of_many_small_records_loses_none() {
        let record = |id| format!(r#"{{"id": {id}, "tags": ["a", "b"], "name": "user{id}", "ok": true}}"#);
        let old = format!("[{}]", Vec::from_iter((0..300).map(record)).join(", "));
        let sorted = |id| format!(r#"{{"id": {id}, "name": "user{id}", "ok": true, "tags": ["a", "b"]}}"#);
        let new = format!("[{}]", Vec::from_iter((0..300).map(sorted)).join(", "));
        let [long, broken] = [" ", "\n"].map(|gap| (old.replace(' ', gap), new.replace(' ', gap)));
        let pretty =
            (old.replace(", ", ",\n").replace('[', "[\n"), new.replace(", ", ",\n").replace('[', "[\n"));
        for old in [&long.0, &broken.0, &pretty.0] {
            for new in [&long.1, &broken.1, &pretty.1] {
                assert_eq!(lost(old, new, ""), [""; 0]);
            }
        }
    }

    fn records(ids: impl Iterator<Item = usize>, field: &str) -> String {
        ids.map(|id| format!("id {id} {field} open source email title invoice{id}\n")).collect()
    }

    #[test]
    fn each_remaining_line_accounts_for_one_line() {
        let old = records(0..300, "status");
        assert_eq!(lost(&old, &records(900..901, "status"), "").len(), 299);
        assert_eq!(lost(&old, &records((0..300).rev(), "state"), "").len(), 0);
        assert_eq!(lost(&old, &records((0..100).chain(110..300), "state"), "").len(), 10);
        assert_eq!(lost(&"the same line\n".repeat(5), "", "the same line\n").len(), 5);
    }

    #[test]
    fn line_breaks_do_not_matter_and_dropping_part_of_a_long_line_does() {
        let keys = |skipped: usize, separator: &str| {
            let numbers = (0..200).filter(|number| *number != skipped);
            Vec::from_iter(numbers.map(|number| format!(r#""key{number}": "text number {number}""#)))
                .join(separator)
        };
        for old in [", ", ",\n  "] {
            for new in [",", ",\n"] {
                assert_eq!(lost(&keys(200, old), &keys(200, new), "").len(), 0);
                assert_eq!(lost(&keys(200, old), &keys(7, new), ""), [r#""key7": "text number 7","#]);
            }
        }
        let prose = Vec::from_iter(
            "退款申请必须在七天之内提交给财务部门审核，订单超过三十天不能退货。".repeat(9).chars(),
        );
        let wrapped = |width| Vec::from_iter(prose.chunks(width).map(String::from_iter)).join("\n");
        for (old, new) in [(20, 37), (37, 11), (1000, 20), (20, 1000)] {
            assert_eq!(
                lost(&wrapped(old), &wrapped(new).replacen('款', "货", 1), ""),
                [""; 0],
                "{old} to {new}"
            );
        }
    }

    #[test]
    fn a_search_that_runs_out_of_budget_says_so() {
        let [old, new] = ["status", "state"].map(|field| lines_of(&records(0..5000, field)));
        let gone = Vec::from_iter(&old);
        for (budget, is_incomplete) in [(100 * old.len(), false), (100, true)] {
            let mut new_lines = NewLines { budget, ..NewLines::new(new.iter().collect()) };
            assert_eq!(new_lines.trace_at_home(&gone, 0..new.len()).is_incomplete(&gone), is_incomplete);
        }
    }
}
