//! New content that nobody can see until it is put in place, whole.

use std::{
    fs::File,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use rustix::{
    fs::{self, AtFlags, CWD, Mode, OFlags},
    io::{Errno, Result},
};

use super::Walk;
use crate::roots::{
    open::{file_type, open_to_list, pass_to},
    path::{split, temporary_name},
};

/// A name that no listing or watch shows. What is there is removed when this is dropped.
pub struct Hidden {
    pub folder: OwnedFd,
    pub name: Vec<u8>,
}

impl Hidden {
    pub fn within(folder: impl AsFd) -> Result<Self> {
        Ok(Self { folder: rustix::io::fcntl_dupfd_cloexec(folder, 0)?, name: temporary_name() })
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        let _ = remove_all(&self.folder, &self.name);
    }
}

pub struct Staged {
    pub file: File,
    /// Without a name, not even `kill -9` leaves anything behind.
    hidden: Option<Hidden>,
}

impl Staged {
    pub fn within(folder: &OwnedFd) -> Result<Self> {
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o666);
        #[cfg(target_os = "linux")]
        // Such a file can be given a name only through /proc, which a container may lack.
        if std::path::Path::new("/proc/self/fd").exists() {
            match fs::openat(folder, ".", flags | OFlags::TMPFILE, mode) {
                // Network and FUSE mounts have no files without a name.
                Err(Errno::OPNOTSUPP) => {}
                opened => return Ok(Self { file: opened?.into(), hidden: None }),
            }
        }
        let hidden = Hidden::within(folder)?;
        let file = fs::openat(folder, &hidden.name[..], flags | OFlags::CREATE | OFlags::EXCL, mode)?.into();
        Ok(Self { file, hidden: Some(hidden) })
    }

    /// Replaces whatever file has the name. The content must have been synced.
    pub fn put(self, folder: &OwnedFd, name: &[u8]) -> Result<File> {
        let link = || {
            let hidden = Hidden::within(folder)?;
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            fs::linkat(CWD, own, folder, &hidden.name[..], AtFlags::SYMLINK_FOLLOW).map(|()| hidden)
        };
        let hidden = self.hidden.map_or_else(link, Ok)?;
        fs::renameat(&hidden.folder, &hidden.name[..], folder, name)?;
        sync(folder).map(|()| self.file)
    }
}

/// Makes the folder's list of names durable.
pub fn sync(folder: &OwnedFd) -> Result<()> {
    match open_to_list(folder, b".").and_then(fs::fsync) {
        // The change is made, and a folder that cannot be read or synced is no reason to deny that.
        Err(Errno::ACCESS | Errno::INVAL | Errno::NOTSUP) => Ok(()),
        synced => synced,
    }
}

pub fn remove_all(folder: &OwnedFd, name: &[u8]) -> Result<()> {
    if !file_type(&fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?).is_dir() {
        return fs::unlinkat(folder, name, AtFlags::empty());
    }
    let top = pass_to(folder, name)?;
    let mut folders = Vec::new();
    let unlink = |path: &[u8], flags| {
        let (parent, name) = split(path).unwrap_or_default();
        fs::unlinkat(pass_to(&top, parent)?, name, flags)
            .or_else(|errno| if errno == Errno::NOENT { Ok(()) } else { Err(errno) })
    };
    for entry in Walk::complete(pass_to(&top, b"")?)? {
        match entry? {
            (path, stat) if file_type(&stat).is_dir() => folders.push(path),
            (path, _) => unlink(&path, AtFlags::empty())?,
        }
    }
    folders.iter().rev().try_for_each(|path| unlink(path, AtFlags::REMOVEDIR))?;
    fs::unlinkat(folder, name, AtFlags::REMOVEDIR)
}
