//! What the options of each git command that can save or discard work mean.

use std::path::{Path, PathBuf};

use super::{options::Options, programs::destinations, words::Word};
use crate::{
    git::{config::Config, dry_run::CleanOptions, worktrees::worktrees_of},
    project::{
        hooks::event::Use,
        work::{
            Discard, GitAction,
            git_command::{Added, Conflicts, Force, ResetMode, RestoreOptions, Stashed},
        },
    },
    roots::path::resolve,
};

/// Reads one command. Each method gives `None` if a word that matters is known only to the running shell.
pub struct Reader<'a> {
    pub folder: &'a Path,
    pub top: &'a Path,
    /// What a global option makes of all pathspecs.
    pub magic: Option<&'static str>,
    /// Pathspecs that only exclude leave the rest of the work tree, and not just of the folder.
    pub excludes_from_top: bool,
    pub config: &'a dyn Fn() -> &'a Config,
    /// Where the command may write or discard. The server asks git for the exact files.
    pub files: Vec<(PathBuf, Use)>,
}

type Actions = Option<Vec<GitAction>>;

const HEAD: &str = "HEAD";

/// Whichever commit a variable names, taking files from it discards the same changes as taking them from HEAD.
fn revision<'a>(word: &Option<&'a str>) -> &'a str {
    word.unwrap_or(HEAD)
}

fn hard_reset(target: &str) -> GitAction {
    GitAction::Reset { target: target.into(), mode: ResetMode::Hard }
}

fn is_pattern(pathspec: &str) -> bool {
    pathspec.starts_with(':') || pathspec.contains(['*', '?', '['])
}

/// The options that take a value.
fn valued_options(verb: &str) -> Option<&'static [&'static str]> {
    Some(match verb {
        "checkout" => &["b", "B", "orphan"],
        "switch" => &["c", "C", "create", "force-create", "orphan"],
        "restore" => &["s", "source"],
        "clean" => &["e", "exclude"],
        "commit" => &[
            "m",
            "message",
            "F",
            "file",
            "C",
            "c",
            "reuse-message",
            "author",
            "date",
            "fixup",
            "squash",
            "trailer",
        ],
        "stash" => &["m", "message"],
        "submodule" => &["j", "jobs", "depth"],
        "add" | "reset" | "rm" | "mv" | "worktree" | "branch" | "tag" | "push" => &[],
        _ => return None,
    })
}

