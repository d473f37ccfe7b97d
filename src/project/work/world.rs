//! All that the keeper and the jobs need of the world. `io` has the real one, and the tests have a simulated one.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    git::{
        checkout::HeadMarker,
        dry_run::{CleanOptions, Matches, Query},
        index::Index,
        program::{BlobBytes, GitError},
        questions::{ReflogRow, Stash},
        tree::{BlobId, Tree},
    },
    project::history::{
        Branch, IndexRow, ObjectId, ReadError, RestoreKind, SeenChange, Version, timeline::TimelineRow,
    },
    roots::{RelPath, reader::Reading},
};

/// The project's folder and the history's files. Nothing here waits for the `git` program.
pub trait Disk {
    /// With a `max_bytes` of 0, this only takes the file's stamp.
    fn read(&mut self, path: &RelPath, max_bytes: u64) -> Reading;
    /// False for a path that the disk lists under another spelling.
    fn is_spelled_so(&mut self, path: &RelPath) -> bool;
    fn is_ignored(&mut self, path: &RelPath) -> bool;
    /// The project's files at and below a path. `None` if there are too many to list at once.
    fn list(&mut self, base: &RelPath) -> Option<Vec<RelPath>>;
    /// `None` unless the folder is the top of a work tree.
    fn head(&mut self, top: &RelPath) -> Option<HeadMarker>;
    fn index(&mut self, top: &RelPath) -> Result<Arc<Index>, GitError>;
    /// Has the index read again, because the disk may spell its paths otherwise now.
    fn forget_index(&mut self, top: &RelPath);
    /// What the project's own repository has checked out, if that is known.
    fn branch(&mut self) -> Option<Branch>;
    /// The command of Tidings that made a change, if one did.
    fn restore_behind(&mut self, path: &RelPath, change: &SeenChange) -> Option<RestoreKind>;

    /// Makes sure that the history has a sound copy of the bytes. `None` if it cannot.
    fn keep(&mut self, bytes: Bytes) -> Option<ObjectId>;
    fn is_intact(&mut self, id: ObjectId) -> bool;
    fn append_to_timeline(&mut self, row: &TimelineRow);
    fn append_to_index(&mut self, row: &IndexRow);
}

/// What a job may ask. A job runs on a thread of its own, so these may take as long as git does.
pub trait Lookup {
    fn read(&mut self, version: &Version, max_bytes: u64) -> Result<Bytes, ReadError>;
    /// `name` is a blob's id, or `COMMIT:PATH`.
    fn read_from_git(&mut self, top: &RelPath, name: &[u8], max_bytes: u64) -> Result<BlobBytes, GitError>;
    /// `None` before the first commit.
    fn head_tree(&mut self, top: &RelPath, marker: &HeadMarker) -> Result<Option<Tree>, GitError>;
    /// The latest moves of HEAD, newest first.
    fn reflog(&mut self, top: &RelPath) -> Result<Vec<ReflogRow>, GitError>;
    fn is_reachable(&mut self, top: &RelPath, commit: &str) -> Result<bool, GitError>;
    fn stashes(&mut self, top: &RelPath) -> Result<Vec<Stash>, GitError>;
    fn has_unfinished_merge(&mut self, top: &RelPath) -> bool;
    /// `None` if there is no such commit.
    fn tree_at(&mut self, top: &RelPath, revision: &str) -> Result<Option<Tree>, GitError>;
    fn matches(&mut self, top: &RelPath, query: &Query<'_>) -> Result<Matches, GitError>;
    fn means_only_files(&mut self, top: &RelPath, query: &Query<'_>) -> Result<bool, GitError>;
    fn would_clean(
        &mut self,
        top: &RelPath,
        query: &Query<'_>,
        options: &CleanOptions,
    ) -> Result<Matches, GitError>;
    /// `path` is relative to `top`, here and below.
    fn blob_after_filters(
        &mut self,
        top: &RelPath,
        path: &[u8],
        bytes: &[u8],
    ) -> Result<Option<BlobId>, GitError>;
    /// What the file holds in each other worktree of the repository that has it.
    fn read_in_other_worktrees(&mut self, top: &RelPath, path: &[u8], max_bytes: u64) -> Vec<Vec<u8>>;
}
