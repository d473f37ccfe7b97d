//! A program's arguments, as options and operands.

use std::path::{Path, PathBuf};

use super::words::Word;
use crate::project::hooks::event::Use;

#[derive(Default)]
pub struct Options<'a> {
    /// Each by its letter or its long name, with its value.
    options: Vec<(&'a str, Option<&'a str>)>,
    pub operands: Vec<Option<&'a str>>,
    /// How many operands stand before `--`, if that is there.
    pub before_separator: Option<usize>,
}

impl<'a> Options<'a> {
    /// `valued` are the options that take a value.
    pub fn parse(words: &'a [Word], valued: &[&str]) -> Self {
        let mut parsed = Self::default();
        let mut words = words.iter().map(Option::as_deref);
        while let Some(word) = words.next() {
            match word {
                Some("--") => {
                    parsed.before_separator = Some(parsed.operands.len());
                    parsed.operands.extend(&mut words);
                }
                Some(long) if long.starts_with("--") => {
                    let (name, value) = long[2..]
                        .split_once('=')
                        .map_or((&long[2..], None), |(name, value)| (name, Some(value)));
                    parsed.options.push((
                        name,
                        value.or_else(|| valued.contains(&name).then(|| words.next()?).flatten()),
                    ));
                }
                Some(letters) if letters.starts_with('-') && letters != "-" => {
                    for (at, letter) in letters.char_indices().skip(1) {
                        let (name, rest) = letters[at..].split_at(letter.len_utf8());
                        if valued.contains(&name) {
                            parsed.options.push((
                                name,
                                Some(rest).filter(|rest| !rest.is_empty()).or_else(|| words.next()?),
                            ));
                            break;
                        }
                        parsed.options.push((name, None));
                    }
                }
                operand => parsed.operands.push(operand),
            }
        }
        parsed
    }

    /// `Some` if the option is there, with its value if that is known.
    pub fn option(&self, names: &[&str]) -> Option<Option<&'a str>> {
        self.values(names).next()
    }

    /// The value of each use of the option, if that is known.
    pub fn values(&self, names: &[&str]) -> impl Iterator<Item = Option<&'a str>> {
        self.options.iter().filter(|(name, _)| names.contains(name)).map(|(_, value)| *value)
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.option(names).is_some()
    }

    pub fn each(&self, how: impl Fn(&Path) -> Option<Use>) -> Vec<(PathBuf, Use)> {
        // An empty word names no file, though joined to a folder it would name all of that.
        let paths = self.operands.iter().flatten().filter(|path| !path.is_empty());
        paths.filter_map(|path| Some((path.into(), how(path.as_ref())?))).collect()
    }
}