impl Reader<'_> {
    pub fn read(&mut self, verb: &str, words: &[Word]) -> Actions {
        let options = Options::parse(words, valued_options(verb)?);
        let is_forced = options.has(&["f", "force", "discard-changes"]);
        self.excludes_from_top = !matches!(verb, "clean" | "rm");
        let is_dry_run = options.has(&["dry-run"]) || (verb != "commit" && options.has(&["n"]));
        match verb {
            "branch"
                if let [Some(name)] = words
                    && !name.starts_with('-') =>
            {
                Some(vec![GitAction::NewBranch { name: name.clone(), start: HEAD.into() }])
            }
            "branch" | "tag" | "push" => Some(vec![GitAction::KeepCommits]),
            "submodule" => self.submodule(words, &options, is_forced),
            _ if is_dry_run || options.has(&["h", "help"]) => Some(vec![GitAction::Nothing]),
            _ if options.has(&["p", "patch", "interactive", "pathspec-from-file"]) => None,
            "add" => self.add(&options),
            "commit" => self.commit(&options),
            "stash" => self.stash(&options),
            "checkout" => self.checkout(&options, is_forced),
            "switch" => {
                let target = options.operands.first().map_or(HEAD, revision);
                Some(
                    [vec![GitAction::RefusedDuringMerge], self.switch(&options, target, is_forced)?].concat(),
                )
            }
            "restore" => self.restore(&options),
            "reset" => self.reset(&options),
            "clean" => self.clean(&options),
            "rm" => self.remove(&options, is_forced),
            "mv" => self.move_files(&options, is_forced),
            _ => self.remove_worktree(&options, is_forced),
        }
    }

    fn pathspecs(&self, operands: &[Option<&str>]) -> Option<Vec<String>> {
        let with_magic = |word: &str| match self.magic {
            Some(magic) if magic == "literal" || !word.starts_with(':') => format!(":({magic}){word}"),
            _ => word.into(),
        };
        let mut pathspecs: Vec<String> =
            operands.iter().map(|operand| operand.map(with_magic)).collect::<Option<_>>()?;
        let excludes =
            |pathspec: &String| [":!", ":^", ":(exclude"].iter().any(|magic| pathspec.starts_with(magic));
        if self.excludes_from_top && !pathspecs.is_empty() && pathspecs.iter().all(excludes) {
            pathspecs.push(":/".into());
        }
        Some(pathspecs)
    }

    /// The pathspecs that the command discards in. Those that are known are guarded even beside one that is not.
    fn discarded_pathspecs(&mut self, operands: &[Option<&str>], discard: Discard) -> Option<Vec<String>> {
        let known = Vec::from_iter(operands.iter().copied().filter(Option::is_some));
        let pathspecs = self.pathspecs(&known).filter(|_| operands.is_empty() || !known.is_empty())?;
        for pathspec in &pathspecs {
            let path = if is_pattern(pathspec) { self.top.into() } else { self.folder.join(pathspec) };
            self.may_discard_in(path, discard);
        }
        Some(pathspecs)
    }

    fn may_be_path(&self, word: &str) -> bool {
        is_pattern(word) || self.folder.join(word).symlink_metadata().is_ok()
    }

    fn may_discard_in(&mut self, path: PathBuf, discard: Discard) {
        let file = (path, Use::Discard(discard));
        if self.files.last() != Some(&file) {
            self.files.push(file);
        }
    }

    /// With `--recurse-submodules`, what discards here also resets the submodules that it reaches.
    fn with_submodules(&self, action: GitAction, paths: &[String], options: &Options<'_>) -> Vec<GitAction> {
        let is_by_default = || {
            self.top.join(".gitmodules").exists() && (self.config)().flag("submodule.recurse") == Some(true)
        };
        let recurses = !options.has(&["no-recurse-submodules"])
            && (options.has(&["recurse-submodules"]) || is_by_default());
        let inner = GitAction::InSubmodules {
            paths: paths.into(),
            is_recursive: true,
            actions: vec![hard_reset(HEAD)],
        };
        if recurses { vec![action, inner] } else { vec![action] }
    }

    fn add(&mut self, options: &Options<'_>) -> Actions {
        let paths = self.pathspecs(&options.operands)?;
        let takes = if options.has(&["u", "update"]) {
            Added::Tracked
        } else if options.has(&["N", "intent-to-add"]) {
            Added::Names
        } else if paths.is_empty() && !options.has(&["A", "all"]) {
            return Some(vec![GitAction::Nothing]);
        } else {
            Added::All
        };
        // A folder that exists is no error, even if there is no file in it.
        let exists = |path: &&str| self.folder.join(path).exists();
        let ignores_unmatched = takes != Added::Tracked && options.operands.iter().flatten().all(exists);
        Some(vec![GitAction::Add { paths, takes, ignores_unmatched }])
    }

    fn commit(&mut self, options: &Options<'_>) -> Actions {
        let mut only = self.pathspecs(&options.operands)?;
        let mut actions = Vec::new();
        if options.has(&["a", "all", "i", "include"]) {
            actions.push(GitAction::Add {
                paths: std::mem::take(&mut only),
                takes: Added::Tracked,
                ignores_unmatched: false,
            });
        }
        let amends = options.has(&["amend"]);
        actions.push(GitAction::Commit { only, amends, allows_empty: options.has(&["allow-empty"]) });
        Some(actions)
    }

    fn stash(&mut self, options: &Options<'_>) -> Actions {
        let operands = match &options.operands[..] {
            all if all.is_empty() || options.before_separator == Some(0) => all,
            [Some("push"), operands @ ..] => operands,
            [Some("save"), ..] => &[],
            [Some(verb @ ("pop" | "apply"))] => {
                return Some(vec![GitAction::ApplyStash { drops: *verb == "pop" }]);
            }
            _ => return None,
        };
        let takes = if options.has(&["u", "include-untracked", "a", "all"]) {
            Stashed::All
        } else if options.has(&["S", "staged"]) {
            Stashed::Staged
        } else {
            Stashed::Tracked
        };
        let keeps_index = options.has(&["k", "keep-index"]);
        Some(vec![GitAction::Stash { paths: self.pathspecs(operands)?, takes, keeps_index }])
    }

    fn checkout(&mut self, options: &Options<'_>, is_forced: bool) -> Actions {
        let names_branch = options.has(&["b", "B", "orphan", "detach", "t", "track"]);
        match (&options.operands[..], options.before_separator) {
            ([], _) => self.switch(options, HEAD, is_forced),
            ([target], Some(1)) => self.switch(options, revision(target), is_forced),
            ([target], None) if names_branch => self.switch(options, revision(target), is_forced),
            (paths, Some(0)) => self.check_out_files(None, paths, options),
            ([source, paths @ ..], Some(_)) => self.check_out_files(Some(revision(source)), paths, options),
            ([None], None) if is_forced => self.switch(options, HEAD, is_forced),
            (all @ [None, ..], None) => self.check_out_files(None, all, options),
            (all @ [Some(word), rest @ ..], None) => {
                let word = *word;
                let as_revision = if rest.is_empty() {
                    self.switch(options, word, is_forced)
                } else {
                    self.check_out_files(Some(word), rest, options)
                };
                let known_files = self.files.len();
                let as_path = self.check_out_files(None, all, options)?;
                // A word that names nothing on the disk is a branch, or a deleted file that has no work to lose.
                if !self.may_be_path(word) {
                    self.files.truncate(known_files);
                }
                let as_revision = as_revision.unwrap_or_default();
                Some(vec![GitAction::RevisionOrPath { word: word.into(), as_revision, as_path }])
            }
        }
    }

    fn check_out_files(
        &mut self,
        source: Option<&str>,
        operands: &[Option<&str>],
        options: &Options<'_>,
    ) -> Actions {
        let is_overlay = !options.has(&["no-overlay"]);
        let restored =
            RestoreOptions { to_index: true, to_disk: true, is_overlay, ..RestoreOptions::default() };
        self.restore_files(source, operands, options, restored)
    }

    fn restore(&mut self, options: &Options<'_>) -> Actions {
        let to_index = options.has(&["S", "staged"]);
        let to_disk = !to_index || options.has(&["W", "worktree"]);
        let source = match options.option(&["s", "source"]) {
            Some(source) => Some(revision(&source)),
            None => to_index.then_some(HEAD),
        };
        let is_overlay = options.has(&["overlay"]);
        let restored = RestoreOptions { to_index, to_disk, is_overlay, ..RestoreOptions::default() };
        self.restore_files(source, &options.operands, options, restored)
    }

    fn restore_files(
        &mut self,
        source: Option<&str>,
        operands: &[Option<&str>],
        options: &Options<'_>,
        mut restored: RestoreOptions,
    ) -> Actions {
        if operands.is_empty() {
            return Some(vec![GitAction::Refused]);
        }
        if options.has(&["ours", "theirs", "2", "3", "m", "merge", "conflict"]) {
            restored.conflicts = Conflicts::Overwrite;
        } else if options.has(&["f", "force", "ignore-unmerged"]) {
            restored.conflicts = Conflicts::Skip;
        }
        let source = source.map(String::from);
        if !restored.to_disk {
            return Some(vec![GitAction::Restore {
                source,
                paths: self.pathspecs(operands)?,
                options: restored,
            }]);
        }
        let paths = self.discarded_pathspecs(operands, Discard::Tracked)?;
        let action = GitAction::Restore { source, paths: paths.clone(), options: restored };
        Some(self.with_submodules(action, &paths, options))
    }

    fn switch(&mut self, options: &Options<'_>, target: &str, is_forced: bool) -> Actions {
        if options.has(&["m", "merge"]) {
            return None;
        }
        let force = if options.has(&["f", "force"]) {
            Force::Everything
        } else if is_forced {
            Force::TrackedChanges
        } else {
            Force::Nothing
        };
        let switch = GitAction::Switch { target: target.into(), force };
        let mut actions = vec![if options.operands.is_empty() && !is_forced {
            GitAction::ForgetMerge
        } else {
            switch.clone()
        }];
        if is_forced {
            self.may_discard_in(self.top.into(), Discard::Tracked);
            actions = self.with_submodules(switch, &[], options);
        }
        if let Some(Some(name)) = options.option(&["b", "c", "create"]) {
            actions.insert(0, GitAction::NewBranch { name: name.into(), start: target.into() });
        }
        Some(actions)
    }

    fn reset(&mut self, options: &Options<'_>) -> Actions {
        let modes = [
            ("hard", ResetMode::Hard),
            ("merge", ResetMode::Merge),
            ("keep", ResetMode::Keep),
            ("soft", ResetMode::Soft),
        ];
        let mode = modes.into_iter().find(|(name, _)| options.has(&[name])).map(|(_, mode)| mode);
        let Some(mode) = mode else { return self.reset_index(options) };
        let target = match (&options.operands[..], options.before_separator) {
            ([], _) => HEAD,
            ([target], None | Some(1)) => revision(target),
            _ => return Some(vec![GitAction::Refused]),
        };
        if mode != ResetMode::Soft {
            self.may_discard_in(self.top.into(), Discard::Tracked);
        }
        let action = GitAction::Reset { target: target.into(), mode };
        Some(if mode == ResetMode::Hard { self.with_submodules(action, &[], options) } else { vec![action] })
    }

    fn reset_index(&mut self, options: &Options<'_>) -> Actions {
        let unstage = |source: &str, operands: &[Option<&str>]| {
            if operands.is_empty() {
                return Some(vec![GitAction::Reset { target: source.into(), mode: ResetMode::Mixed }]);
            }
            let options =
                RestoreOptions { to_index: true, ignores_unmatched: true, ..RestoreOptions::default() };
            Some(vec![GitAction::Restore {
                source: Some(source.into()),
                paths: self.pathspecs(operands)?,
                options,
            }])
        };
        match (&options.operands[..], options.before_separator) {
            (paths @ [], _) | (paths, Some(0)) => unstage(HEAD, paths),
            ([source, paths @ ..], Some(_)) => unstage((*source)?, paths),
            (all @ [first, rest @ ..], None) => Some(vec![GitAction::RevisionOrPath {
                word: (*first)?.into(),
                as_revision: unstage((*first)?, rest)?,
                as_path: if self.may_be_path((*first)?) {
                    unstage(HEAD, all)?
                } else {
                    vec![GitAction::Refused]
                },
            }]),
        }
    }

    fn clean(&mut self, options: &Options<'_>) -> Actions {
        let force = options.values(&["f", "force"]).count();
        if options.has(&["i"]) {
            return None;
        }
        if force == 0 && (self.config)().flag("clean.requireForce") != Some(false) {
            return Some(vec![GitAction::Refused]);
        }
        let excluded = options
            .values(&["e", "exclude"])
            .map(|pattern| pattern.map(String::from))
            .collect::<Option<_>>()?;
        let paths = self.discarded_pathspecs(&options.operands, Discard::Any)?;
        if paths.is_empty() {
            self.may_discard_in(self.folder.into(), Discard::Any);
        }
        let options = CleanOptions {
            force,
            takes_folders: options.has(&["d"]),
            takes_ignored: options.has(&["x"]),
            takes_only_ignored: options.has(&["X"]),
            excluded,
        };
        Some(vec![GitAction::Clean { paths, options }])
    }

    fn remove(&mut self, options: &Options<'_>, is_forced: bool) -> Actions {
        if options.operands.is_empty() {
            return Some(vec![GitAction::Refused]);
        }
        let is_cached = options.has(&["cached"]);
        let paths = if is_forced && !is_cached {
            self.discarded_pathspecs(&options.operands, Discard::Any)?
        } else {
            self.pathspecs(&options.operands)?
        };
        if !is_forced && !is_cached {
            // Without force, git itself refuses to lose anything.
            self.files.extend(
                options.operands.iter().flatten().map(|path| (self.folder.join(path), Use::MoveAway)),
            );
        }
        let ignores_unmatched = options.has(&["ignore-unmatch"]);
        Some(vec![GitAction::Remove {
            paths,
            is_cached,
            is_forced,
            is_recursive: options.has(&["r"]),
            ignores_unmatched,
        }])
    }

    fn move_files(&mut self, options: &Options<'_>, is_forced: bool) -> Actions {
        let (target, sources) = options.operands.split_last()?;
        let from_top = |path: &Path| {
            let path = self.folder.join(path);
            let inside = resolve(b"", path.strip_prefix(self.top).ok()?.as_os_str().as_encoded_bytes())?;
            String::from_utf8(inside.to_vec()).ok()
        };
        let mut actions = Vec::new();
        let mut files = Vec::new();
        for (source, destination) in sources.iter().zip(destinations(sources, (*target)?, None, self.folder))
        {
            let source = Path::new((*source)?);
            let destination = destination?;
            actions.push(GitAction::Move { from: from_top(source)?, to: from_top(&destination)?, is_forced });
            files.push((self.folder.join(source), Use::MoveAway));
            files.push((
                self.folder.join(destination),
                if is_forced { Use::Discard(Discard::Any) } else { Use::Modify },
            ));
        }
        self.files.extend(files);
        Some(actions)
    }

    fn submodule(&mut self, words: &[Word], options: &Options<'_>, is_forced: bool) -> Actions {
        let is_recursive = options.has(&["recursive"]);
        let action = match &options.operands[..] {
            [Some("foreach"), ..] => self.in_each_submodule(words)?,
            [Some("update"), operands @ ..] if is_forced => GitAction::InSubmodules {
                paths: self.pathspecs(operands)?,
                is_recursive,
                actions: vec![hard_reset(HEAD)],
            },
            [Some("deinit")] if !options.has(&["all"]) => return Some(vec![GitAction::Refused]),
            [Some("deinit"), operands @ ..] if is_forced => {
                GitAction::DeleteSubmodules { paths: self.pathspecs(operands)? }
            }
            _ => return None,
        };
        self.may_discard_in(self.top.into(), Discard::Any);
        Some(vec![action])
    }

    /// `None` unless what `submodule foreach` runs is one git command that may discard.
    fn in_each_submodule(&mut self, words: &[Word]) -> Option<GitAction> {
        let is_own_word =
            |word: &&Word| word.as_ref().is_some_and(|word| word == "foreach" || word.starts_with('-'));
        let (own, script) = words.split_at(words.iter().take_while(is_own_word).count());
        let script = match script {
            [Some(line)] if !line.contains(['&', ';', '|', '$']) => {
                shlex::split(line)?.into_iter().map(Some).collect()
            }
            _ => script.to_vec(),
        };
        let [Some(program), Some(verb), arguments @ ..] = &script[..] else { return None };
        let mut inner = Reader { files: Vec::new(), ..*self };
        let actions = inner.read(verb, arguments).filter(|_| program == "git")?;
        let is_recursive = own.contains(&Some("--recursive".into()));
        let may_discard = inner.files.iter().any(|(_, how)| matches!(how, Use::Discard(_)));
        may_discard.then_some(GitAction::InSubmodules { paths: Vec::new(), is_recursive, actions })
    }

    /// A worktree is a project of its own, whose server judges its removal as that of any folder.
    fn remove_worktree(&mut self, options: &Options<'_>, is_forced: bool) -> Actions {
        if let ([Some("remove"), Some(name)], true) = (&options.operands[..], is_forced) {
            // Git also takes the end of a worktree's path.
            let by_name = worktrees_of(self.top).into_iter().find(|worktree| worktree.ends_with(name));
            self.files.push((by_name.unwrap_or_else(|| self.folder.join(name)), Use::Delete));
        }
        None
    }
}
