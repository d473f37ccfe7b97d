//! Following a line of git commands without running them, to find the uncommitted work that they would destroy.
//!
//! Git says what each revision and each pathspec means, and what `clean` would delete. `checkout` has what the
//! commands then do with those files. In the end, work that is in no file, commit or stash is destroyed.

mod actions;
mod checkout;

use std::collections::{BTreeMap, HashSet};

use self::checkout::{Branch, Checkout, Content};
use super::sources::Sources;
use crate::{
    common::limits::HISTORY_FILE_BYTES,
    git::{program::GitError, tree::BlobId},
    project::{
        history::Version,
        work::{
            model::git_command::{Condition, GitCommand},
            repositories::Head,
        },
    },
    roots::{
        RelPath,
        path::{ancestors, below},
    },
};

#[derive(Default)]
pub struct Discarded {
    /// Each file whose present content would be gone, with the other versions of it that would remain.
    pub files: BTreeMap<RelPath, Vec<Version>>,
    /// The files and folders that would be deleted, whether or not they are ignored.
    pub deleted_whole: Vec<RelPath>,
}

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Succeeded,
    Failed,
    Unknown,
}

/// Why an action does not go through.
enum Stop {
    Refused,
    GitFailed(GitError),
}

struct Line<'a, 'b> {
    changed_files: &'a [(RelPath, Option<Version>)],
    sources: &'a mut Sources<'b>,
    /// The repositories that the line has touched, by the top of each work tree.
    checkouts: BTreeMap<RelPath, Checkout>,
    deleted_whole: Vec<RelPath>,
    /// Nothing has run that was not followed. Otherwise a file or a branch may exist that is not known here, so git
    /// is not expected to refuse for the lack of one.
    is_exact: bool,
}

pub fn follow(
    commands: &[GitCommand<Option<RelPath>>],
    changed_files: &[(RelPath, Option<Version>)],
    sources: &mut Sources<'_>,
) -> Result<Discarded, GitError> {
    let mut line = Line {
        changed_files,
        sources,
        checkouts: BTreeMap::new(),
        deleted_whole: Vec::new(),
        is_exact: true,
    };
    let mut outcomes = Vec::new();
    for GitCommand { folder, actions, conditions, follows_writes } in commands {
        line.is_exact &= !follows_writes;
        let outcome = match folder {
            // A command that does not run leaves the exit status as it was.
            _ if let Some(unmet) = conditions.iter().find(|condition| is_unmet(**condition, &outcomes)) => {
                outcomes[unmet.command]
            }
            Some(folder) if !actions.is_empty() => match line.run_all(actions, folder) {
                Ok(()) => Outcome::Succeeded,
                Err(Stop::Refused) => Outcome::Failed,
                Err(Stop::GitFailed(cause)) => return Err(cause),
            },
            _ => Outcome::Unknown,
        };
        outcomes.push(outcome);
    }
    Ok(line.into_discarded())
}

fn is_unmet(Condition { command, needs_success }: Condition, outcomes: &[Outcome]) -> bool {
    match outcomes.get(command) {
        Some(Outcome::Succeeded) => !needs_success,
        Some(Outcome::Failed) => needs_success,
        Some(Outcome::Unknown) | None => false,
    }
}

impl Line<'_, '_> {
    /// The repository as it is before the line runs.
    fn load(&mut self, top: &RelPath) -> Result<Checkout, GitError> {
        let repositories = self.sources.repositories;
        let Some(repository) = repositories.0.get(top) else { return Ok(Checkout::default()) };
        if let Some(cause) = repository.failure() {
            return Err(cause.clone());
        }
        let head =
            if let Head::Commit(tree) = &repository.head { Branch::at(tree) } else { Branch::default() };
        let mut checkout = Checkout::new(head);
        checkout.is_merging = self.sources.ask_git(|git| Ok(git.has_unfinished_merge(top)))?;
        checkout.spellings = repository.index.spellings.clone();
        let mut staged = Vec::new();
        for entry in repository.index.entries() {
            if entry.is_submodule {
                checkout.submodules.push(entry.path.into());
            } else if entry.is_unmerged {
                checkout.unmerged.insert(entry.path.into());
                staged.push((entry.path.into(), Content::Other));
            } else {
                staged.push((entry.path.into(), Content::Blob(entry.blob)));
            }
        }
        checkout.index = staged.into_iter().collect();
        for (number, (path, version)) in self.changed_files.iter().enumerate() {
            let Some(inside) = below(path, top).filter(|_| repositories.top_around(path) == Some(top)) else {
                continue;
            };
            let Some(version) = version else {
                checkout.disk.remove(inside);
                continue;
            };
            checkout.disk.insert(inside.into(), Content::Work(number));
            if let Some(content) = checkout.index.get_mut(inside)
                && let Content::Blob(blob) = *content
                && self.is_content_of(blob, version)
            {
                *content = Content::Work(number);
            }
        }
        Ok(checkout)
    }

    fn is_content_of(&mut self, blob: BlobId, version: &Version) -> bool {
        // A copy that was made while the file was untracked does not know its blob.
        let of_bytes = || blob.of_other_bytes(&self.sources.read(version, HISTORY_FILE_BYTES).ok()?);
        version.blob().or_else(of_bytes) == Some(blob)
    }

    fn into_discarded(self) -> Discarded {
        let repositories = self.sources.repositories;
        let places = self.checkouts.values().flat_map(Checkout::safe_places);
        let safe = HashSet::<&Content>::from_iter(
            places.flat_map(|files| files.values()).filter(|content| matches!(content, Content::Work(_))),
        );
        let deleted = HashSet::<&[u8]>::from_iter(self.deleted_whole.iter().map(|path| &**path));
        let mut files = BTreeMap::new();
        for (number, (path, _)) in self.changed_files.iter().enumerate() {
            let Some(top) = repositories.top_around(path) else { continue };
            // An inner repository is deleted with all that it holds, even its commits.
            if !top.is_empty() && ancestors(top).any(|above| deleted.contains(above)) {
                files.insert(path.clone(), Vec::new());
            }
            let Some((checkout, inside)) = self.checkouts.get(top).zip(below(path, top)) else { continue };
            if safe.contains(&Content::Work(number)) || repositories.0[top].index.is_skipped(inside) {
                continue;
            }
            let mut remains = Vec::new();
            for files in checkout.safe_places() {
                if let Some(Content::Blob(blob)) = files.get(inside) {
                    remains.push(Version::of_blob(top, *blob));
                }
            }
            remains.dedup();
            files.entry(path.clone()).or_insert(remains);
        }
        Discarded { files, deleted_whole: self.deleted_whole }
    }
}
