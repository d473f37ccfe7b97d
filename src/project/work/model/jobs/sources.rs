//! What one job reads: the texts of versions, and git's answers.

use std::collections::HashMap;

use bytes::Bytes;

use crate::{
    git::{program::GitError, tree::BlobId},
    project::{
        history::{ObjectId, ReadError, Source, Version},
        work::{
            model::lines::{MAX_TEXT_BYTES, WorkLine, comparable, work_lines},
            repositories::{InRepository, Repositories},
            world::Lookup,
        },
    },
};

pub struct Sources<'a> {
    pub repositories: &'a Repositories,
    lookup: &'a mut dyn Lookup,
    /// The texts that a tool has reported, which are not in the history yet.
    pub reported: HashMap<ObjectId, Bytes>,
    /// Git's first failure. Git is not asked again after it, or each file would wait for a timeout of its own.
    pub git_failure: Option<GitError>,
}

impl<'a> Sources<'a> {
    pub fn new(repositories: &'a Repositories, lookup: &'a mut dyn Lookup) -> Self {
        let git_failure = repositories.is_git_hanging().then_some(GitError::TimedOut);
        Self { repositories, lookup, reported: HashMap::new(), git_failure }
    }

    pub fn ask_git<T>(
        &mut self,
        question: impl FnOnce(&mut dyn Lookup) -> Result<T, GitError>,
    ) -> Result<T, GitError> {
        if let Some(cause) = &self.git_failure {
            return Err(cause.clone());
        }
        let answer = question(self.lookup);
        self.git_failure = answer.as_ref().err().cloned();
        answer
    }

    pub fn read(&mut self, version: &Version, max_bytes: u64) -> Result<Bytes, ReadError> {
        if let Some(text) = version.object().and_then(|id| self.reported.get(&id)) {
            return Ok(text.clone());
        }
        if let Some(cause) = self.git_failure.as_ref().filter(|_| version.is_in_git()) {
            return Err(cause.clone().into());
        }
        let bytes = self.lookup.read(version, max_bytes);
        if let Err(ReadError::Git(cause)) = &bytes {
            self.git_failure = Some(cause.clone());
        }
        bytes
    }

    /// The blob that `git add` would make of these bytes. `None` if a filter fails, which says nothing of git itself.
    pub fn blob_after_filters(&mut self, found: &InRepository<'_>, bytes: &[u8]) -> Option<BlobId> {
        let answer = self.ask_git(|git| match git.blob_after_filters(found.top, found.path, bytes) {
            Err(GitError::Failed(_)) => Ok(None),
            answer => answer,
        });
        answer.ok().flatten()
    }

    /// The bytes of a version that can be looked at line by line. A file that is not there is an empty one.
    pub fn text_of(&mut self, version: Option<&Version>) -> Option<Bytes> {
        match version {
            Some(version) => self.read(version, MAX_TEXT_BYTES).ok().map(comparable),
            None => Some(Bytes::new()),
        }
    }

    /// The work in `version`, measured against `base`.
    pub fn work_in(&mut self, version: Option<&Version>, base: Option<&Version>) -> Vec<WorkLine> {
        if Version::is_same(version, base) {
            return Vec::new();
        }
        lines_of(version, self.text_of(version).as_ref(), self.text_of(base).as_ref())
    }
}

/// The work in `version`, given its text and its base's. Without both, the whole file is one piece of work.
pub fn lines_of(version: Option<&Version>, text: Option<&Bytes>, base: Option<&Bytes>) -> Vec<WorkLine> {
    match (version.map(|version| &version.source), text, base) {
        (None, ..) => Vec::new(),
        (_, Some(text), Some(base)) => work_lines(base, text),
        (Some(Source::History { hash, .. }), ..) => vec![WorkLine::of_object(*hash)],
        (Some(Source::Nowhere { stamp, .. }), ..) => vec![WorkLine::whole(*stamp)],
        (Some(Source::Git { .. }), ..) => Vec::new(),
    }
}
