//! A file's uncommitted work, as lines that can be recognised after a formatter has been over them. It does no I/O.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::words::{LONG_LINE_BYTES, clauses, word_ranges};
use crate::{
    common::{json::decode_text, limits::MIB},
    project::history::ObjectId,
};

/// A larger file is one piece of work, as a binary one is.
pub const MAX_TEXT_BYTES: u64 = 4 * MIB as u64;
/// The same holds for a file with more lines, or with more clauses in its long lines.
const MAX_TEXT_LINES: usize = 100_000;
const MAX_CLAUSES: usize = 400_000;

/// Tells a line from the other work in its file, even from an equal line.
pub type LineKey = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineKind {
    /// The base does not have it.
    Added,
    /// It is a line of the base that the file does not have.
    Removed,
    /// It stands for a change of one line's spacing or quotes, or of the order of lines.
    Layout,
    /// It stands for all of a file that has no lines to go by.
    Whole,
}

/// A line, or one clause of a long line.
#[derive(Clone)]
pub struct WorkLine {
    pub key: LineKey,
    pub fingerprint: u64,
    /// The fingerprint of the whole line, which is what a model is shown.
    pub line_fingerprint: u64,
    pub kind: LineKind,
    pub text: Bytes,
}

impl WorkLine {
    fn without_text(key: LineKey, kind: LineKind) -> Self {
        Self { key, fingerprint: key, line_fingerprint: key, kind, text: Bytes::new() }
    }

    pub fn whole(identity: u64) -> Self {
        Self::without_text(identity, LineKind::Whole)
    }

    pub fn of_object(id: ObjectId) -> Self {
        Self::whole(xxh3_64(id.0.as_bytes()))
    }

    /// Whether it is text, or a whole file, that can turn up elsewhere.
    pub fn can_move(&self) -> bool {
        matches!(self.kind, LineKind::Added | LineKind::Whole)
    }

    pub fn is_conflict_marker(&self) -> bool {
        [b"<<<<<<< ", b"||||||| ", b">>>>>>> "].iter().any(|marker| self.text.starts_with(*marker))
    }

