//! Looking at the disk on behalf of the index. No link is ever followed.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{AtFlags, Stat},
    io::{Errno, Result},
};

use super::index::{Name, Stamp};
use crate::roots::{
    files::{file_type, for_each_entry},
    open_to_list, pass_to,
    path::split,
};

/// One pass over a root.
pub struct Disk<'a> {
    root: BorrowedFd<'a>,
    /// Paths come sorted, so the next one is often in the same folder.
    last_folder: Option<(Vec<u8>, OwnedFd)>,
}

pub struct Listing {
    pub entries: Vec<(Name, Stamp)>,
    /// The kind of mount, if it is one whose remote changes raise no events.
    pub silent_mount: Option<&'static str>,
    pub newest_change: SystemTime,
}

pub fn is_gone(errno: Errno) -> bool {
    matches!(errno, Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
}

pub fn stamp_of(stat: &Stat) -> Stamp {
    fn digest(fields: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        fields.hash(&mut hasher);
        hasher.finish()
    }
    if file_type(stat).is_dir() {
        let permissions = digest((stat.st_mode, stat.st_uid, stat.st_gid)) as u32;
        return Stamp::Folder { identity: digest((stat.st_dev, stat.st_ino)), permissions };
    }
    let times = (stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec);
    Stamp::File(digest((stat.st_ino, stat.st_size, stat.st_mode, times)))
}

impl<'a> Disk<'a> {
    pub fn new(root: &'a OwnedFd) -> Self {
        Self { root: root.as_fd(), last_folder: None }
    }

    fn parent_and_name<'p>(&mut self, path: &'p [u8]) -> Result<(BorrowedFd<'_>, &'p [u8])> {
        let (folder, name) = split(path).unwrap_or((b"", b"."));
        if folder.is_empty() {
            return Ok((self.root, name));
        }
        let last = match self.last_folder.take() {
            Some(last) if last.0 == folder => last,
            _ => (folder.to_vec(), pass_to(self.root, folder)?),
        };
        let (_, handle) = &*self.last_folder.insert(last);
        Ok((handle.as_fd(), name))
    }

    pub fn stamp(&mut self, path: &[u8]) -> Result<Option<Stamp>> {
        let found = self.parent_and_name(path);
        match found.and_then(|(parent, name)| rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)) {
            Ok(stat) => Ok(Some(stamp_of(&stat))),
            Err(errno) if is_gone(errno) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    pub fn list(&mut self, folder: &[u8]) -> Result<Listing> {
        let (parent, name) = self.parent_and_name(folder)?;
        let folder = open_to_list(parent, name)?;
        let silent_mount = silent_mount(&folder);
        let (mut entries, mut newest) = (Vec::<(Name, Stamp)>::new(), (0, 0));
        for_each_entry(folder, |folder, name, _| {
            match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => {
                    newest = newest.max((stat.st_ctime, stat.st_ctime_nsec));
                    entries.push((name.to_bytes().into(), stamp_of(&stat)));
                }
                Err(Errno::NOENT) => {}
                Err(errno) => return Err(errno),
            }
            Ok(())
        })?;
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        // A name can be listed twice while its folder changes.
        entries.dedup_by(|a, b| a.0 == b.0);
        let since_epoch = Duration::from_secs(newest.0 as u64) + Duration::from_nanos(newest.1 as _);
        let newest_change = SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH);
        Ok(Listing { entries, silent_mount, newest_change })
    }
}

#[cfg(target_os = "linux")]
fn silent_mount(folder: &OwnedFd) -> Option<&'static str> {
    // The magic numbers of statfs(2).
    match rustix::fs::fstatfs(folder).ok()?.f_type as u32 {
        0x6969 => Some("NFS"),
        0x0102_1997 => Some("9p"),
        0x517b | 0xff53_4d42 | 0xfe53_4d42 => Some("CIFS"),
        0x6573_5546 => Some("FUSE"),
        0x00c3_6400 => Some("Ceph"),
        0x786f_4256 => Some("VirtualBox"),
        _ => None,
    }
}

#[cfg(not(target_os = "linux"))]
fn silent_mount(_: &OwnedFd) -> Option<&'static str> {
    None
}
