//! Reading a git command: its folder, its aliases, and the actions that can save or discard work.

use std::{
    cell::LazyCell,
    path::{Path, PathBuf},
};

use super::{
    git_actions::Reader,
    programs::{Effects, mentions},
    words::Word,
};
use crate::{
    git::{checkout::top_above, config::Config},
    project::work::GitAction,
};

const READING: &[&str] =
    &["blame", "cat-file", "diff", "grep", "log", "ls-files", "ls-tree", "rev-parse", "show", "status"];
const MAX_ALIAS_DEPTH: usize = 5;

pub struct GitEffects {
    pub effects: Effects,
    pub folder: PathBuf,
    /// `None` if the command's words do not say what it saves or discards.
    pub actions: Option<Vec<GitAction>>,
}

pub fn read_git(mut words: &[Word], folder: &Path) -> GitEffects {
    let mut folder = folder.to_path_buf();
    let mut overrides = Vec::new();
    let mut magic = None;
    while let [Some(flag), rest @ ..] = words {
        match (flag.as_str(), rest.first()) {
            ("-C", Some(Some(inside))) => folder.push(inside),
            ("-c", Some(Some(setting))) => overrides.push(setting.as_str()),
            ("--no-pager" | "-P" | "--no-optional-locks", _) => {}
            ("--literal-pathspecs" | "--noglob-pathspecs", _) => magic = Some("literal"),
            ("--glob-pathspecs", _) => magic = Some("glob"),
            ("--icase-pathspecs", _) => magic = Some("icase"),
            _ => break,
        }
        words = if matches!(flag.as_str(), "-C" | "-c") { &rest[1..] } else { rest };
    }
    let folder = folder.canonicalize().unwrap_or(folder);
    let top = top_above(&folder).unwrap_or(&folder);
    let config = LazyCell::new(|| Config::read(top, &overrides));
    let mut reader = Reader {
        folder: &folder,
        top,
        magic,
        excludes_from_top: false,
        config: &|| &*config,
        files: Vec::new(),
    };
    let mut words = words.to_vec();
    let mut actions = None;
    for _ in 0..MAX_ALIAS_DEPTH {
        let Some((Some(verb), arguments)) = words.split_first() else { break };
        if READING.contains(&verb.as_str()) {
            let files = mentions(arguments).into_iter().map(|(path, how)| (folder.join(path), how)).collect();
            return GitEffects { effects: Effects::reading(files), folder, actions: Some(Vec::new()) };
        }
        actions = reader.read(verb, arguments);
        if actions.is_some() {
            break;
        }
        // An alias that begins with `!` is a shell script, which the next round cannot read either.
        let Some(alias) = config.text(&format!("alias.{verb}")).and_then(|alias| shlex::split(&alias)) else {
            break;
        };
        words.splice(..1, alias.into_iter().map(Some));
    }
    GitEffects { effects: Effects::writing(reader.files), actions, folder }
}
