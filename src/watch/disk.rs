//! Looking at the disk on behalf of the index. No link is ever followed.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::SystemTime,
};

use rustix::{
    fs::{AtFlags, Stat},
    io::{Errno, Result},
};

use super::index::{Name, Stamp};
use crate::roots::{
    FileStamp, digest,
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
    if !file_type(stat).is_dir() {
        return Stamp::File(FileStamp::of(stat).digest());
    }
    let permissions = digest([stat.st_mode.into(), stat.st_uid.into(), stat.st_gid.into()]) as u32;
    Stamp::Folder { identity: digest([stat.st_dev as _, stat.st_ino]), permissions }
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
        let (mut entries, mut newest) = (Vec::<(Name, Stamp)>::new(), None::<Stat>);
        for_each_entry(folder, |folder, name, _| {
            match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => {
                    if newest.is_none_or(|newest| {
                        (newest.st_ctime, newest.st_ctime_nsec) < (stat.st_ctime, stat.st_ctime_nsec)
                    }) {
                        newest = Some(stat);
                    }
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
        let newest_change = newest.map_or(SystemTime::UNIX_EPOCH, |stat| FileStamp::of(&stat).changed());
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
