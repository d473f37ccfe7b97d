//! The one way in which news, the history and `restore` read a project's file.
//!
//! The reader follows no link, notices a write during the read, and tells a file that is absent from
//! one that cannot be reached.

use std::{io::Read, os::fd::OwnedFd, sync::Arc};

use rustix::{
    fs::{AtFlags, FileType},
    io::{Errno, Result},
};

use super::{
    FileStamp, Root,
    mounts::Mounts,
    open::{file_type, pass_to},
    open_file,
    path::split,
};

/// How often a file is read again because it was written meanwhile.
const ATTEMPTS: usize = 3;

/// What one look at a path found.
pub enum Reading {
    Present(FileStamp, FileBytes),
    /// There is no file or link at the path. A folder, a pipe or a device may be there.
    Absent,
    /// It is not even known whether there is a file, as when a folder above it may not be entered.
    Unreachable(Errno),
}

pub enum FileBytes {
    /// The bytes belong to the stamp. A link's bytes are its target.
    Read(Vec<u8>),
    /// The file is larger than the caller asked for.
    TooLarge,
    Unreadable,
    /// The file was written during every attempt to read it.
    Changing,
}

/// Keep a reader only briefly, because it holds the last folder open and would follow that folder if it moved.
pub struct FileReader {
    root: Arc<Root>,
    mounts: Mounts,
    /// Paths usually come sorted, so the next one is often in the same folder.
    folder: Option<(Vec<u8>, OwnedFd)>,
}

impl FileReader {
    pub fn new(root: Arc<Root>) -> Self {
        Self { mounts: root.mounts(), root, folder: None }
    }

    /// With a `max_bytes` of 0, this only takes the file's stamp. A link's target is always read.
    pub fn read(&mut self, path: &[u8], max_bytes: u64) -> Reading {
        match self.try_to_read(path, max_bytes) {
            Ok(reading) => reading,
            // `LOOP` is what a link on the way gives, since no link is followed.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Reading::Absent,
            Err(cause) => Reading::Unreachable(cause),
        }
    }

    fn try_to_read(&mut self, path: &[u8], max_bytes: u64) -> Result<Reading> {
        let (folder, name) = split(path).ok_or(Errno::NOENT)?;
        if let Some(mount) = self.mounts.remote_above(path) {
            let root = self.root.open()?;
            let folder = folder.to_vec();
            let name = name.to_vec();
            return mount.run(move |_| read_in(&pass_to(root, &folder)?, &name, max_bytes));
        }
        let handle = match self.folder.take() {
            Some((last, handle)) if last == folder => handle,
            _ => pass_to(self.root.open()?, folder)?,
        };
        let (_, handle) = self.folder.insert((folder.into(), handle));
        read_in(handle, name, max_bytes)
    }
}

fn read_in(folder: &OwnedFd, name: &[u8], max_bytes: u64) -> Result<Reading> {
    let mut attempts = 0;
    loop {
        attempts += 1;
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let stamp = FileStamp::of(&stat);
        let bytes = match file_type(&stat) {
            FileType::Symlink => {
                FileBytes::Read(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes())
            }
            FileType::RegularFile if stamp.size > max_bytes => FileBytes::TooLarge,
            FileType::RegularFile => read_unchanged(folder, name, stamp),
            _ => return Ok(Reading::Absent),
        };
        // A file that cannot be opened may have just been replaced, so that is tried again too.
        if attempts == ATTEMPTS || matches!(bytes, FileBytes::Read(_) | FileBytes::TooLarge) {
            return Ok(Reading::Present(stamp, bytes));
        }
    }
}

fn read_unchanged(folder: &OwnedFd, name: &[u8], stamp: FileStamp) -> FileBytes {
    if stamp.size == 0 {
        return FileBytes::Read(Vec::new());
    }
    let Ok((file, _)) = open_file(folder, name) else { return FileBytes::Unreadable };
    let mut bytes = Vec::with_capacity(stamp.size as usize);
    let outcome = (&file).take(stamp.size).read_to_end(&mut bytes);
    match (outcome, rustix::fs::fstat(&file)) {
        (Ok(_), Ok(stat)) if FileStamp::of(&stat) == stamp => FileBytes::Read(bytes),
        (Ok(_), Ok(_)) => FileBytes::Changing,
        _ => FileBytes::Unreadable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_is_surely_not_there_is_absent() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("folder")).unwrap();
        std::fs::write(root.join("folder/file"), "text").unwrap();
        std::os::unix::fs::symlink("folder", root.join("link")).unwrap();
        let mut reader = FileReader::new(Arc::new(Root::fixed(&root)));
        let too_long = "x".repeat(1000);
        for (path, max_bytes, expected) in [
            ("folder/file", 4, "text"),
            ("folder/file", 3, "unread"),
            ("link", 0, "folder"),
            ("link/file", 4, "absent"),
            ("folder", 4, "absent"),
            ("folder/file/below", 4, "absent"),
            (&too_long, 4, "unreachable"),
        ] {
            let found = match reader.read(path.as_bytes(), max_bytes) {
                Reading::Present(_, FileBytes::Read(bytes)) => String::from_utf8(bytes).unwrap(),
                Reading::Present(..) => "unread".into(),
                Reading::Absent => "absent".into(),
                Reading::Unreachable(_) => "unreachable".into(),
            };
            assert_eq!(found, expected, "{path}");
        }
    }
}
