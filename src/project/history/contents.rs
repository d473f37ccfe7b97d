//! Reading the bytes of versions, from the history's own copies or from git.

use std::{collections::HashMap, fs, io};

use bytes::Bytes;

use super::{
    archive::History,
    entry::{NotKept, ObjectId, Source, Version},
    project_files::Content,
};
use crate::{
    git::{
        program::{BlobBytes, BlobReader, GitError},
        questions::checked_out,
    },
    roots::path::below,
};

/// Why a version's bytes cannot be had.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it is too large")]
    TooLarge,
    #[error("git no longer has it")]
    NotInGit,
    #[error("its copy in the history is damaged")]
    Damaged,
    #[error("its copy in the history cannot be read: {0}")]
    Unreadable(io::ErrorKind),
    #[error("it was not kept, because {0}")]
    NotKept(NotKept),
    #[error(transparent)]
    Git(#[from] GitError),
}

/// This may hold a `git` process, so it is not kept for long.
pub struct Contents {
    pub history: History,
    /// The copies that a server holds in memory while its disk is full.
    pub unwritten: HashMap<ObjectId, Bytes>,
    git: Option<BlobReader>,
}

impl History {
    pub(crate) fn contents(&self) -> Contents {
        Contents { history: self.clone(), unwritten: HashMap::new(), git: None }
    }

    /// A copy is checked against its hash each time that it is read.
    pub(crate) fn read_object(&self, id: ObjectId) -> Result<Vec<u8>, ReadError> {
        match fs::read(self.object_path(id)) {
            Ok(bytes) if ObjectId::of(&bytes) == id => Ok(bytes),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(ReadError::Unreadable(cause.kind())),
            _ => Err(ReadError::Damaged),
        }
    }
}

impl Contents {
    pub fn read(&mut self, version: &Version, max_bytes: u64) -> Result<Bytes, ReadError> {
        match &version.source {
            Source::History { size, .. } if *size > max_bytes => Err(ReadError::TooLarge),
            Source::History { hash, .. } => match self.unwritten.get(hash) {
                Some(bytes) => Ok(bytes.clone()),
                None => self.history.read_object(*hash).map(Bytes::from),
            },
            Source::Git { repository, blob } => {
                match self.read_from_git(repository, blob.to_string().as_bytes(), max_bytes)? {
                    BlobBytes::Read(bytes) => Ok(bytes.into()),
                    BlobBytes::TooLarge(_) => Err(ReadError::TooLarge),
                    BlobBytes::Missing => Err(ReadError::NotInGit),
                }
            }
            Source::Nowhere { why, .. } => Err(ReadError::NotKept(*why)),
        }
    }

    /// The version as a file at this path holds it. A committed one goes through git's filters and line ends.
    pub(super) fn read_as_file(&mut self, path: &[u8], version: &Version) -> Result<Content, ReadError> {
        let bytes = match &version.source {
            Source::Git { repository, blob } if !version.is_link() => {
                let inside = below(path, repository).unwrap_or(path);
                checked_out(&self.history.place_for_git(repository), inside, *blob)?.into()
            }
            _ => self.read(version, u64::MAX)?,
        };
        Ok(Content { bytes, mode: version.mode })
    }

    /// `name` is a blob's id, or `COMMIT:PATH`.
    pub fn read_from_git(
        &mut self,
        repository: &[u8],
        name: &[u8],
        max_bytes: u64,
    ) -> Result<BlobBytes, GitError> {
        let work_tree = self.history.place_for_git(repository);
        self.git.take_if(|git| git.work_tree != work_tree);
        self.git.get_or_insert_with(|| BlobReader::new(work_tree)).read(name, max_bytes)
    }
}
