//! How much of a file a model was shown, going by the lines in a call's output. It does no I/O.

use std::collections::{HashMap, HashSet};

use crate::project::work::lines::{fingerprint, split_lines};

/// A line of output may have so many prefixes, as in `Output: src/a.rs:12: text`.
const MAX_PREFIXES: usize = 3;
/// A shorter line can turn up in any output by chance.
const TELLING_LINE_BYTES: usize = 12;

/// How often each line is there, by its fingerprint.
pub type LineCounts = HashMap<u64, usize>;

pub fn count_lines(text: &str) -> LineCounts {
    let mut counts = LineCounts::new();
    for fingerprint in split_lines(text.as_bytes()).filter_map(fingerprint) {
        *counts.entry(fingerprint).or_default() += 1;
    }
    counts
}

/// The line without a number, a file's name or a diff's plus in front of it.
fn without_prefix(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let after_digits = line.trim_start_matches(|character: char| character.is_ascii_digit());
    if after_digits.len() < line.len() {
        return after_digits.strip_prefix(['\t', ' ', ':', '-', '|', '→']);
    }
    let after_name =
        || line.split_once(':').filter(|(name, _)| !name.contains(char::is_whitespace)).map(|(_, rest)| rest);
    line.strip_prefix('+').or_else(after_name)
}

/// The lines that a model was shown.
pub struct Output(LineCounts);

/// What an output has of one text.
pub struct Sighting {
    pub lines: LineCounts,
    pub is_whole: bool,
    /// It cannot be chance.
    pub is_telling: bool,
}

impl Output {
    pub fn new(text: &str) -> Self {
        let mut counts = LineCounts::new();
        for line in text.lines() {
            let forms = std::iter::successors(Some(line), |line| without_prefix(line)).take(MAX_PREFIXES + 1);
            for fingerprint in HashSet::<_>::from_iter(forms.filter_map(|form| fingerprint(form.as_bytes())))
            {
                *counts.entry(fingerprint).or_default() += 1;
            }
        }
        Self(counts)
    }

    pub fn sighting_of(&self, text: &str) -> Sighting {
        let all = count_lines(text);
        let shown = all.iter().filter_map(|(line, count)| Some((*line, *self.0.get(line)?.min(count))));
        let lines = LineCounts::from_iter(shown);
        let is_whole = lines == all;
        let mut long_lines =
            split_lines(text.as_bytes()).filter(|line| line.trim_ascii().len() >= TELLING_LINE_BYTES);
        let has_long_line =
            long_lines.any(|line| fingerprint(line).is_some_and(|line| lines.contains_key(&line)));
        Sighting { is_telling: has_long_line || (is_whole && !lines.is_empty()), lines, is_whole }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_shown_whole_whatever_stands_before_its_lines() {
        let text = "def one():\n    return 1\n\n1\n1\n";
        for (output, is_whole) in [
            (text, true),
            ("     1\tdef one():\n     2\t    return 1\n     3\t\n     4\t1\n     5\t1", true),
            ("Output: a.py:1:def one():\na.py:2:    return 1\na.py:4:1\na.py:5:1", true),
            ("+def one():\n+    return 1\n+\n+1\n+1\n", true),
            ("def one():\n    return 1\n\n1\n", false),
            ("5 a.py", false),
        ] {
            assert_eq!(Output::new(output).sighting_of(text).is_whole, is_whole, "{output}");
        }
    }
}
