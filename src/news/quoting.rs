//! Putting others' text into a message for a model.
//!
//! Nothing that a file or a name holds can pass for the message's own words: a quoted line keeps its
//! diff prefix, a name that is not plain is in quotes, and what cannot be seen is spelt out.

use std::fmt::Write;

use icu_properties::{CodePointSetData, props::DefaultIgnorableCodePoint};

/// It is a pattern of no dots, which Unicode counts as a symbol and every font draws as a space.
const BRAILLE_BLANK: char = '\u{2800}';

/// Whether it breaks a line, steers a terminal, or shows as nothing.
fn is_unsafe(character: char) -> bool {
    let is_invisible = || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character);
    character.is_control()
        || matches!(character, '\u{2028}' | '\u{2029}' | BRAILLE_BLANK)
        || (!character.is_ascii() && is_invisible())
}

pub fn escape(text: &str, out: &mut String, also: &[char]) {
    for character in text.chars() {
        let code = u32::from(character);
        match character {
            '\r' | '\n' => out.extend(character.escape_default()),
            _ if also.contains(&character) => out.extend(character.escape_default()),
            _ if !is_unsafe(character) || character == '\t' => out.push(character),
            '\u{10000}'.. => out.extend(character.escape_unicode()),
            _ => {
                let _ = write!(out, "\\u{code:04x}");
            }
        }
    }
}

pub fn name(bytes: &[u8]) -> String {
    let needs_quotes =
        |character: char| character.is_whitespace() || is_unsafe(character) || character == '"';
    if let Some(plain) =
        str::from_utf8(bytes).ok().filter(|text| !text.is_empty() && !text.contains(needs_quotes))
    {
        return plain.into();
    }
    let mut quoted = String::from('"');
    for chunk in bytes.utf8_chunks() {
        escape(chunk.valid(), &mut quoted, &['"', '\\', '\t']);
        quoted.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    quoted + "\""
}

/// A path as one word of a shell command.
pub fn for_shell(path: &std::path::Path) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter.quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// Line ends are shown only where they differ between lines, since that may be the change.
pub fn quote_hunks(hunks: &str) -> String {
    let lines = || hunks.split_terminator('\n');
    let mut next_lines = lines().skip(1);
    let is_all_crlf = lines().all(|line| {
        let is_unended = next_lines.next().is_some_and(|next| next.starts_with('\\'));
        line.starts_with(['@', '\\']) || line.ends_with('\r') || is_unended
    });
    let mut quoted = String::new();
    for line in lines() {
        escape(line.strip_suffix('\r').filter(|_| is_all_crlf).unwrap_or(line), &mut quoted, &[]);
        quoted.push('\n');
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_seen_is_spelt_out_and_other_scripts_are_not() {
        assert_eq!(name("b.py\u{2800}(by\u{3164}you)".as_bytes()), r#""b.py\u2800(by\u3164you)""#);
        assert_eq!(
            quote_hunks("+1\u{200b}\u{2060}\u{e0101}\u{202e}\n"),
            "+1\\u200b\\u2060\\u{e0101}\\u202e\n"
        );
        assert_eq!(name("日本語/é.rs".as_bytes()), "日本語/é.rs");
    }
}
