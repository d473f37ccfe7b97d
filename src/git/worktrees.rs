//! The checkouts of one repository: the main one, and its linked worktrees.

use std::path::{Path, PathBuf};

use super::{
    GitHead,
    checkout::head_of,
    config::Config,
    program::{GitError, output_of},
    repository::Location,
};

/// The folder in which git registers linked worktrees. `None` unless `top` is the top of a work tree.
pub fn registry_of(top: &Path) -> Option<PathBuf> {
    Some(Location::at(top)?.common("worktrees"))
}

/// The tops of the linked worktrees that are there, sorted.
pub fn linked_worktrees(registry: &Path) -> Vec<PathBuf> {
    let mut tops = Vec::new();
    for entry in registry.read_dir().into_iter().flatten().flatten() {
        let dot_git = gix_discover::path::from_plain_file_relative_to_file(&entry.path().join("gitdir"));
        if let Some(Ok(dot_git)) = dot_git {
            tops.extend(dot_git.parent().and_then(|top| top.canonicalize().ok()));
        }
    }
    tops.sort();
    tops
}

/// The folder that holds the repository as its `.git`. Git itself has no other way to find the main checkout.
fn folder_around(registry: &Path) -> Option<PathBuf> {
    let git_folder = registry.parent()?.canonicalize().ok().filter(|folder| folder.ends_with(".git"))?;
    Some(git_folder.parent()?.into())
}

/// `None` if the repository is bare, or keeps git's files away from its main checkout.
pub fn main_checkout(registry: &Path) -> Option<PathBuf> {
    folder_around(registry).filter(|top| Config::read(top, &[]).flag("core.bare") != Some(true))
}

/// The tops of all work trees of the repository that has one at `top`.
pub fn worktrees_of(top: &Path) -> Vec<PathBuf> {
    let Some(registry) = registry_of(top) else { return Vec::new() };
    folder_around(&registry).into_iter().chain(linked_worktrees(&registry)).collect()
}

/// Where a checkout's HEAD is. The `git` program is asked only where git's files cannot be read, as with a reftable.
pub fn current_head(top: &Path) -> Result<GitHead, GitError> {
    if let Some(head) = head_of(top) {
        if head.commit.trim_matches('0').is_empty() {
            return Err(GitError::Failed("there is no commit yet".into()));
        }
        return Ok(head);
    }
    // In a folder that is no longer a checkout, git would answer for a repository above it.
    Location::of_checkout(top)?;
    let output = output_of(top, &["rev-parse", "HEAD", "--symbolic-full-name", "HEAD"])?;
    let text = String::from_utf8_lossy(&output);
    let (commit, name) = text.trim_end().split_once('\n').unwrap_or_default();
    Ok(GitHead { branch: name.strip_prefix("refs/heads/").map(String::from), commit: commit.into() })
}
