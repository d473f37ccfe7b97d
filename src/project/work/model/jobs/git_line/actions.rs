//! Asking git what each action's words mean, and doing the action to a `Checkout`.

use super::{
    Line, Stop,
    checkout::{Branch, Checkout, Files, Refusal},
};
use crate::{
    git::{
        dry_run::{Fault, Matches, Query},
        program::GitError,
    },
    project::work::model::git_command::{Added, GitAction, Stashed},
    roots::{RelPath, path::below},
};

/// Where a command runs.
struct Place {
    /// The top of its work tree, relative to the project.
    top: RelPath,
    /// Relative to that top.
    folder: RelPath,
    /// False if the line has gone to a commit without submodules before this command.
    has_submodules: bool,
}

impl From<Refusal> for Stop {
    fn from(_: Refusal) -> Self {
        Self::Refused
    }
}

impl From<GitError> for Stop {
    fn from(cause: GitError) -> Self {
        Self::GitFailed(cause)
    }
}

/// How many commits a revision such as `HEAD~2` or `@^` lies before HEAD.
fn steps_before_head(revision: &str) -> Option<usize> {
    let steps = revision.strip_prefix("HEAD").or(revision.strip_prefix('@'))?;
    match steps.strip_prefix('~').and_then(|number| number.parse().ok()) {
        Some(count) => Some(count),
        None => steps.chars().all(|step| matches!(step, '~' | '^')).then_some(steps.len()),
    }
}

impl Line<'_, '_> {
    /// `folder` is relative to the project.
    pub(super) fn run_all(&mut self, actions: &[GitAction], folder: &RelPath) -> Result<(), Stop> {
        let top = self.sources.repositories.top_around(folder).ok_or(Stop::Refused)?;
        let mut checkout = match self.checkouts.remove(top) {
            Some(checkout) => checkout,
            None => self.load(top)?,
        };
        let place = Place {
            top: top.clone(),
            folder: below(folder, top).unwrap_or_default().into(),
            has_submodules: checkout.index.contains_key(&b".gitmodules"[..]),
        };
        // A command that git refuses halfway, such as `commit -a`, leaves nothing of its first half.
        let before = (actions.len() > 1).then(|| checkout.clone());
        let outcome = actions.iter().try_for_each(|action| self.run(action, &mut checkout, &place));
        self.checkouts.insert(place.top, before.filter(|_| outcome.is_err()).unwrap_or(checkout));
        outcome
    }

