//! What a job asks, answered from the history's files and by the `git` program.

use bytes::Bytes;

use crate::{
    git::{
        checkout::HeadMarker,
        program::{BlobBytes, GitError},
        questions::{self, ReflogRow, Stash},
        tree::Tree,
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
}
