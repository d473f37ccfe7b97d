//! What a job asks, answered from the history's files and by the `git` program.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use bytes::Bytes;

use crate::{
    git::{
        checkout::{HeadMarker, has_unfinished_merge},
        dry_run::{self, CleanOptions, Matches, Query},
        program::{BlobBytes, GitError},
        questions::{self, ReflogRow, Stash},
        tree::{BlobId, Tree},
        worktrees::worktrees_of,
    },
    project::{
        history::{Contents, ReadError, Version},
        work::world::Lookup,
    },
    roots::RelPath,
};

impl Lookup for Contents {
    fn read(&mut self, version: &Version, max_bytes: u64) -> Result<Bytes, ReadError> {
        Self::read(self, version, max_bytes)
    }

    fn read_from_git(&mut self, top: &RelPath, name: &[u8], max_bytes: u64) -> Result<BlobBytes, GitError> {
        Self::read_from_git(self, top, name, max_bytes)
    }

    fn head_tree(&mut self, top: &RelPath, marker: &HeadMarker) -> Result<Option<Tree>, GitError> {
        questions::head_tree(&self.history.absolute(top), marker)
    }

    fn reflog(&mut self, top: &RelPath) -> Result<Vec<ReflogRow>, GitError> {
        questions::reflog(&self.history.absolute(top))
    }

    fn is_reachable(&mut self, top: &RelPath, commit: &str) -> Result<bool, GitError> {
        questions::is_reachable(&self.history.absolute(top), commit)
    }

    fn stashes(&mut self, top: &RelPath) -> Result<Vec<Stash>, GitError> {
        questions::stashes(&self.history.absolute(top))
    }

    fn has_unfinished_merge(&mut self, top: &RelPath) -> bool {
        has_unfinished_merge(&self.history.absolute(top))
    }

    fn tree_at(&mut self, top: &RelPath, revision: &str) -> Result<Option<Tree>, GitError> {
        questions::tree_at(&self.history.absolute(top), revision)
    }

    fn matches(&mut self, top: &RelPath, query: &Query<'_>) -> Result<Matches, GitError> {
        dry_run::matches(&self.history.absolute(top), query)
    }

    fn means_only_files(&mut self, top: &RelPath, query: &Query<'_>) -> Result<bool, GitError> {
        dry_run::means_only_files(&self.history.absolute(top), query)
    }

    fn would_clean(
        &mut self,
        top: &RelPath,
        query: &Query<'_>,
        options: &CleanOptions,
    ) -> Result<Matches, GitError> {
        dry_run::would_clean(&self.history.absolute(top), query, options)
    }

    fn blob_after_filters(
        &mut self,
        top: &RelPath,
        path: &[u8],
        bytes: &[u8],
    ) -> Result<Option<BlobId>, GitError> {
        questions::blob_after_filters(&self.history.absolute(top), path, bytes)
    }

    fn read_in_other_worktrees(&mut self, top: &RelPath, path: &[u8], max_bytes: u64) -> Vec<Vec<u8>> {
        let own = self.history.absolute(top);
        let mut contents = Vec::new();
        for worktree in worktrees_of(&own).into_iter().filter(|worktree| *worktree != own) {
            let file = worktree.join(OsStr::from_bytes(path));
            if file.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() <= max_bytes) {
                contents.extend(fs::read(file));
            }
        }
        contents
    }
}
