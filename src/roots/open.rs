//! Opening and listing folders name by name, following no link.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Dir, FileType, Mode, OFlags, Stat};

use super::path;

/// Passing through a folder takes no permission to list it.
#[cfg(target_os = "linux")]
pub const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
pub const PASS_THROUGH: OFlags = OFlags::RDONLY;
pub const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Opens the folder at `path` below `start`, to look up names in it.
pub fn pass_to(start: impl AsFd, path: &[u8]) -> rustix::io::Result<OwnedFd> {
    let step = |from: &dyn AsFd, name| rustix::fs::openat(from, name, PASS_THROUGH | FOLDER, Mode::empty());
    let mut names = path::names(path);
    let first = step(&start, names.next().unwrap_or(b"."))?;
    names.try_fold(first, |folder, name| step(&folder, name))
}

/// Opens the folder `name` in `parent`, to list it.
pub fn open_to_list(parent: impl AsFd, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(parent, name, OFlags::RDONLY | FOLDER, Mode::empty())
}

pub fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Calls `each` with every entry of an open folder, and the type that the listing gives it.
pub fn for_each_entry(
    folder: OwnedFd,
    mut each: impl FnMut(std::os::fd::BorrowedFd<'_>, &std::ffi::CStr, FileType) -> rustix::io::Result<()>,
) -> rustix::io::Result<()> {
    let mut listing = Dir::new(folder)?;
    while let Some(entry) = listing.read() {
        let entry = entry?;
        if !matches!(entry.file_name().to_bytes(), b"." | b"..")
            && !path::is_temporary(entry.file_name().to_bytes())
        {
            each(listing.fd()?, entry.file_name(), entry.file_type())?;
        }
    }
    Ok(())
}
