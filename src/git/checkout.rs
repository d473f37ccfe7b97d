//! Following a work tree's HEAD and index by reading git's files, so that nothing waits for the `git` program.

use std::{path::Path, sync::Arc};

use super::{GitHead, dependencies::Dependencies, index::Index, program::GitError, repository::Location};

/// What git's own files say of HEAD. It changes whenever HEAD moves.
#[derive(Clone, Debug, PartialEq)]
pub enum HeadMarker {
    /// The branch has no commit yet.
    Unborn,
    Commit(String),
    /// Only git can say where HEAD is, as with a reftable. These bytes change when a reference does.
    Opaque(Vec<u8>),
}

pub struct Checkout {
    location: Location,
    hash: gix_hash::Kind,
    index: Result<Arc<Index>, GitError>,
    /// `None` until the index is first read.
    index_from: Option<Dependencies>,
}

impl Checkout {
    /// `None` unless the folder is the top of a work tree.
    pub fn at(top: &Path) -> Option<Self> {
        let location = Location::at(top)?;
        Some(Self { hash: location.hash_kind(), location, index: Ok(Arc::default()), index_from: None })
    }

    pub fn exists(&self) -> bool {
        Location::at(&self.location.work_tree).as_ref() == Some(&self.location)
    }

    /// `None` where only the `git` program can read HEAD.
    pub fn branch_and_commit(&self) -> Option<GitHead> {
        self.location.head(self.hash)
    }

    pub fn head(&self) -> HeadMarker {
        match self.branch_and_commit() {
            Some(head) if head.commit.trim_matches('0').is_empty() => HeadMarker::Unborn,
            Some(head) => HeadMarker::Commit(head.commit),
            None => HeadMarker::Opaque(self.location.reftable_lists()),
        }
    }

    /// Has the index read again, because the disk may spell its paths otherwise now.
    pub fn forget_index(&mut self) {
        self.index_from = None;
    }

    /// The file is read again only if it may have changed.
    pub fn index(&mut self) -> Result<Arc<Index>, GitError> {
        if self.index_from.as_ref().is_none_or(Dependencies::may_have_changed) {
            let file = self.location.index();
            let exists = self.index_from.insert(Dependencies::default()).add(&file);
            let index = if exists { Index::read(&file, self.hash) } else { Ok(Index::default()) };
            self.index = index.map(|index| Arc::new(index.spelled_as_in(&self.location.work_tree)));
        }
        self.index.clone()
    }
}

/// `None` unless the folder is the top of a work tree whose HEAD can be read without the `git` program.
pub fn head_of(top: &Path) -> Option<GitHead> {
    Checkout::at(top)?.branch_and_commit()
}

pub fn has_unfinished_merge(top: &Path) -> bool {
    Location::at(top).is_some_and(|location| location.has_unfinished_merge())
}

/// The top of the work tree that a folder lies in.
#[cfg(feature = "cli")]
pub fn top_above(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(".git").exists())
}