    fn run(&mut self, action: &GitAction, checkout: &mut Checkout, place: &Place) -> Result<(), Stop> {
        match action {
            GitAction::Add { paths, takes, ignores_unmatched } => {
                let among: &[&Files] = if *takes == Added::Tracked {
                    &[&checkout.index]
                } else {
                    &[&checkout.index, &checkout.disk]
                };
                let matches = self.matches(paths, among, checkout, place)?;
                checkout.add(&self.accept(matches, *ignores_unmatched)?, *takes);
            }
            GitAction::Commit { only, amends, allows_empty } => {
                let mut paths = None;
                if !only.is_empty() {
                    let matches =
                        self.matches(only, &[&checkout.index, checkout.head.files()], checkout, place)?;
                    paths = Some(self.accept(matches, false)?);
                }
                checkout.commit(paths.as_deref(), *amends, *allows_empty || !self.is_exact)?;
            }
            GitAction::Stash { paths, takes, keeps_index } => {
                let mut among = vec![&checkout.index, checkout.head.files()];
                if *takes == Stashed::All {
                    among.push(&checkout.disk);
                }
                let matches = self.matches(paths, &among, checkout, place)?;
                // With untracked files, git misses a pathspec only after it has saved what the others match.
                let is_checked_late = *takes == Stashed::All && matches.fault == Some(Fault::Unmatched);
                if is_checked_late && self.is_exact && checkout.has_changes_in(&matches.paths) {
                    checkout.keep_files(&matches.paths);
                    return Err(Stop::Refused);
                }
                checkout.stash(&self.accept(matches, is_checked_late)?, *takes, *keeps_index)?;
            }
            GitAction::ApplyStash { drops } => {
                if !checkout.apply_stash(*drops)? {
                    if self.is_exact && self.sources.ask_git(|git| git.stashes(&place.top))?.is_empty() {
                        return Err(Stop::Refused);
                    }
                    self.is_exact = false;
                }
            }
            GitAction::NewBranch { name, start } => {
                let start = self.commit_of(start, checkout, place)?;
                let exists = checkout.new_branches.contains_key(name)
                    || (self.is_exact
                        && self.resolve(&format!("refs/heads/{name}"), checkout, place)?.is_some());
                if exists {
                    return Err(Stop::Refused);
                }
                checkout.new_branches.insert(name.clone(), start);
            }
            GitAction::ForgetMerge => checkout.is_merging = false,
            GitAction::KeepCommits => {
                checkout.keep_commits();
                self.is_exact = false;
            }
            GitAction::Restore { source, paths, options } => {
                let source =
                    source.as_ref().map(|source| self.commit_of(source, checkout, place)).transpose()?;
                let source = source.as_ref().map(|source| &**source.files());
                let mut among = Vec::from_iter(source);
                if source.is_none() || !options.is_overlay {
                    among.push(&checkout.index);
                }
                let matches = self.matches(paths, &among, checkout, place)?;
                let paths = self.accept(matches, options.ignores_unmatched)?;
                checkout.restore(source, &paths, *options)?;
            }
            GitAction::Switch { target, force } => {
                let target = self.commit_of(target, checkout, place)?;
                checkout.switch(target, *force)?;
            }
            GitAction::Reset { target, mode } => {
                let target = self.commit_of(target, checkout, place)?;
                checkout.reset(target, *mode)?;
            }
            GitAction::Clean { paths, options } => {
                let query = query(paths, &[&checkout.index], checkout, place);
                let matches = self.sources.ask_git(|git| git.would_clean(&place.top, &query, options))?;
                for path in self.accept(matches, false)? {
                    checkout.clean(&path);
                    self.deleted_whole.push(place.top.join(&path));
                }
            }
            GitAction::Remove { paths, is_cached, is_forced, is_recursive, ignores_unmatched } => {
                let query = query(paths, &[&checkout.index], checkout, place);
                if !is_recursive && !self.sources.ask_git(|git| git.means_only_files(&place.top, &query))? {
                    return Err(Stop::Refused);
                }
                let matches = self.matches(paths, &[&checkout.index], checkout, place)?;
                let paths = self.accept(matches, *ignores_unmatched)?;
                checkout.remove(&paths, *is_cached, *is_forced)?;
                if *is_forced && !is_cached && place.has_submodules {
                    let removed = checkout.submodules.iter().filter(|submodule| paths.contains(submodule));
                    self.deleted_whole.extend(removed.map(|submodule| place.top.join(submodule)));
                }
            }
            GitAction::Move { from, to, is_forced } => {
                checkout.move_file(&from.as_str().into(), &to.as_str().into(), *is_forced)?;
                if *is_forced {
                    self.deleted_whole.push(place.top.join(to.as_bytes()));
                }
            }
            GitAction::MoveAway { name } => checkout.move_away(&place.folder.join(name.as_bytes())),
            GitAction::InSubmodules { paths, is_recursive, actions } => {
                let inner = GitAction::InSubmodules {
                    paths: Vec::new(),
                    is_recursive: true,
                    actions: actions.clone(),
                };
                let actions = Vec::from_iter(actions.iter().cloned().chain(is_recursive.then_some(inner)));
                for top in self.submodules(paths, checkout, place)? {
                    self.run_all(&actions, &top)?;
                }
            }
            GitAction::DeleteSubmodules { paths } => {
                let tops = self.submodules(paths, checkout, place)?;
                self.deleted_whole.extend(tops);
            }
            GitAction::RevisionOrPath { word, as_revision, as_path } => {
                let is_revision = self.resolve(word, checkout, place)?.is_some();
                // A branch that the line makes or fetches is no file either.
                let is_path = !is_revision
                    && (self.is_exact
                        || self
                            .matches(std::slice::from_ref(word), &[&checkout.index], checkout, place)?
                            .fault
                            .is_none());
                for action in if is_path { as_path } else { as_revision } {
                    self.run(action, checkout, place)?;
                }
            }
            GitAction::Refused => return Err(Stop::Refused),
            // An earlier `git merge --abort` is not followed.
            GitAction::RefusedDuringMerge if checkout.is_merging && self.is_exact => {
                return Err(Stop::Refused);
            }
            GitAction::RefusedDuringMerge | GitAction::Nothing => {}
        }
        Ok(())
    }

