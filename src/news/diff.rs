//! The difference between two texts.

use std::time::{Duration, Instant};

use similar::TextDiff;

use super::quoting::quote_hunks;

/// After this the diff is still right, but no longer the shortest.
const TIME_PER_DIFF: Duration = Duration::from_millis(100);
const CONTEXT_LINES: usize = 3;

/// The hunks of a unified diff. `None` if no line differs.
pub fn hunks(old: &str, new: &str, deadline: Instant) -> Option<String> {
    // As for git and patch, only a line feed ends a line.
    let lines = |text| Vec::from_iter(str::split_inclusive(text, '\n'));
    let old = lines(old);
    let new = lines(new);
    let mut hunks = String::new();
    let diff =
        TextDiff::configure().deadline(deadline.min(Instant::now() + TIME_PER_DIFF)).diff_slices(&old, &new);
    for hunk in diff.unified_diff().context_radius(CONTEXT_LINES).iter_hunks() {
        hunks += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            let end = if change.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            hunks += &format!("{}{}{end}", change.tag(), change.value());
        }
    }
    Some(hunks).filter(|hunks| !hunks.is_empty())
}

/// The change, as a model is shown it. A change of line ends is said in words, so that it hides no other.
pub fn quote(old: &str, new: &str, deadline: Instant) -> Option<String> {
    quote_with(hunks(old, new, deadline).as_deref(), old, new, deadline)
}

/// As `quote`, given the texts' hunks.
pub fn quote_with(exact: Option<&str>, old: &str, new: &str, deadline: Instant) -> Option<String> {
    let is_crlf = |text: &str| {
        text.contains('\n').then(|| 2 * text.matches("\r\n").count() > text.matches('\n').count())
    };
    let line_ends = match (is_crlf(old), is_crlf(new)) {
        (Some(false), Some(true)) => "Its line ends are now CRLF.\n",
        (Some(true), Some(false)) => "Its line ends are now LF.\n",
        _ => return exact.map(quote_hunks),
    };
    let others = hunks(&old.replace("\r\n", "\n"), &new.replace("\r\n", "\n"), deadline);
    Some(format!("{line_ends}{}", others.as_deref().map(quote_hunks).unwrap_or_default()))
}
