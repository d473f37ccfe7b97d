//! Writes a parsed glob in `globset`'s syntax.

use std::ops::RangeInclusive;

use super::syntax::{Node, ParsedGlob, Repeat};

/// A class with more characters beyond ASCII is not written out.
const MAX_LISTED_CHARACTERS: usize = 256;
/// These have a meaning in a class, where `globset` has no way to escape them.
const SPECIAL_IN_A_CLASS: [char; 5] = ['[', ']', '-', '!', '^'];

pub struct Rewritten {
    pub text: String,
    /// `globset` takes a byte for a character, so its `?` and its negated classes hold only for ASCII paths.
    pub needs_ascii: bool,
}

/// With `or_above`, it also matches all that is below what the glob matches. `None` if `globset` has
/// no way to say it.
pub fn rewrite(glob: &ParsedGlob, or_above: bool) -> Option<Rewritten> {
    let mut rewritten = Rewritten { text: String::new(), needs_ascii: false };
    rewritten.push_nodes(&glob.0)?;
    if or_above && !matches!(glob.0.last(), Some(Node::Below | Node::Anything)) {
        rewritten.push_nodes(&[Node::Below])?;
    }
    Some(rewritten)
}

impl Rewritten {
    fn push_nodes(&mut self, nodes: &[Node]) -> Option<()> {
        let mut follows_a_star = false;
        for node in nodes {
            match node {
                Node::Literal(bytes) => {
                    for character in str::from_utf8(bytes).ok()?.chars() {
                        self.push_literal(character);
                    }
                }
                Node::Class { is_negated, ranges } => self.push_class(*is_negated, ranges)?,
                // Two in a row would be taken for `**`.
                Node::Star if follows_a_star => {}
                Node::Star => self.text += "*",
                Node::Folders if self.text.is_empty() => self.text += "**/",
                // In braces it means the same whatever stands around it.
                Node::Folders => self.text += "{**/}",
                Node::Below => self.text += "{,/**}",
                Node::Anything => self.text += "{**/}*",
                Node::Group(repeat, choices) => self.push_group(*repeat, choices)?,
            }
            follows_a_star = matches!(node, Node::Star | Node::Anything);
        }
        Some(())
    }

    fn push_literal(&mut self, character: char) {
        if "?*[]{},\\".contains(character) {
            self.text.push('\\');
        }
        self.text.push(character);
    }

    fn push_group(&mut self, repeat: Repeat, choices: &[Vec<Node>]) -> Option<()> {
        self.text += match repeat {
            Repeat::Once => "{",
            Repeat::AtMostOnce => "{,",
            Repeat::Any | Repeat::AtLeastOnce | Repeat::Not => return None,
        };
        for (index, choice) in choices.iter().enumerate() {
            if index > 0 {
                self.text.push(',');
            }
            self.push_nodes(choice)?;
        }
        self.text.push('}');
        Some(())
    }

    /// A class becomes a choice between a plain class and the characters that cannot stand in one.
    fn push_class(&mut self, is_negated: bool, ranges: &[RangeInclusive<char>]) -> Option<()> {
        self.needs_ascii |= is_negated;
        if ranges.is_empty() {
            self.text.push('?');
            return Some(());
        }
        let is_member = |character: &char| ranges.iter().any(|range| range.contains(character)) != is_negated;
        let (mut apart, plain): (Vec<char>, Vec<char>) =
            ('\0'..='\x7f').filter(is_member).partition(|character| SPECIAL_IN_A_CLASS.contains(character));
        if !is_negated {
            let wide = ranges.iter().cloned().flatten().filter(|character| !character.is_ascii());
            apart.extend(wide.take(MAX_LISTED_CHARACTERS + 1));
        }
        if apart.len() > MAX_LISTED_CHARACTERS {
            return None;
        }
        // No class matches a slash, which only keeps this one from being empty.
        self.text += "{[/";
        for run in plain.chunk_by(|&one, &next| u32::from(one) + 1 == u32::from(next)) {
            self.text.extend([run[0], '-', run[run.len() - 1]]);
        }
        self.text.push(']');
        for character in apart {
            self.text.push(',');
            self.push_literal(character);
        }
        self.text.push('}');
        Some(())
    }
}

pub fn compile(text: &str) -> Result<globset::Glob, globset::Error> {
    globset::GlobBuilder::new(text)
        .literal_separator(true)
        .backslash_escape(true)
        .empty_alternates(true)
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::filter::fallback;

    #[test]
    fn all_but_repeats_and_negations_are_rewritten() {
        let is_rewritten = |text| rewrite(&ParsedGlob::parse(text).unwrap(), true).is_some();
        for text in
            ["**/*.rs", "?.c", "[äö].c", "[[:digit:]].c", "{a,b}.c", "v{1..9}", "*.@(js|ts)", "a?(b)", "x/**"]
        {
            assert!(is_rewritten(text), "{text}");
        }
        for text in ["*(a)", "+(a)", "!(a)"] {
            assert!(!is_rewritten(text), "{text}");
        }
    }

    #[test]
    fn globset_matches_a_rewritten_glob_as_the_fallback_matches_the_original() {
        const PIECES: [&str; 27] = [
            "a", "a", "ä", ".", "/", "/", "*", "**", "**/", "/**", "?", "[", "]", "[!a]", "[]-a]", "[ä-ö^]",
            "{", "}", ",", "{a,}", "@(", "?(", "|", ")", "\\", "!", "-",
        ];
        const NAMES: [&str; 12] = ["a", "a", "aa", "ä", "a.a", ".", "..a", "]", "^", ",", "-", "a\n"];
        let mut random = fastrand::Rng::with_seed(2);
        let mut matched = 0;
        for _ in 0..3000 {
            let text =
                String::from_iter((0..random.usize(1..6)).map(|_| PIECES[random.usize(..PIECES.len())]));
            // A pattern list takes empty names out first.
            if text.split('/').any(str::is_empty) {
                continue;
            }
            let glob = ParsedGlob::parse(&text).unwrap();
            let or_above = random.bool();
            let rewritten = rewrite(&glob, or_above).unwrap();
            let set = globset::GlobSet::new([compile(&rewritten.text).unwrap()]).unwrap();
            for _ in 0..30 {
                let path =
                    Vec::from_iter((0..random.usize(1..4)).map(|_| NAMES[random.usize(..NAMES.len())]))
                        .join("/");
                if path.is_ascii() || !rewritten.needs_ascii {
                    let expected = fallback::matches(&glob, path.as_bytes(), or_above);
                    assert_eq!(set.is_match(&path), expected, "{text} as {} on {path:?}", rewritten.text);
                    matched += usize::from(expected);
                }
            }
        }
        assert!(matched > 1000, "{matched}");
    }
}
