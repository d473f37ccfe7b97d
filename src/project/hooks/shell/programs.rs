//! What the common programs do to the files among their arguments.

use std::path::{Path, PathBuf};

use super::{options::Options, words::Word};
use crate::project::{history::RestoreKind, hooks::event::Use};

/// These write nothing, and print no file's text.
const SILENT: &[&str] = &[
    ":",
    "[",
    "basename",
    "cksum",
    "cmp",
    "date",
    "df",
    "dirname",
    "du",
    "echo",
    "exit",
    "export",
    "false",
    "file",
    "ls",
    "md5sum",
    "printf",
    "pwd",
    "readlink",
    "realpath",
    "seq",
    "set",
    "sha1sum",
    "sha256sum",
    "sleep",
    "stat",
    "test",
    "tree",
    "true",
    "type",
    "wc",
    "which",
];
/// These write nothing, and may print parts of the files that they are given.
const FILTERS: &[&str] = &["cut", "diff", "egrep", "fgrep", "grep", "jq", "rg", "tr"];

/// What one program does. Paths are as its arguments have them.
pub struct Effects {
    pub files: Vec<(PathBuf, Use)>,
    pub may_write: bool,
}

impl Effects {
    pub fn reading(files: Vec<(PathBuf, Use)>) -> Self {
        Self { files, may_write: false }
    }

    pub fn writing(files: Vec<(PathBuf, Use)>) -> Self {
        Self { files, may_write: true }
    }
}

/// The program and its arguments, without those that only run it, such as `sudo` and `timeout`. `None` if
/// one of those changes the folder.
pub fn unwrapped(mut words: &[Word]) -> Option<&[Word]> {
    while let Some((Some(program), mut rest)) = words.split_first() {
        // Each has the options that take a value, and a number of operands of its own.
        let (valued, operands): (&[&str], usize) = match program.rsplit('/').next()? {
            "builtin" | "nohup" | "setsid" | "time" => (&[], 0),
            "command" if rest.first().is_some_and(|flag| matches!(flag.as_deref(), Some("-v" | "-V"))) => {
                return Some(&[]);
            }
            "command" | "exec" => (&["-a"], 0),
            "doas" | "sudo" => (&["-u", "-g", "-p", "--user", "--group"], 0),
            "env" => (&["-u", "--unset"], 0),
            "nice" | "ionice" => (&["-n", "-c", "--adjustment"], 0),
            "stdbuf" => (&["-i", "-o", "-e"], 0),
            "timeout" => (&["-s", "-k", "--signal", "--kill-after"], 1),
            _ => break,
        };
        while let Some(Some(word)) = rest.first()
            && (word.starts_with('-') || word.contains('='))
        {
            if ["-C", "-D", "--chdir"].iter().any(|option| word.starts_with(option)) {
                return None;
            }
            rest = rest.get(if valued.contains(&word.as_str()) { 2 } else { 1 }..)?;
        }
        words = rest.get(operands..)?;
    }
    Some(words)
}

/// The script of `sh -c`.
pub fn inner_script(words: &[Word]) -> Option<&str> {
    let options = Options::parse(words, &["o", "O", "rcfile"]);
    options.has(&["c"]).then(|| *options.operands.first()?)?
}

/// Which of the commands that put files back `tidings` is given, if any.
pub fn restore_kind(words: &[Word]) -> Option<RestoreKind> {
    match words.first()?.as_deref()? {
        "restore" => Some(RestoreKind::Restore),
        "undo" => Some(RestoreKind::Undo),
        "redo" => Some(RestoreKind::Redo),
        _ => None,
    }
}

/// The folder that such a command is given as `--project`.
pub fn restored_project(words: &[Word]) -> Option<&str> {
    Options::parse(words, &["project", "into", "at", "session"]).option(&["project"])?
}

