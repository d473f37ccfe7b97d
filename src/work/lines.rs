//! A file's uncommitted work, as lines that can be recognised after a formatter has been over them. It does no I/O.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{history::ObjectId, limits::MIB};

/// A larger file is one piece of work, as a binary one is.
pub const MAX_TEXT_BYTES: u64 = 4 * MIB as u64;
/// A formatter may spread one line over so many on either side.
const WINDOW_LINES: usize = 6;
/// For each word of a line that went, so many new lines that have it are tried.
const CANDIDATES_PER_WORD: usize = 8;
const MAX_WORDS_TRIED: usize = 8;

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

    fn words(&self) -> impl Iterator<Item = &[u8]> {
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

/// Whether a formatter could have made one of the other.
pub fn differ_in_layout_at_most(one: &[u8], other: &[u8]) -> bool {
    let is_kept = |byte: &&u8| !is_decoration(**byte) && !matches!(byte, b',' | b';' | b'(' | b')');
    one.iter().filter(is_kept).eq(other.iter().filter(is_kept))
}

/// The lines that have words, each with a key that counts the equal ones before it.
fn keyed_lines(text: &Bytes, kind: LineKind) -> Vec<WorkLine> {
    let mut counts = HashMap::<u64, u64>::new();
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
    if !is_text(base) || !is_text(text) {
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
    lines.iter().filter(|line| !keys.contains(&line.key)).cloned().collect()
}

/// How many lines came, and how many went.
pub fn count_changes(before: &[u8], after: &[u8]) -> (usize, usize) {
    let mut surplus = HashMap::<&[u8], isize>::new();
    for (text, step) in [(after, 1), (before, -1)] {
        for line in split_lines(text) {
            *surplus.entry(line).or_default() += step;
        }
    }
    let total = |sign: isize| surplus.values().map(|count| (count * sign).max(0).unsigned_abs()).sum();
    (total(1), total(-1))
}

/// New lines, among which old ones are looked for.
pub struct NewLines<'a> {
    lines: Vec<&'a WorkLine>,
    by_fingerprint: HashMap<u64, Vec<usize>>,
    by_word: HashMap<&'a [u8], Vec<usize>>,
}

/// Where a line lives on, as indices of the new lines.
pub enum Survival {
    Unchanged(Vec<usize>),
    Reworded(Vec<usize>),
}

impl<'a> NewLines<'a> {
    pub fn new(lines: Vec<&'a WorkLine>) -> Self {
        let mut by_fingerprint = HashMap::<_, Vec<_>>::new();
        let mut by_word = HashMap::<_, Vec<_>>::new();
        for (index, line) in lines.iter().enumerate() {
            if matches!(line.kind, LineKind::Added | LineKind::Whole) {
                by_fingerprint.entry(line.fingerprint).or_default().push(index);
                for word in line.words() {
                    by_word.entry(word).or_default().push(index);
                }
            }
        }
        Self { lines, by_fingerprint, by_word }
    }

    /// `None` if the line is lost: under half of its words remain in any one place outside `earlier`.
    pub fn find(&self, old: &WorkLine, earlier: &Range<usize>) -> Option<Survival> {
        let first_few = |places: &[usize]| {
            let start = places.partition_point(|place| *place < earlier.start);
            let end = places.partition_point(|place| *place < earlier.end);
            // Those in the file itself come first.
            Vec::from_iter(places[end..].iter().chain(&places[..start]).copied().take(CANDIDATES_PER_WORD))
        };
        let equal =
            self.by_fingerprint.get(&old.fingerprint).map(|places| first_few(places)).unwrap_or_default();
        if !equal.is_empty() {
            return Some(Survival::Unchanged(equal));
        }
        let words: HashSet<_> = old.words().collect();
        let mut places = Vec::from_iter(words.iter().filter_map(|word| self.by_word.get(word)));
        places.sort_by_key(|places| (places.len(), places[0]));
        let candidates = places.iter().take(MAX_WORDS_TRIED).flat_map(|places| first_few(places));
        let pieces = candidates.map(|middle| self.pieces_around(middle, &words, earlier));
        let (found, pieces) = pieces.max_by_key(|(found, _)| *found)?;
        (2 * found >= words.len()).then_some(Survival::Reworded(pieces))
    }

    /// The line at `middle` and those near it that are mostly made of these words, with how many of the words they have.
    fn pieces_around(
        &self,
        middle: usize,
        words: &HashSet<&[u8]>,
        earlier: &Range<usize>,
    ) -> (usize, Vec<usize>) {
        let mut found = HashSet::new();
        let mut pieces = Vec::new();
        for index in middle.saturating_sub(WINDOW_LINES)..self.lines.len().min(middle + WINDOW_LINES + 1) {
            let line = self.lines[index];
            let shared = Vec::from_iter(line.words().filter(|word| words.contains(word)));
            let is_piece = !earlier.contains(&index)
                && line.kind == LineKind::Added
                && 2 * shared.len() > line.words().count();
            if index == middle || is_piece {
                found.extend(shared);
                pieces.push(index);
            }
        }
        (found.len(), pieces)
    }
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
    fn a_line_is_lost_if_under_half_of_its_words_remain() {
        let old = work("", "total = price(item, tax) + shipping\n");
        for (new, survives) in [
            ("total=price(item,tax)+shipping\n", true),
            ("total = cost(item, tax) + shipping\n", true),
            ("total = (\n  price(\n    item,\n    tax,\n  )\n  + shipping\n)\n", true),
            ("total = 0\n", false),
            ("for item in a b c\nlet tax be d e\nset total to f g\n", false),
            ("", false),
        ] {
            let new_lines = work("", new);
            assert_eq!(
                NewLines::new(new_lines.iter().collect()).find(&old[0], &(0..0)).is_some(),
                survives,
                "{new}"
            );
        }
    }
}
