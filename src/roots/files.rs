//! Reading what a request was resolved to. Everything here blocks on the disk.

use std::{
    fs::File,
    io::Read,
    os::fd::{AsFd, OwnedFd},
};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};

use super::{
    AccessError, Located,
    open::{file_type, for_each_entry, open_to_list, pass_to},
    path,
};

pub struct ListedEntry {
    pub name: Vec<u8>,
    pub is_folder: bool,
}

/// Opens the regular file `name` in a folder.
pub fn open_file(folder: impl AsFd, name: &[u8]) -> Result<(File, Stat), AccessError> {
    let check = |stat: Stat| file_type(&stat).is_file().then_some(stat).ok_or(AccessError::NotAFile);
    // Before the open, which alone can disturb a FIFO or a device, and again after it.
    check(rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?)?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, name, flags, Mode::empty())?;
    check(rustix::fs::fstat(&file)?).map(|stat| (file.into(), stat))
}

impl Located {
    /// The place itself, to look up names in.
    pub fn folder(&self) -> Result<OwnedFd, AccessError> {
        Ok(pass_to(self.root.open()?, &self.path)?)
    }

    pub fn folder_and_name(&self) -> Result<(OwnedFd, &[u8]), AccessError> {
        let (folder, name) = path::split(&self.path).unwrap_or((b"", b"."));
        Ok((pass_to(self.root.open()?, folder)?, name))
    }

    pub fn stat(&self) -> Result<Stat, AccessError> {
        let (folder, name) = self.folder_and_name()?;
        Ok(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Opens a regular file.
    pub fn open(&self) -> Result<(File, Stat), AccessError> {
        let (folder, name) = self.folder_and_name()?;
        open_file(folder, name)
    }

    /// A guess from the name, unless that is for a binary format and the file begins as text does:
    /// `.ts` and `.mod` are more often source code than video.
    pub fn content_type(&self) -> Option<&'static str> {
        let guess = mime_guess::from_path(self.root.absolute(&self.path)).first_raw()?;
        let textual = ["text/", "json", "xml", "script", "yaml", "toml", "x-sh", "sql", "pdf", "rtf", "tex"];
        let mut start = Vec::new();
        let is_plausible = textual.iter().any(|part| guess.contains(part))
            || self.open().is_ok_and(|(file, _)| file.take(512).read_to_end(&mut start).is_ok())
                && (start.contains(&0)
                    || str::from_utf8(&start).is_err_and(|error| error.error_len().is_some()));
        is_plausible.then_some(guess)
    }

    pub fn read(&self, max_bytes: usize) -> Result<Vec<u8>, AccessError> {
        let (file, stat) = self.open()?;
        let size = usize::try_from(stat.st_size).ok().filter(|&size| size <= max_bytes);
        let mut bytes = Vec::with_capacity(size.ok_or(AccessError::TooLarge)?);
        file.take(max_bytes as u64 + 1).read_to_end(&mut bytes).map_err(AccessError::Io)?;
        if bytes.len() > max_bytes {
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
