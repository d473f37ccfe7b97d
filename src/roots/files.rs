//! Reading what a request was resolved to. Everything here blocks on the disk.

use std::{fs::File, io::Read, os::fd::OwnedFd};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};

use super::{AccessError, Located, open_to_list, pass_to, path};

pub struct ListedEntry {
    pub name: Vec<u8>,
    pub is_folder: bool,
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
        if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
            each(listing.fd()?, entry.file_name(), entry.file_type())?;
        }
    }
    Ok(())
}

impl Located {
    fn folder_and_name(&self) -> Result<(OwnedFd, &[u8]), AccessError> {
        let (folder, name) = path::split(&self.path).unwrap_or((b"", b"."));
        Ok((pass_to(self.root.open()?, folder)?, name))
    }

    pub fn stat(&self) -> Result<Stat, AccessError> {
        let (folder, name) = self.folder_and_name()?;
        Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn read(&self, most_bytes: usize) -> Result<Vec<u8>, AccessError> {
        let check = |stat: Stat| match (file_type(&stat), usize::try_from(stat.st_size)) {
            (FileType::RegularFile, Ok(size)) if size <= most_bytes => Ok(size),
            (FileType::RegularFile, _) => Err(AccessError::TooLarge),
            _ => Err(AccessError::NotAFile),
        };
        // Before the open, which alone can disturb a FIFO or a device, and again after it.
        check(self.stat()?)?;
        let (folder, name) = self.folder_and_name()?;
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = rustix::fs::openat(folder, name, flags, Mode::empty())?;
        let mut bytes = Vec::with_capacity(check(rustix::fs::fstat(&file)?)?);
        File::from(file).take(most_bytes as u64 + 1).read_to_end(&mut bytes).map_err(AccessError::Io)?;
        if bytes.len() > most_bytes {
            return Err(AccessError::TooLarge);
        }
        Ok(bytes)
    }

    /// The entries of a folder, by name. A link is never a folder, as in a watch.
    pub fn list(&self) -> Result<Vec<ListedEntry>, AccessError> {
        if !file_type(&self.stat()?).is_dir() {
            return Err(AccessError::NotAFolder);
        }
        let (parent, name) = self.folder_and_name()?;
        let mut entries = Vec::new();
        for_each_entry(open_to_list(parent, name)?, |folder, name, kind| {
            let is_folder = match kind {
                FileType::Unknown => rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                    .is_ok_and(|stat| file_type(&stat).is_dir()),
                kind => kind.is_dir(),
            };
            entries.push(ListedEntry { name: name.to_bytes().to_vec(), is_folder });
            Ok(())
        })?;
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }
}