/// For a program that runs in `folder`.
pub fn effects(program: &str, words: &[Word], folder: &Path) -> Effects {
    let plain = Options::parse(words, &[]);
    let each = |options: &Options<'_>, how: Use| options.each(|_| Some(how.clone()));
    match program {
        _ if SILENT.contains(&program) => Effects::reading(Vec::new()),
        _ if FILTERS.contains(&program) => Effects::reading(mentions(words)),
        "cat" | "nl" | "tac" => Effects::reading(each(&plain, Use::Read)),
        "head" | "tail" => {
            Effects::reading(each(&Options::parse(words, &["n", "c", "lines", "bytes"]), Use::Read))
        }
        "find" => {
            let acts = |word: &Word| {
                word.as_ref().is_none_or(|word| {
                    ["-delete", "-exec", "-ok", "-fp", "-fls"].iter().any(|action| word.starts_with(action))
                })
            };
            Effects { files: Vec::new(), may_write: words.iter().any(acts) }
        }
        "sed" => sed(words),
        "tee" if plain.has(&["a", "append"]) => Effects::writing(each(&plain, Use::Modify)),
        "tee" => Effects::writing(each(&plain, Use::Replace(None))),
        "touch" => Effects::writing(each(&Options::parse(words, &["d", "t", "r"]), Use::Modify)),
        "truncate" => {
            let options = Options::parse(words, &["s", "size", "r", "reference"]);
            let empties = options.option(&["s", "size"]) == Some(Some("0"));
            Effects::writing(each(&options, if empties { Use::Replace(None) } else { Use::Modify }))
        }
        "rm" | "unlink" => Effects::writing(plain.each(|path| {
            let is_folder = folder.join(path).symlink_metadata().is_ok_and(|found| found.is_dir());
            (!is_folder || plain.has(&["r", "R", "recursive"])).then_some(Use::Delete)
        })),
        "cp" | "mv" => Effects::writing(copy_or_move(words, folder, program == "mv").unwrap_or_default()),
        _ => Effects::writing(mentions(words)),
    }
}

/// All in the words that may be a file's name, also inside a script.
pub fn mentions(words: &[Word]) -> Vec<(PathBuf, Use)> {
    let is_separator = |character: char| character.is_whitespace() || "'\"()[]{},;:=<>|".contains(character);
    let mut paths = Vec::new();
    for word in words.iter().flatten() {
        paths.push(word.as_str());
        paths.extend(
            word.split(is_separator).filter(|part| part.contains(['.', '/']) && part.len() < word.len()),
        );
    }
    paths.into_iter().filter(|path| !path.starts_with('-')).map(|path| (path.into(), Use::Mention)).collect()
}

fn sed(words: &[Word]) -> Effects {
    const SCRIPT: [&str; 4] = ["e", "expression", "f", "file"];
    let mut options = Options::parse(words, &SCRIPT);
    // BSD's `-i` takes the suffix for a backup as a word of its own, and an empty one means none.
    options.operands.retain(|operand| *operand != Some(""));
    if !options.has(&SCRIPT) && !options.operands.is_empty() {
        options.operands.remove(0);
    }
    if options.has(&["i", "in-place"]) {
        Effects::writing(options.each(|_| Some(Use::Modify)))
    } else {
        Effects::reading(options.each(|_| Some(Use::Read)))
    }
}

fn copy_or_move(words: &[Word], folder: &Path, is_move: bool) -> Option<Vec<(PathBuf, Use)>> {
    let mut arguments = Options::parse(words, &["t", "target-directory", "S", "suffix"]);
    let named_folder = arguments.option(&["t", "target-directory"]);
    let target = named_folder.or_else(|| arguments.operands.pop())??;
    let is_into_folder =
        if arguments.has(&["T", "no-target-directory"]) { Some(false) } else { named_folder.map(|_| true) };
    // These keep what is there, or may.
    let is_careful = arguments.has(&["n", "no-clobber", "i", "interactive", "u", "update", "b", "backup"]);
    let mut files = if is_move { arguments.each(|_| Some(Use::MoveAway)) } else { Vec::new() };
    for path in destinations(&arguments.operands, target, is_into_folder, folder).into_iter().flatten() {
        files.push((path, if is_careful { Use::Modify } else { Use::Replace(None) }));
    }
    Some(files)
}

/// Where each source ends up, if that is known. `is_into_folder` is given if an option decides it.
pub fn destinations(
    sources: &[Option<&str>],
    target: &str,
    is_into_folder: Option<bool>,
    folder: &Path,
) -> Vec<Option<PathBuf>> {
    let is_into_folder = is_into_folder
        .unwrap_or_else(|| target.ends_with('/') || sources.len() > 1 || folder.join(target).is_dir());
    let destination = |source: &Option<&str>| {
        if is_into_folder {
            Some(Path::new(target).join(Path::new((*source)?).file_name()?))
        } else {
            Some(target.into())
        }
    };
    sources.iter().map(destination).collect()
}
