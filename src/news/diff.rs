//! The difference between two texts.

use std::time::{Duration, Instant};

use similar::TextDiff;

/// After this the diff is still right, but no longer the shortest.
const TIME_A_DIFF: Duration = Duration::from_millis(100);
const CONTEXT_LINES: usize = 3;

/// The hunks of a unified diff. `None` if no line differs.
pub fn hunks(old: &str, new: &str, deadline: Instant) -> Option<String> {
    // As for git and patch, only a line feed ends a line.
    let lines = |text| Vec::from_iter(str::split_inclusive(text, '\n'));
    let (old, new, mut hunks) = (lines(old), lines(new), String::new());
    let diff =
        TextDiff::configure().deadline(deadline.min(Instant::now() + TIME_A_DIFF)).diff_slices(&old, &new);
    for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        hunks += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            let end = if change.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            hunks += &format!("{}{}{end}", change.tag(), change.value());
        }
    }
    Some(hunks).filter(|hunks| !hunks.is_empty())
}
