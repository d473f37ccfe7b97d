//! The words of a line in any script, and the clauses of a long line. It does no I/O.

use std::ops::Range;

use icu_properties::{CodePointMapData, props::LineBreak};

/// A longer line is judged clause by clause, so that dropping a part of it shows.
pub const LONG_LINE_BYTES: usize = 160;
/// A clause has at least two words, so that renaming one of them loses nothing.
const CLAUSE_WORDS: Range<usize> = 2..32;
const CLAUSE_ENDS: [&str; 7] = [",", ";", ". ", "，", "；", "。", "、"];

/// Whether the character is of a script that puts no spaces between words, such as Chinese or Thai.
fn is_word_by_itself(character: char) -> bool {
    let class = CodePointMapData::<LineBreak>::new().get(character);
    [LineBreak::Ideographic, LineBreak::ConditionalJapaneseStarter, LineBreak::ComplexContext]
        .contains(&class)
}

/// Where the words are. In a legacy encoding, each byte that is not UTF-8 stands for a word.
pub fn word_ranges(line: &[u8]) -> Vec<Range<usize>> {
    let mut words = Vec::<Range<usize>>::new();
    let mut position = 0;
    for chunk in line.utf8_chunks() {
        let mut is_in_word = false;
        for character in chunk.valid().chars() {
            let next = position + character.len_utf8();
            if !character.is_ascii() && is_word_by_itself(character) {
                words.push(position..next);
                is_in_word = false;
            } else if character.is_alphanumeric() || character == '_' {
                match words.last_mut() {
                    Some(word) if is_in_word => word.end = next,
                    _ => words.push(position..next),
                }
                is_in_word = true;
            } else {
                is_in_word = false;
            }
            position = next;
        }
        for _ in chunk.invalid() {
            words.push(position..position + 1);
            position += 1;
        }
    }
    words
}

/// A long line's clauses, which together are all of it. They end where a formatter would break the line.
pub fn clauses(line: &[u8]) -> Vec<&[u8]> {
    let words = word_ranges(line);
    let mut clauses = Vec::new();
    let mut start = 0;
    let mut count = 0;
    for pair in words.windows(2) {
        count += 1;
        let gap = pair[0].end..pair[1].start;
        let after_mark = |mark: &&str| {
            let offset = line[gap.clone()].windows(mark.len()).position(|bytes| bytes == mark.as_bytes())?;
            Some(gap.start + offset + mark.len())
        };
        let end = match CLAUSE_ENDS.iter().find_map(after_mark) {
            Some(end) if count >= CLAUSE_WORDS.start => end,
            _ if count >= CLAUSE_WORDS.end => gap.end,
            _ => continue,
        };
        clauses.push(&line[start..end]);
        start = end;
        count = 0;
    }
    clauses.push(&line[start..]);
    clauses
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_found_in_any_script() {
        for (line, expected) in [
            (&b"total_2 = f(x)"[..], "total_2|f|x"),
            ("größe: Привет, мир".as_bytes(), "größe|Привет|мир"),
            ("退款abc。ไทย".as_bytes(), "退|款|abc|ไ|ท|ย"),
            (b"caf\xe9 noir", "caf|\u{fffd}|noir"),
        ] {
            let words = word_ranges(line).into_iter().map(|word| String::from_utf8_lossy(&line[word]));
            assert_eq!(Vec::from_iter(words).join("|"), expected);
        }
    }

    #[test]
    fn a_clause_ends_at_a_mark_once_it_has_two_words() {
        for (line, expected) in [
            (r#"{"a": "b c", "d": [1, 2, 3]}"#, r#"{"a": "b c",| "d": [1,| 2, 3]}"#),
            ("It is 1.5 m. Yes, it is.", "It is 1.5 m. |Yes, it is."),
            ("七天之内，提交。", "七天之内，|提交。"),
        ] {
            let clauses = clauses(line.as_bytes()).into_iter().map(String::from_utf8_lossy);
            assert_eq!(Vec::from_iter(clauses).join("|"), expected);
        }
    }
}
