//! Making a file durable, as far as its file system can.

use std::{fs::File, io};

use rustix::io::Errno;

fn is_unsupported(cause: &io::Error) -> bool {
    Errno::from_io_error(cause).is_some_and(|errno| [Errno::NOTSUP, Errno::OPNOTSUPP].contains(&errno))
}

/// On macOS the standard library asks for a full flush, which an SMB share refuses. A plain one is then all
/// that can be had, and a file system that refuses even that is no reason to fail the write.
pub fn sync(file: &File) -> io::Result<()> {
    let mut outcome = file.sync_all();
    if outcome.as_ref().is_err_and(is_unsupported) {
        outcome = rustix::fs::fsync(file).map_err(io::Error::from);
    }
    if outcome.as_ref().is_err_and(is_unsupported) { Ok(()) } else { outcome }
}