    /// Those of the files `among`, and of the submodules, that the pathspecs match. No pathspec matches all.
    fn matches(
        &mut self,
        pathspecs: &[String],
        among: &[&Files],
        checkout: &Checkout,
        place: &Place,
    ) -> Result<Matches, GitError> {
        let query = query(pathspecs, among, checkout, place);
        if pathspecs.is_empty() {
            let paths = query.files.into_iter().chain(query.submodules).cloned().collect();
            return Ok(Matches { paths, fault: None });
        }
        self.sources.ask_git(|git| git.matches(&place.top, &query))
    }

    fn accept(&self, matches: Matches, ignores_unmatched: bool) -> Result<Vec<RelPath>, Stop> {
        match matches.fault {
            Some(Fault::Invalid) => Err(Stop::Refused),
            Some(Fault::Unmatched) if self.is_exact && !ignores_unmatched => Err(Stop::Refused),
            _ => Ok(matches.paths),
        }
    }

    /// The tops of the submodules that are meant and are checked out, relative to the project.
    fn submodules(
        &mut self,
        pathspecs: &[String],
        checkout: &Checkout,
        place: &Place,
    ) -> Result<Vec<RelPath>, GitError> {
        if !place.has_submodules {
            return Ok(Vec::new());
        }
        let matches = self.matches(pathspecs, &[], checkout, place)?;
        let tops = matches.paths.iter().map(|path| place.top.join(path));
        Ok(tops.filter(|top| self.sources.repositories.0.contains_key(top)).collect())
    }

    /// A revision that is not known, but that the line may make or fetch, is taken to have HEAD's files.
    fn commit_of(&mut self, revision: &str, checkout: &Checkout, place: &Place) -> Result<Branch, Stop> {
        match self.resolve(revision, checkout, place)? {
            Some(branch) => Ok(branch),
            None if self.is_exact => Err(Stop::Refused),
            None => Ok(checkout.head.clone()),
        }
    }

    fn resolve(
        &mut self,
        revision: &str,
        checkout: &Checkout,
        place: &Place,
    ) -> Result<Option<Branch>, GitError> {
        if let Some(branch) = checkout.new_branches.get(revision) {
            return Ok(Some(branch.clone()));
        }
        let mut head = checkout.head.clone();
        let new_commits = head.new_commits.len();
        let revision = match (steps_before_head(revision), &head.commit) {
            (Some(steps), _) if steps <= new_commits => {
                head.new_commits.truncate(new_commits - steps);
                return Ok(Some(head));
            }
            (Some(steps), Some(commit)) => format!("{commit}~{}", steps - new_commits),
            _ => revision.into(),
        };
        let tree = self.sources.ask_git(|git| git.tree_at(&place.top, &revision))?;
        Ok(tree.map(|tree| Branch::at(&tree)))
    }
}

fn query<'a>(
    pathspecs: &'a [String],
    among: &[&'a Files],
    checkout: &'a Checkout,
    place: &'a Place,
) -> Query<'a> {
    let files = among.iter().flat_map(|files| files.keys()).collect();
    Query {
        folder: &place.folder,
        pathspecs,
        files,
        submodules: &checkout.submodules,
        unmerged: &checkout.unmerged,
        spellings: &checkout.spellings,
    }
}
