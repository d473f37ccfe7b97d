//! A file's uncommitted work, as lines that can be recognised after a formatter has been over them. It does no I/O.

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{common::limits::MIB, project::history::ObjectId};

/// A larger file is one piece of work, as a binary one is.
pub const MAX_TEXT_BYTES: u64 = 4 * MIB as u64;
/// The same holds for a file with more lines.
const MAX_TEXT_LINES: usize = 100_000;

/// Tells a line from the other work in its file, even from an equal line.
pub type LineKey = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LineKind {
    /// The base does not have it.
    Added,
    /// It is a line of the base that the file does not have.
    Removed,
    /// It stands for a change of spacing or order alone.
    Layout,
    /// It stands for all of a file that has no lines to go by.
    Whole,
}

#[derive(Clone)]
pub struct WorkLine {
    pub key: LineKey,
    pub fingerprint: u64,
    pub kind: LineKind,
    text: Bytes,
}

impl WorkLine {
    pub fn whole(identity: u64) -> Self {
        Self { key: identity, fingerprint: identity, kind: LineKind::Whole, text: Bytes::new() }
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
        self.text.split(|byte| !is_in_word(*byte)).filter(|word| !word.is_empty())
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

/// The same for lines that differ only in white space and quotes. `None` for one that has nothing else.
pub fn fingerprint(line: &[u8]) -> Option<u64> {
    let bare = Vec::from_iter(line.iter().copied().filter(|byte| !is_decoration(*byte)));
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

/// The lines that have words, each with a key that counts the equal ones before it.
fn keyed_lines(text: &Bytes, kind: LineKind) -> Vec<WorkLine> {
    let mut counts = HashMap::<u64, u64>::default();
    let mut lines = Vec::new();
    for line in split_lines(text).filter(|line| line.iter().copied().any(is_in_word)) {
        let Some(fingerprint) = fingerprint(line) else { continue };
        let count = counts.entry(fingerprint).or_default();
        *count += 1;
        let key = xxh3_64_with_seed(&fingerprint.to_le_bytes(), *count);
        lines.push(WorkLine { key, fingerprint, kind, text: text.slice_ref(line) });
    }
    lines
}

/// What `text` has that `base` does not, in order. Line ends alone are no work.
pub fn work_lines(base: &Bytes, text: &Bytes) -> Vec<WorkLine> {
    if !has_lines(base) || !has_lines(text) {
        return Vec::from_iter((base != text).then(|| WorkLine::of_object(ObjectId::of(text))));
    }
    let old = keyed_lines(base, LineKind::Removed);
    let new = keyed_lines(text, LineKind::Added);
    let mut work = missing_from(&new, &old);
    // A line that is taken out must not be mistaken for the same line put in.
    work.extend(missing_from(&old, &new).into_iter().map(|line| WorkLine { key: !line.key, ..line }));
    if work.is_empty() && !split_lines(base).eq(split_lines(text)) {
        work.push(WorkLine { key: 0, fingerprint: 0, kind: LineKind::Layout, text: Bytes::new() });
    }
    work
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
    let of_kind = |kind| lines.clone().filter(|line| line.kind == kind).count();
    [LineKind::Added, LineKind::Removed].map(of_kind).into_iter().find(|count| *count > 0)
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
}
