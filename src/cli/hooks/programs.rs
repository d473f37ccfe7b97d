//! What the common programs do to the files among their arguments.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use super::{event::Use, shell::Word};

#[derive(Default)]
struct Arguments<'a> {
    /// Each by its letter or its long name, with its value.
    options: Vec<(&'a str, Option<&'a str>)>,
    operands: Vec<Option<&'a str>>,
}

impl<'a> Arguments<'a> {
    /// `valued` are the options that take a value.
    fn parse(words: &'a [Word], valued: &[&str]) -> Self {
        let (mut parsed, mut words) = (Self::default(), words.iter().map(Option::as_deref));
        while let Some(word) = words.next() {
            match word {
                Some("--") => parsed.operands.extend(&mut words),
                Some(long) if long.starts_with("--") => {
                    let (name, value) = long[2..]
                        .split_once('=')
                        .map_or((&long[2..], None), |(name, value)| (name, Some(value)));
                    parsed.options.push((
                        name,
                        value.or_else(|| valued.contains(&name).then(|| words.next()?).flatten()),
                    ));
                }
                Some(letters) if letters.starts_with('-') => {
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
    fn option(&self, names: &[&str]) -> Option<Option<&'a str>> {
        self.options.iter().find(|(name, _)| names.contains(name)).map(|(_, value)| *value)
    }

    fn has(&self, names: &[&str]) -> bool {
        self.option(names).is_some()
    }

    fn each(&self, how: impl Fn(&Path) -> Option<Use>) -> Vec<(PathBuf, Use)> {
        self.operands.iter().flatten().filter_map(|path| Some((path.into(), how(path.as_ref())?))).collect()
    }
}

/// Paths are as the arguments have them, for a program that runs in `folder`.
pub fn files(program: &str, words: &[Word], folder: &Path) -> Vec<(PathBuf, Use)> {
    let plain = Arguments::parse(words, &[]);
    match program {
        "cat" | "nl" => plain.each(|_| Some(Use::Read)),
        "head" | "tail" => {
            Arguments::parse(words, &["n", "c", "lines", "bytes"]).each(|_| Some(Use::ReadPart))
        }
        "tee" if plain.has(&["a", "append"]) => plain.each(|_| Some(Use::Edit(Vec::new()))),
        "tee" => plain.each(|_| Some(Use::Replace(None))),
        "rm" => plain.each(|path| {
            let is_folder = folder.join(path).symlink_metadata().is_ok_and(|found| found.is_dir());
            (!is_folder || plain.has(&["r", "R", "recursive"])).then_some(Use::Delete)
        }),
        "sed" => sed(words, folder),
        "cp" | "mv" => copy_or_move(words, folder, program == "mv").unwrap_or_default(),
        _ => Vec::new(),
    }
}

fn sed(words: &[Word], folder: &Path) -> Vec<(PathBuf, Use)> {
    const SCRIPT: [&str; 4] = ["e", "expression", "f", "file"];
    let mut arguments = Arguments::parse(words, &SCRIPT);
    let script = arguments
        .option(&SCRIPT)
        .or_else(|| (!arguments.operands.is_empty()).then(|| arguments.operands.remove(0)))
        .flatten();
    if arguments.has(&["i", "in-place"]) {
        return arguments.each(|_| Some(Use::Edit(Vec::new())));
    }
    let last_line =
        script.and_then(
            |script| if script == "p" { Some("$") } else { script.strip_prefix("1,")?.strip_suffix('p') },
        );
    let is_whole = |path: &Path| {
        let lines = last_line?.parse().ok().filter(|_| arguments.operands.len() == 1 && path.is_file())?;
        Some(BufReader::new(std::fs::File::open(path).ok()?).split(b'\n').nth(lines).is_none())
    };
    arguments.each(|path| {
        Some(if last_line == Some("$") || is_whole(&folder.join(path)) == Some(true) {
            Use::Read
        } else {
            Use::ReadPart
        })
    })
}

fn copy_or_move(words: &[Word], folder: &Path, is_move: bool) -> Option<Vec<(PathBuf, Use)>> {
    let mut arguments = Arguments::parse(words, &["t", "target-directory", "S", "suffix"]);
    let named_folder = arguments.option(&["t", "target-directory"]);
    let target = named_folder.or_else(|| arguments.operands.pop())??;
    let is_into_folder = !arguments.has(&["T", "no-target-directory"])
        && (named_folder.is_some()
            || target.ends_with('/')
            || arguments.operands.len() > 1
            || folder.join(target).is_dir());
    // These keep what is there, or may.
    let is_careful = arguments.has(&["n", "no-clobber", "i", "interactive", "u", "update", "b", "backup"]);
    let mut files = if is_move { arguments.each(|_| Some(Use::MoveAway)) } else { Vec::new() };
    for source in &arguments.operands {
        let inside =
            source.and_then(|source| Path::new(source).file_name()).map(|name| Path::new(target).join(name));
        let destination = if is_into_folder { inside } else { Some(target.into()) };
        files.extend(
            destination
                .map(|path| (path, if is_careful { Use::Edit(Vec::new()) } else { Use::Replace(None) })),
        );
    }
    Some(files)
}
