//! Three-way merges of files' bytes, line by line and in any encoding. It does no I/O.

use similar::{MergeResolution, TextMerge};

/// How bytes are turned into text and back without a change.
#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    /// Each byte is one character. That finds the lines of UTF-8, and of every other superset of ASCII.
    Bytes,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    fn of(bytes: &[u8]) -> Self {
        match bytes {
            [0xff, 0xfe, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] => Self::Utf16Be,
            _ => Self::Bytes,
        }
    }

    /// `None` if the bytes are no text in this encoding.
    fn decode(self, bytes: &[u8]) -> Option<String> {
        let text = match (self, bytes.as_chunks()) {
            _ if !bytes.is_empty() && Self::of(bytes) != self => return None,
            (Self::Bytes, _) => bytes.iter().copied().map(char::from).collect(),
            (Self::Utf16Le, (units, [])) => from_utf16(units, u16::from_le_bytes)?,
            (Self::Utf16Be, (units, [])) => from_utf16(units, u16::from_be_bytes)?,
            _ => return None,
        };
        (!text.contains('\0')).then_some(text)
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Bytes => text.chars().map(|character| character as u8).collect(),
            Self::Utf16Le => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

fn from_utf16(units: &[[u8; 2]], read: fn([u8; 2]) -> u16) -> Option<String> {
    char::decode_utf16(units.iter().copied().map(read)).collect::<Result<_, _>>().ok()
}

fn decode_all(versions: [&[u8]; 3]) -> Option<(Encoding, [String; 3])> {
    let encoding = Encoding::of(versions.into_iter().find(|bytes| !bytes.is_empty()).unwrap_or_default());
    let [first, second, third] = versions.map(|bytes| encoding.decode(bytes));
    Some((encoding, [first?, second?, third?]))
}

/// Both sides' changes to `base`. `None` if they conflict, or if a file that is not text needs merging.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    if ours == base || ours == theirs {
        return Some(theirs.into());
    }
    if theirs == base {
        return Some(ours.into());
    }
    let (encoding, [base, ours, theirs]) = decode_all([base, ours, theirs])?;
    let merged = TextMerge::from_lines(&base, &ours, &theirs);
    (!merged.is_conflicted()).then(|| encoding.encode(&merged.to_string()))
}

/// A change that discarded work.
pub struct Loss<'a> {
    /// What the work was made on.
    pub base: &'a [u8],
    pub before: &'a [u8],
    pub after: &'a [u8],
    /// `after` is a commit's, so none of its lines may be taken out.
    pub is_after_committed: bool,
}

impl Loss<'_> {
    /// The file as it was before, less the changes that were lost. Its difference to `before` is exactly those.
    ///
    /// Where a call wrote over the work, its own text stays in, so that a restore replaces that text.
    pub fn without_lost_changes(&self) -> Vec<u8> {
        let Some((encoding, [base, before, after])) = decode_all([self.base, self.before, self.after]) else {
            return if self.is_after_committed { self.base } else { self.after }.into();
        };
        let merged = TextMerge::from_lines(&base, &before, &after);
        let mut text = String::new();
        for region in merged.regions() {
            let takes_after = match region.resolution() {
                MergeResolution::Both => true,
                MergeResolution::Conflict => !self.is_after_committed,
                _ => false,
            };
            if takes_after {
                text.extend(region.theirs_range().filter_map(|line| merged.theirs_line(line)));
            } else {
                text.extend(region.base_range().filter_map(|line| merged.base_line(line)));
            }
        }
        encoding.encode(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character stands for a line.
    fn lines(letters: &str) -> Vec<u8> {
        letters.bytes().flat_map(|letter| [letter, b'\n']).collect()
    }

    #[test]
    fn only_the_lost_changes_are_applied() {
        for (case, base, before, after, is_after_committed, present, expected) in [
            ("a plain discard", "abc", "abcW", "abc", true, "abc", Some("abcW")),
            ("a new commit stays", "abc", "abcW", "Ubc", true, "Ubc", Some("UbcW")),
            ("a new commit conflicts", "abc", "Wbc", "Ubc", true, "Ubc", None),
            ("the call's own line stays", "abc", "abcW", "Abc", false, "Abc", Some("AbcW")),
            ("the call wrote over the work", "abc", "abcW", "A", false, "A", Some("abcW")),
            ("work that was given up later", "abc", "QabcW", "Qabc", false, "abc", Some("abcW")),
            ("a new file", "", "VW", "A", false, "A", Some("VW")),
            ("a new file that a commit has too", "", "W", "U", true, "U", None),
        ] {
            let [base, before, after, present] = [base, before, after, present].map(lines);
            let loss = Loss { base: &base, before: &before, after: &after, is_after_committed };
            assert_eq!(merge(&loss.without_lost_changes(), &present, &before), expected.map(lines), "{case}");
        }
    }

    #[test]
    fn text_is_merged_in_any_encoding_and_other_bytes_are_not() {
        // In UTF-16, each of the last two letters has the byte of a line break.
        let texts = ["a\r\nb\r\nĊਊ", "é\r\nb\r\nĊਊ", "a\r\nb\r\nਊĊ", "é\r\nb\r\nਊĊ"];
        for encoding in [Encoding::Utf16Le, Encoding::Utf16Be] {
            let [base, ours, theirs, both] = texts.map(|text| encoding.encode(&format!("\u{feff}{text}")));
            assert_eq!(merge(&base, &ours, &theirs), Some(both));
        }
        assert_eq!(merge(b"a\nb\nc", b"\xe9\nb\nc", b"a\nb\n\x85").unwrap(), b"\xe9\nb\n\x85");
        assert_eq!(merge(b"a\n\0\nc", b"A\n\0\nc", b"a\n\0\nC"), None);
    }
}
