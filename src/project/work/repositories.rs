//! What is known of the repositories in a project: its own, its submodules, and those that merely lie in it.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    git::{
        index::Index,
        program::GitError,
        tree::{Blob, Tree},
    },
    project::history::Version,
    roots::{
        RelPath,
        path::{ancestors, below},
    },
};

/// The repositories by the top of each work tree. A clone is cheap, and is a snapshot.
#[derive(Clone, Default)]
pub struct Repositories(pub BTreeMap<RelPath, Repository>);

#[derive(Clone)]
pub struct Repository {
    pub head: Head,
    /// Empty if it cannot be read.
    pub index: Arc<Index>,
    pub index_failure: Option<GitError>,
}

#[derive(Clone)]
pub enum Head {
    /// Git has been asked for its files, and has not answered yet.
    Pending,
    /// There is no commit yet.
    Unborn,
    Commit(Arc<Tree>),
    Unknown(GitError),
}

/// What HEAD has at one path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InHead {
    Yes(Blob),
    No,
    /// Git has not said.
    Unknown,
}

/// A path, as its repository sees it.
pub struct InRepository<'a> {
    pub top: &'a RelPath,
    pub repository: &'a Repository,
    pub path: &'a [u8],
}

impl Repository {
    pub fn commit(&self) -> Option<&str> {
        if let Head::Commit(tree) = &self.head { Some(&tree.commit) } else { None }
    }

    pub fn failure(&self) -> Option<&GitError> {
        if let Head::Unknown(cause) = &self.head { Some(cause) } else { self.index_failure.as_ref() }
    }
}

impl InRepository<'_> {
    pub fn in_head(&self) -> InHead {
        match &self.repository.head {
            Head::Commit(tree) => tree.get(self.path).map_or(InHead::No, InHead::Yes),
            Head::Unborn => InHead::No,
            Head::Pending | Head::Unknown(_) => InHead::Unknown,
        }
    }

    pub fn staged(&self) -> Option<Blob> {
        self.repository.index.staged(self.path)
    }

    /// The version that the file's work is measured against. While HEAD is unknown, the index stands in for it.
    pub fn base(&self) -> Option<Version> {
        let blob = match self.in_head() {
            InHead::Yes(blob) => blob,
            InHead::No => return None,
            InHead::Unknown => self.staged()?,
        };
        Some(Version::in_git(self.top, blob))
    }
}

impl Repositories {
    /// The innermost repository around a path. `None` if there is none, or if it has no commit yet.
    pub fn around<'a>(&'a self, path: &'a [u8]) -> Option<InRepository<'a>> {
        let (top, repository) = ancestors(path).find_map(|above| self.0.get_key_value(above))?;
        if matches!(repository.head, Head::Unborn) {
            return None;
        }
        Some(InRepository { top, repository, path: below(path, top)? })
    }

    /// The top of the innermost work tree around a path, even if that has no commit yet.
    pub fn top_around(&self, path: &[u8]) -> Option<&RelPath> {
        ancestors(path).find_map(|above| self.0.get_key_value(above)).map(|(top, _)| top)
    }

    pub fn is_tracked(&self, path: &[u8]) -> bool {
        self.around(path).is_some_and(|found| found.staged().is_some() || found.base().is_some())
    }

    pub fn is_any_pending(&self) -> bool {
        self.0.values().any(|repository| matches!(repository.head, Head::Pending))
    }

    pub fn is_git_hanging(&self) -> bool {
        self.0.values().any(|repository| matches!(repository.head, Head::Unknown(GitError::TimedOut)))
    }

    /// Why git cannot read the project's own repository, or one that overlaps one of the paths.
    pub fn failure_near(&self, paths: &[RelPath]) -> Option<&GitError> {
        for (top, repository) in &self.0 {
            let overlaps = |path: &RelPath| below(path, top).is_some() || below(top, path).is_some();
            if let Some(cause) = repository.failure()
                && (top.is_empty() || paths.iter().any(overlaps))
            {
                return Some(cause);
            }
        }
        None
    }
}