    pub fn words(&self) -> impl Iterator<Item = &[u8]> {
        word_ranges(&self.text).into_iter().map(|word| &self.text[word])
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn is_decoration(byte: u8) -> bool {
    byte.is_ascii_whitespace() || matches!(byte, b'"' | b'\'')
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

pub fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    without_bom(text).split_inclusive(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end)
}

/// UTF-16 as UTF-8. Any other bytes are compared as they are.
pub fn comparable(bytes: Bytes) -> Bytes {
    match decode_text(&bytes) {
        Some(std::borrow::Cow::Owned(text)) => text.into(),
        _ => bytes,
    }
}

/// The text without white space and quotes.
pub fn bare(text: &[u8]) -> Vec<u8> {
    text.iter().copied().filter(|byte| !is_decoration(*byte)).collect()
}

/// The same for lines that differ only in white space and quotes. `None` for one that has nothing else.
pub fn fingerprint(line: &[u8]) -> Option<u64> {
    let bare = bare(line);
    (!bare.is_empty()).then(|| xxh3_64(&bare))
}

pub fn is_text(bytes: &[u8]) -> bool {
    memchr::memchr(0, bytes).is_none()
}

pub fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// Whether the bytes are compared line by line.
pub fn has_lines(bytes: &[u8]) -> bool {
    is_text(bytes) && count_lines(bytes) <= MAX_TEXT_LINES
}

/// Whether a formatter could have made one of the other.
pub fn differ_in_layout_at_most(one: &[u8], other: &[u8]) -> bool {
    let is_kept = |byte: &&u8| !is_decoration(**byte) && !matches!(byte, b',' | b';' | b'(' | b')');
    one.iter().filter(is_kept).eq(other.iter().filter(is_kept))
}

/// Whether a change is formatting and nothing more.
pub fn is_formatting(before: &[u8], after: &[u8]) -> bool {
    differ_in_layout_at_most(before, after) && !differ_in_nesting_alone(before, after)
}

/// Whether lines have only been moved into or out of a block, which changes what Python or YAML means.
fn differ_in_nesting_alone(one: &[u8], other: &[u8]) -> bool {
    let nesting = |text: &[u8]| {
        let lines = split_lines(text).filter(|line| !line.is_empty());
        let depths = Vec::from_iter(lines.map(|line| line.len() - line.trim_ascii_start().len()));
        Vec::from_iter(depths.windows(2).map(|pair| pair[0].cmp(&pair[1])))
    };
    split_lines(one).map(<[u8]>::trim_ascii).eq(split_lines(other).map(<[u8]>::trim_ascii))
        && nesting(one) != nesting(other)
}

/// The lines that have words, each with a key that counts the equal ones before it. `None` if there are too many.
pub fn keyed_lines(text: &Bytes, kind: LineKind) -> Option<Vec<WorkLine>> {
    if !has_lines(text) {
        return None;
    }
    let mut counts = HashMap::<u64, u64>::default();
    let mut lines = Vec::new();
    for line in split_lines(text).filter(|line| line.iter().copied().any(is_in_word)) {
        let Some(line_fingerprint) = fingerprint(line) else { continue };
        let mut add = |part: &[u8], fingerprint: u64| {
            let count = counts.entry(fingerprint).or_default();
            *count += 1;
            let key = xxh3_64_with_seed(&fingerprint.to_le_bytes(), *count);
            lines.push(WorkLine { key, fingerprint, line_fingerprint, kind, text: text.slice_ref(part) });
        };
        if line.len() <= LONG_LINE_BYTES {
            add(line, line_fingerprint);
            continue;
        }
        for clause in clauses(line) {
            add(clause, fingerprint(clause).unwrap_or_default());
        }
    }
    (lines.len() <= MAX_CLAUSES).then_some(lines)
}

/// What `text` has that `base` does not, in order. Line ends alone are no work.
pub fn work_lines(base: &Bytes, text: &Bytes) -> Vec<WorkLine> {
    let (Some(old), Some(new)) = (keyed_lines(base, LineKind::Removed), keyed_lines(text, LineKind::Added))
    else {
        return Vec::from_iter((base != text).then(|| WorkLine::of_object(ObjectId::of(text))));
    };
    let mut work = missing_from(&new, &old);
    // A line that is taken out must not be mistaken for the same line put in.
    work.extend(missing_from(&old, &new).into_iter().map(|line| WorkLine { key: !line.key, ..line }));
    work.extend(respaced_lines(&old, &new));
    if has_new_order(&old, &new) || (work.is_empty() && !split_lines(base).eq(split_lines(text))) {
        work.push(WorkLine::without_text(0, LineKind::Layout));
    }
    work
}

/// One piece of work for each line that both have, but with other spacing or quotes.
fn respaced_lines(old: &[WorkLine], new: &[WorkLine]) -> Vec<WorkLine> {
    let mut unmatched_by_text = HashMap::<&[u8], usize>::default();
    let mut unmatched_by_fingerprint = HashMap::<u64, u64>::default();
    for line in old {
        *unmatched_by_text.entry(&line.text).or_default() += 1;
        *unmatched_by_fingerprint.entry(line.fingerprint).or_default() += 1;
    }
    let mut changed = Vec::new();
    for line in new {
        match unmatched_by_text.get_mut(&*line.text) {
            Some(count) if *count > 0 => {
                *count -= 1;
                unmatched_by_fingerprint.entry(line.fingerprint).and_modify(|count| *count -= 1);
            }
            _ => changed.push(line),
        }
    }
    let mut respaced = Vec::new();
    for line in changed {
        if let Some(count) = unmatched_by_fingerprint.get_mut(&line.fingerprint).filter(|count| **count > 0) {
            let key = xxh3_64_with_seed(&line.fingerprint.to_le_bytes(), !*count);
            respaced.push(WorkLine { key, kind: LineKind::Layout, ..line.clone() });
            *count -= 1;
        }
    }
    respaced
}

/// Whether the lines that each of the two has exactly once are in another order.
fn has_new_order(old: &[WorkLine], new: &[WorkLine]) -> bool {
    let mut counts = HashMap::<u64, [usize; 2]>::default();
    for (side, lines) in [old, new].into_iter().enumerate() {
        for line in lines {
            counts.entry(line.fingerprint).or_default()[side] += 1;
        }
    }
    let is_in_both_once = |fingerprint: &u64| counts[fingerprint] == [1, 1];
    let old_order = old.iter().map(|line| line.fingerprint).filter(is_in_both_once);
    !old_order.eq(new.iter().map(|line| line.fingerprint).filter(is_in_both_once))
}

/// Those of `lines` that `others` lacks.
pub fn missing_from(lines: &[WorkLine], others: &[WorkLine]) -> Vec<WorkLine> {
    let keys: HashSet<_> = others.iter().map(|line| line.key).collect();
    let mut missing = Vec::from_iter(lines.iter().filter(|line| !keys.contains(&line.key)).cloned());
    // One job may hold such a list for each of very many files.
    missing.shrink_to_fit();
    missing
}

/// How many lines of work these are, as a person would count them. `None` if none of them is a line of text.
pub fn count_work<'a>(lines: impl Iterator<Item = &'a WorkLine> + Clone) -> Option<usize> {
    for kind in [LineKind::Added, LineKind::Removed, LineKind::Layout] {
        let mut long_lines = HashSet::default();
        let mut count = 0;
        for line in lines.clone().filter(|line| line.kind == kind && !line.text.is_empty()) {
            let is_clause = line.fingerprint != line.line_fingerprint;
            if !is_clause || long_lines.insert(line.line_fingerprint) {
                count += 1;
            }
        }
        if count > 0 {
            return Some(count);
        }
    }
    None
}

/// How many lines came, and how many went.
pub fn count_changes(before: &[u8], after: &[u8]) -> (usize, usize) {
    let mut surplus = HashMap::<&[u8], isize>::default();
    for (text, step) in [(after, 1), (before, -1)] {
        for line in split_lines(text) {
            *surplus.entry(line).or_default() += step;
        }
    }
    let total = |sign: isize| surplus.values().map(|count| (count * sign).max(0).unsigned_abs()).sum();
    (total(1), total(-1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(base: &'static str, text: &'static str) -> Vec<WorkLine> {
        work_lines(&base.into(), &text.into())
    }

    fn kinds(base: &'static str, text: &'static str) -> Vec<LineKind> {
        work(base, text).iter().map(|line| line.kind).collect()
    }

    #[test]
    fn work_is_what_the_base_lacks_and_line_ends_are_none() {
        use LineKind::*;
        assert_eq!(kinds("a\nb\n", "\u{feff}a\r\nb"), []);
        assert_eq!(kinds("a\nb\n", "a\nb\nb\n"), [Added]);
        assert_eq!(kinds("a + b\n", "a - b\n"), [Added, Removed]);
        assert_eq!(kinds("a = \"x\"\n", "  a='x'\n"), [Layout]);
        assert_eq!(kinds("a\n", "a\0"), [Whole]);
    }

    #[test]
    fn a_change_of_indentation_or_order_stays_work_beside_a_new_line() {
        use LineKind::*;
        assert_eq!(kinds("if a:\n  b\nc\n", "if a:\n  b\n  c\nd\n"), [Added, Layout]);
        assert_eq!(kinds("a\nb\n", "b\na\nc\n"), [Added, Layout]);
        assert_eq!(kinds("a\n  pass\nb\n", "pass\na\n  pass\nb\n"), [Added]);
        assert!(differ_in_nesting_alone(b"if a:\n  b\nc\n", b"if a:\n  b\n  c\n"));
        assert!(!differ_in_nesting_alone(b"if a:\n  b\nc\n", b"if a:\n    b\nc\n"));
    }

    #[test]
    fn of_a_long_line_only_the_new_clauses_are_work_and_they_count_as_one_line() {
        let old = String::from_iter((0..30).map(|number| format!("key{number}: old, ")));
        let new = old.replace("key7:", "one: new, two: new, key7:");
        let work = work_lines(&old.into(), &new.into());
        assert_eq!(Vec::from_iter(work.iter().map(|line| &*line.text)), [b" one: new,", b" two: new,"]);
        assert_eq!(count_work(work.iter()), Some(1));
    }
}
