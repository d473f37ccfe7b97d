//! Finding the state of a repository's other checkouts, and of its worktrees that have been removed.

use std::{fs, path::PathBuf};

use tidings::project::{history::History, worktrees_of};

use super::{
    FolderId, Project,
    folder::git_folder,
    state::{PROJECT_LINK, replace_link},
};

/// In a project's state, the link to the folder of git's own files, which all worktrees of a repository share.
const REPOSITORY_LINK: &str = "repository";

impl Project {
    /// Notes which repository the project is of, for when its folder is gone.
    pub fn note_repository(&self) {
        replace_link(&self.state.join(REPOSITORY_LINK), git_folder(&self.root).as_deref());
    }

    fn noted_repository(&self) -> Option<PathBuf> {
        self.state.join(REPOSITORY_LINK).read_link().ok()
    }

    pub fn open_history(&self) -> History {
        if self.root.exists() {
            return History::new(self.history(), self.root.clone());
        }
        let git_folder = self.noted_repository().unwrap_or(self.root.clone());
        History::of_removed_worktree(self.history(), self.root.clone(), git_folder)
    }

    pub fn other_checkouts(&self) -> Vec<Self> {
        let tops = worktrees_of(&self.root);
        tops.iter().filter(|top| **top != self.root).filter_map(|top| Self::at(top).ok()).collect()
    }

    pub fn removed_worktrees(&self) -> Vec<Self> {
        let Some(repository) = git_folder(&self.root) else { return Vec::new() };
        let present = worktrees_of(&self.root);
        let mut removed = Vec::new();
        for state in self.state.parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
            let Ok(root) = state.path().join(PROJECT_LINK).read_link() else { continue };
            let other = Self { root, state: state.path() };
            if other.noted_repository().as_ref() != Some(&repository) || other.root.exists() {
                continue;
            }
            let folder = FolderId::noted_in(&other.history());
            let has_moved = folder.is_some_and(|folder| present.iter().any(|top| folder.is_at(top)));
            if !has_moved {
                removed.push(other);
            }
        }
        removed.sort_by(|one, other| one.root.cmp(&other.root));
        removed
    }
}
