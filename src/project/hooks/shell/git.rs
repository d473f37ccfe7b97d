//! What git's commands throw away.

use std::path::{Path, PathBuf};

use super::{
    options::Options,
    programs::{Effects, copy_or_move, mentions},
    words::Word,
};
use crate::project::{hooks::event::Use, work::Discard};

const READING: &[&str] =
    &["blame", "cat-file", "diff", "grep", "log", "ls-files", "ls-tree", "rev-parse", "show", "status"];

/// What earlier commands of the same line have put away, so that discarding it loses nothing.
#[derive(Default)]
pub struct Saved {
    tracked: bool,
    untracked: bool,
}

pub fn effects(mut words: &[Word], folder: &Path, saved: &mut Saved) -> Effects {
    let mut folder = folder.to_path_buf();
    loop {
        match words {
            [Some(flag), Some(inside), rest @ ..] if flag == "-C" => {
                folder.push(inside);
                words = rest;
            }
            [Some(flag), Some(_), rest @ ..] if flag == "-c" => words = rest,
            [Some(flag), rest @ ..]
                if matches!(flag.as_str(), "--no-pager" | "-P" | "--no-optional-locks") =>
            {
                words = rest
            }
            _ => break,
        }
    }
    let Some((Some(verb), words)) = words.split_first() else { return Effects::writing(Vec::new()) };
    let mut effects = if READING.contains(&verb.as_str()) {
        Effects::reading(mentions(words))
    } else {
        Effects::writing(discards(verb, words, &folder, saved))
    };
    for (path, how) in &mut effects.files {
        *path = folder.join(&path);
        let is_saved = match how {
            Use::Discard(Discard::Unstaged | Discard::Tracked) => saved.tracked,
            Use::Discard(_) => saved.untracked,
            _ => false,
        };
        if is_saved {
            *how = Use::Modify;
        }
    }
    effects
}

fn discards(verb: &str, words: &[Word], folder: &Path, saved: &mut Saved) -> Vec<(PathBuf, Use)> {
    let valued: &[&str] = match verb {
        "checkout" | "switch" => &["b", "B", "c", "C"],
        "restore" => &["s", "source"],
        "clean" => &["e", "exclude"],
        _ => &["m", "message"],
    };
    let options = Options::parse(words, valued);
    let is_forced = options.has(&["f", "force", "discard-changes"]);
    let top = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(folder);
    let everywhere = |discard| vec![(top.to_path_buf(), Use::Discard(discard))];
    let at = |operands: &[Option<&str>], discard| {
        let paths = operands
            .iter()
            .flatten()
            .map(|path| path.strip_prefix(":/").map_or(path.into(), |inside| top.join(inside)));
        Vec::from_iter(paths.map(|path| (path, Use::Discard(discard))))
    };
    let operands = &options.operands[..];
    match verb {
        _ if options.has(&["p", "patch", "dry-run", "help"]) => Vec::new(),
        "checkout" => {
            let is_path = |word: &Option<&str>| {
                word.is_some_and(|word| word.starts_with(":/") || folder.join(word).exists())
            };
            let revisions = options
                .before_separator
                .unwrap_or(usize::from(operands.first().is_some_and(|first| !is_path(first))));
            match operands.split_at(revisions) {
                (_, []) if is_forced => everywhere(Discard::Tracked),
                ([], paths) => at(paths, Discard::Unstaged),
                (_, paths) => at(paths, Discard::Tracked),
            }
        }
        "switch" if is_forced => everywhere(Discard::Tracked),
        "restore" if options.has(&["S", "staged"]) && !options.has(&["W", "worktree"]) => Vec::new(),
        "restore" if options.has(&["S", "staged", "s", "source"]) => at(operands, Discard::Tracked),
        "restore" => at(operands, Discard::Unstaged),
        "reset" if options.has(&["hard"]) => everywhere(Discard::Tracked),
        "clean" if !is_forced || options.has(&["n", "X", "i", "interactive", "e", "exclude"]) => Vec::new(),
        "clean" if !operands.is_empty() => at(operands, Discard::Untracked),
        "clean" => {
            at(&[Some(".")], if options.has(&["d"]) { Discard::Untracked } else { Discard::UntrackedFiles })
        }
        "rm" if options.has(&["cached", "n"]) => Vec::new(),
        "rm" if is_forced => at(operands, Discard::Tracked),
        // Without force, git itself refuses to lose anything.
        "rm" => options.each(|_| Some(Use::MoveAway)),
        "mv" => {
            let mut files = copy_or_move(words, folder, true).unwrap_or_default();
            for (_, how) in files.iter_mut().filter(|(_, how)| *how != Use::MoveAway) {
                *how = if is_forced { Use::Discard(Discard::Everything) } else { Use::Modify };
            }
            files
        }
        "worktree" => match operands {
            [Some("remove"), Some(path)] if is_forced => vec![(path.into(), Use::Delete)],
            _ => Vec::new(),
        },
        "stash" | "commit" | "add" => {
            let puts_away = verb != "stash" || matches!(operands.first(), None | Some(Some("push" | "save")));
            saved.tracked |= puts_away && verb != "add";
            saved.untracked |=
                puts_away && (verb == "add" || options.has(&["u", "include-untracked", "all"]));
            Vec::new()
        }
        _ => Vec::new(),
    }
}
