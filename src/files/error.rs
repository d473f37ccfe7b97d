//! Why a file was not changed.

use std::io;

use rustix::io::Errno;

use crate::roots::AccessError;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("{0}")]
    Denied(&'static str),
    #[error("it exists already")]
    Exists,
    #[error("its etag is not the one given")]
    Changed,
    /// What is there is not what the request needs.
    #[error("{0}")]
    InTheWay(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("over the limit of {0} bytes (--max-upload)")]
    TooLarge(u64),
    #[error("the disk has no room for it: {0}")]
    DiskFull(io::Error),
}

impl From<Errno> for FileError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOSPC | Errno::DQUOT | Errno::FBIG => Self::DiskFull(errno.into()),
            Errno::ACCESS | Errno::PERM => Self::Denied("the server has no permission to change it"),
            Errno::ROFS => Self::Denied("its file system is read-only"),
            Errno::NOTEMPTY => Self::InTheWay("the folder is not empty; ask for a recursive delete"),
            Errno::ISDIR => Self::InTheWay("it is a folder"),
            Errno::BUSY => Self::InTheWay("it is a mount point"),
            Errno::EXIST => Self::Exists,
            Errno::NAMETOOLONG => Self::Invalid("a name in it is too long"),
            other => Self::Access(other.into()),
        }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error).map_or(Self::Access(AccessError::Io(error)), Into::into)
    }
}
