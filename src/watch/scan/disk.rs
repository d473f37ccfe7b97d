//! Looking at the disk on behalf of the index. No link is ever followed.

use std::{
    collections::HashSet,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::SystemTime,
};

use rustix::{
    fs::{AtFlags, Stat},
    io::{Errno, Result},
};

use super::{
    index::{Name, Stamp},
    recent::RECENT,
};
use crate::roots::{
    FileStamp, digest,
    mounts::{MountKind, Mounts, remote_file_system},
    open::{file_type, for_each_entry, open_to_list, pass_to},
    path::{below, is_temporary, split},
};

/// For a folder that has never said what it is.
const UNKNOWN_FOLDER: Stamp = Stamp::Folder { identity: 0, permissions: 0 };

/// One pass over a root.
pub struct Disk<'a> {
    root: BorrowedFd<'a>,
    pub mounts: &'a Mounts,
    /// Paths come sorted, so the next one is often in the same folder or below it.
    last_folder: Option<(Vec<u8>, OwnedFd)>,
    /// The last folder whose spelling of its names was asked for.
    last_names: Option<(Vec<u8>, HashSet<Name>)>,
}

/// Gets a path, and something to call whenever it has got further.
type Look<T> = fn(&mut Disk<'_>, &[u8], &dyn Fn()) -> Result<T>;

pub struct Listing {
    pub entries: Vec<(Name, Stamp)>,
    /// Why changes in the folder may raise no events.
    pub silence: Option<String>,
    pub newest_change: SystemTime,
    /// The files that changed a short while ago, each with when.
    pub recent: Vec<(Name, SystemTime)>,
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
    pub fn new(root: &'a OwnedFd, mounts: &'a Mounts) -> Self {
        Self { root: root.as_fd(), mounts, last_folder: None, last_names: None }
    }

    /// For another thread.
    pub fn fork(&self) -> Self {
        Self { root: self.root, mounts: self.mounts, last_folder: None, last_names: None }
    }

    fn parent_and_name<'p>(&mut self, path: &'p [u8]) -> Result<(BorrowedFd<'_>, &'p [u8])> {
        let (folder, name) = split(path).unwrap_or((b"", b"."));
        if folder.is_empty() {
            return Ok((self.root, name));
        }
        let handle =
            match self.last_folder.take().and_then(|(last, handle)| Some((below(folder, &last)?, handle))) {
                Some(([], handle)) => handle,
                Some((rest, handle)) => pass_to(handle, rest)?,
                None => pass_to(self.root, folder)?,
            };
        let (_, handle) = &*self.last_folder.insert((folder.into(), handle));
        Ok((handle.as_fd(), name))
    }

    /// Runs `look` here, or where it can be given up if the path lies in a remote mount.
    fn at<T: Send + 'static>(&mut self, path: &[u8], look: Look<T>) -> Result<T> {
        let Some(mount) = self.mounts.remote_above(path) else { return look(self, path, &|| {}) };
        let root = rustix::io::fcntl_dupfd_cloexec(self.root, 0)?;
        let mounts = self.mounts.clone();
        let path = path.to_vec();
        mount.run(move |progress| look(&mut Disk::new(&root, &mounts), &path, progress))
    }

    pub fn stamp(&mut self, path: &[u8]) -> Result<Option<Stamp>> {
        if split(path).is_some_and(|(_, name)| is_temporary(name)) {
            return Ok(None);
        }
        if let Some(mount) = self.mounts.at(path).filter(|mount| matches!(mount.kind(), MountKind::Remote(_)))
        {
            return Ok(Some(mount.stat().as_ref().map_or(UNKNOWN_FOLDER, stamp_of)));
        }
        let stat = self.at(path, |disk, path, _| {
            let (parent, name) = disk.parent_and_name(path)?;
            rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)
        });
        match stat {
            Ok(stat) => Ok(Some(stamp_of(&stat))),
            Err(errno) if is_gone(errno) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// Whether the folder lists exactly this name. Where case does not count, a stat finds a file
    /// under the name that it had before a rename, too.
    pub fn is_spelled_so(&mut self, path: &[u8]) -> Result<bool> {
        let Some((folder, name)) = split(path) else { return Ok(true) };
        if self.last_names.as_ref().is_some_and(|(last, names)| last == folder && names.contains(name)) {
            return Ok(true);
        }
        let names = self.at(folder, |disk, folder, progress| {
            let (parent, name) = disk.parent_and_name(folder)?;
            let mut names = HashSet::new();
            for_each_entry(open_to_list(parent, name)?, |_, name, _| {
                progress();
                names.insert(name.to_bytes().into());
                Ok(())
            })?;
            Ok(names)
        })?;
        Ok(self.last_names.insert((folder.into(), names)).1.contains(name))
    }

    pub fn list(&mut self, folder: &[u8]) -> Result<Listing> {
        self.at(folder, |disk, folder, progress| disk.list_here(folder, progress))
    }

    fn list_here(&mut self, folder: &[u8], progress: &dyn Fn()) -> Result<Listing> {
        let mounts = self
            .mounts
            .iter()
            .filter_map(|mount| Some((split(&mount.path).filter(|(at, _)| *at == folder)?.1, mount)));
        let mounts: Vec<_> = mounts.filter(|(_, mount)| mount.kind() != MountKind::Folder).collect();
        let (parent, name) = self.parent_and_name(folder)?;
        let folder = open_to_list(parent, name)?;
        let remote = remote_file_system(&folder).unwrap_or_default();
        let mut silence = remote.map(|kind| format!("a {kind} mount raises no events for remote changes"));
        let mut entries = Vec::<(Name, Stamp)>::new();
        let mut newest_change = SystemTime::UNIX_EPOCH;
        let mut recent = Vec::new();
        let recent_from = SystemTime::now() - RECENT;
        for_each_entry(folder, |folder, name, kind| {
            progress();
            let mount = mounts.iter().find(|(mounted, _)| *mounted == name.to_bytes());
            let stat = match mount {
                Some((_, mount)) => mount.stat().ok_or(Errno::IO),
                None => rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW),
            };
            let stamp = match stat {
                Ok(stat) => {
                    let changed = FileStamp::of(&stat).changed();
                    newest_change = newest_change.max(changed);
                    if changed > recent_from && file_type(&stat).is_file() {
                        recent.push((name.to_bytes().into(), changed));
                    }
                    stamp_of(&stat)
                }
                Err(Errno::NOENT) => return Ok(()),
                Err(errno @ Errno::ACCESS) => return Err(errno),
                // One entry that cannot be looked at must not hide the others.
                Err(_) if kind.is_dir() => UNKNOWN_FOLDER,
                Err(_) => Stamp::UNKNOWN,
            };
            if mount.is_some() && matches!(stamp, Stamp::File(_)) {
                silence = Some("a file that is mounted raises no events in its folder".into());
            }
            entries.push((name.to_bytes().into(), stamp));
            Ok(())
        })?;
        entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        // A name can be listed twice while its folder changes.
        entries.dedup_by(|(one, _), (other, _)| one == other);
        Ok(Listing { entries, silence, newest_change, recent })
    }
}
