//! Why a root cannot be served, or a path in it reached.

use std::{io, path::PathBuf};

use crate::common::limits::URI_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum RootError {
    #[error("cannot serve {0:?}: {1}; name a folder that exists")]
    Unusable(PathBuf, #[source] io::Error),
    #[error("cannot serve \"/\", which is the whole machine; name the folders that agents need")]
    WholeMachine,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("not a file: URI of this machine")]
    NotAFileUri,
    #[error("over the limit of {URI_BYTES} bytes")]
    LongUri,
    #[error("outside the served roots")]
    Outside,
    #[error("no such file or folder")]
    Missing,
    #[error("too many levels of symbolic links")]
    LinkLoop,
    #[error("the server has no permission to read it")]
    Unreadable,
    #[error("not a regular file")]
    NotAFile,
    #[error("not a folder")]
    NotAFolder,
    #[error("too large for the limit of 15 MiB on an outbound message")]
    TooLarge,
    #[error("{0}")]
    Io(io::Error),
}

impl From<rustix::io::Errno> for AccessError {
    fn from(errno: rustix::io::Errno) -> Self {
        use rustix::io::Errno;
        match errno {
            // `LOOP` is what an open that may not follow a link makes of one.
            Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG => Self::Missing,
            Errno::ACCESS | Errno::PERM => Self::Unreadable,
            Errno::TIMEDOUT => Self::Io(io::Error::new(io::ErrorKind::TimedOut, "its mount does not answer")),
            other => Self::Io(other.into()),
        }
    }
}
