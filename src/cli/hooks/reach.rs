//! Which of the repository's checkouts a call reaches into, going by its words.

use std::path::{Path, PathBuf};

use tidings::project::{
    hooks::event::{Call, FileUse, Use},
    worktrees_of,
};

use crate::project::is_linked_worktree;

/// The tops of the checkouts that a session's call may be about.
pub struct Checkouts(Vec<PathBuf>);

/// How plainly a call reaches into a checkout.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// It reads a file there, or only has a path there among its words.
    Slight,
    /// It writes a file there, or runs a program there that may.
    Writing,
}

impl Checkouts {
    /// `own` is the session's project. `removed` are worktrees that the call deletes, which may be another repository's.
    pub fn of(own: &Path, removed: &[PathBuf]) -> Self {
        let mut tops = Vec::from_iter(removed.iter().cloned());
        // Most repositories have no linked worktree, and every hook comes here.
        if own.join(".git").is_file() || own.join(".git/worktrees").exists() {
            tops.extend(worktrees_of(own));
        }
        tops.push(own.into());
        tops.sort();
        tops.dedup();
        Self(tops)
    }

    pub fn is_lone(&self) -> bool {
        self.0.len() == 1
    }

    /// The innermost checkout around a path, since worktrees may lie inside the main checkout.
    fn around(&self, path: &Path) -> Option<&PathBuf> {
        self.0.iter().rfind(|top| path.starts_with(top))
    }

    pub fn reached_by(&self, call: &Call) -> Vec<(&PathBuf, Reach)> {
        let mut places = Vec::new();
        for file in &call.files {
            places.push((file.path.clone(), if file.how.writes() { Reach::Writing } else { Reach::Slight }));
        }
        for (paths, reach) in [(&call.folders, Reach::Writing), (&call.mentions, Reach::Slight)] {
            places.extend(paths.iter().filter_map(|path| Some((path.canonicalize().ok()?, reach))));
        }
        let mut reached = std::collections::BTreeMap::new();
        for (path, reach) in places {
            if let Some(top) = self.around(&path) {
                let strongest = reached.entry(top).or_insert(reach);
                *strongest = reach.max(*strongest);
            }
        }
        reached.into_iter().collect()
    }

    /// The call as one checkout's server has to see it: without what it does in the others.
    pub fn part_in(&self, top: &Path, call: &Call) -> Call {
        let is_elsewhere = |path: &Path| self.around(path).is_some_and(|other| other != top);
        let mut part = call.clone();
        part.files.retain(|file| !is_elsewhere(&file.path));
        // Such a command keeps its place, since later ones may depend on it.
        for command in part.git.iter_mut().filter(|command| is_elsewhere(&command.folder)) {
            command.actions.clear();
        }
        part
    }
}

/// Names each worktree that the call deletes, alone or with the folder above it, as a deleted file of its own.
///
/// Returns their tops.
pub fn name_removed_worktrees(call: &mut Call) -> Vec<PathBuf> {
    let mut removed = Vec::new();
    for file in call.files.iter().filter(|file| file.how == Use::Delete && !file.path.is_symlink()) {
        let inside = file.path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let tops = [file.path.clone()].into_iter().chain(inside).filter(|top| is_linked_worktree(top));
        removed
            .extend(tops.filter_map(|top| Some(FileUse { path: top.canonicalize().ok()?, ..file.clone() })));
    }
    let tops = removed.iter().map(|file| file.path.clone()).collect();
    removed.retain(|file| !call.files.contains(file));
    call.files.splice(..0, removed);
    tops
}
