//! Carrying an agent's edit over to the text as the agent knew it. It does no I/O.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

const TIME_PER_DIFF: Duration = Duration::from_millis(100);

/// `known` with the change from `base` to `edited`. Where both differ from `base`, the edit wins,
/// since the agent had to know those lines to make it.
///
/// `similar`'s own merge would not do. Like git's, it takes changes to neighbouring lines for one
/// conflict, and the agent would then be taken to know someone else's line next to its own.
pub fn carry_over(base: &str, edited: &str, known: &str) -> String {
    let [base, edited, known] = [base, edited, known].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let changes = |new: &[&str]| -> Vec<(Range<usize>, String)> {
        let steps =
            capture_diff_slices_deadline(Algorithm::Myers, &base, new, Some(Instant::now() + TIME_PER_DIFF));
        let steps = steps.iter().filter(|step| step.tag() != DiffTag::Equal);
        steps.map(|step| (step.old_range(), new[step.new_range()].concat())).collect()
    };
    let own = changes(&edited);
    let mut all = changes(&known);
    let covers = |own: &Range<usize>, other: &Range<usize>| {
        own.start <= other.start
            && other.end <= own.end
            && (own == other || !other.is_empty() || (own.start < other.start && other.end < own.end))
    };
    all.retain(|(lines, _)| !own.iter().any(|(edited, _)| covers(edited, lines)));
    all.extend(own);
    all.sort_by_key(|(lines, _)| (lines.start, lines.end));
    let mut merged = String::new();
    let mut done = 0;
    for (lines, text) in all {
        merged.extend(base[done..lines.start.max(done)].iter().copied());
        merged += &text;
        done = done.max(lines.end);
    }
    merged + &base[done..].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_carried_over_and_the_other_partys_change_is_not() {
        for (base, edited, known, merged) in [
            ("a\nb\nC\n", "A\nb\nC\n", "a\nb\nc\n", "A\nb\nc\n"),
            ("a\nB\n", "A\nB\n", "a\nb\n", "A\nb\n"),
            ("a\nB\n", "a\nBB\n", "a\nb\n", "a\nBB\n"),
            ("a\ntheirs\n", "a\ntheirs\nmine\n", "a\n", "a\nmine\n"),
            ("a\n", "a\nmine\n", "a\nmine\n", "a\nmine\n"),
            ("b\n", "B\n", "gone\nb\n", "gone\nB\n"),
            ("x\ny\nz\n", "x\nY\nz\n", "", "Y\n"),
        ] {
            assert_eq!(carry_over(base, edited, known), merged, "{base:?} {edited:?} {known:?}");
        }
    }
}
