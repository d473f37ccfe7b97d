//! Making folders, and deleting, copying and moving files and folders.

use std::{fs::File, io, os::fd::OwnedFd};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Stat},
    io::Errno,
};

use super::{
    FileError, Files, Walk,
    staged::{Hidden, remove_all, sync},
    writing::{check, make_folders, present},
};
use crate::{
    access::Principal,
    common::conditions::Conditions,
    roots::{
        FileStamp, Follow, Located,
        open::{file_type, pass_to},
        open_file,
        path::{below, is_temporary, names, split, temporary_name},
    },
};

/// Checks that all that is in `source` may be written, were it at `place`.
fn check_contents(principal: &Principal, source: &Located, place: &Located) -> Result<(), FileError> {
    if principal.grants().is_none() || !file_type(&source.stat()?).is_dir() {
        return Ok(());
    }
    Walk::complete(source.folder()?)?.try_for_each(|entry| {
        if principal.may_write(place.root_index, &place.path.join(&entry?.0)) {
            Ok(())
        } else {
            Err(FileError::Denied("it holds a .git or an agent's settings, which this token may not write"))
        }
    })
}

/// Gives what is about to be deleted a temporary name. After a crash, no half of it can then pass for the whole.
fn put_aside(folder: &OwnedFd, name: &[u8]) -> rustix::io::Result<Vec<u8>> {
    let aside = temporary_name();
    fs::renameat(folder, name, folder, &aside[..]).map(|()| aside)
}

/// Puts a finished copy in the place of whatever has the name, in one step.
fn put_copy(copy: &Hidden, name: &[u8]) -> rustix::io::Result<()> {
    let Hidden { folder, name: hidden } = copy;
    match fs::renameat(folder, &hidden[..], folder, name) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => {
            fs::renameat_with(folder, &hidden[..], folder, name, RenameFlags::EXCHANGE)?;
            remove_all(folder, hidden)?;
        }
        renamed => renamed?,
    }
    sync(folder)
}

/// Exchanging two folders would leave the old one under the source's name, for a retry to move over the new one.
fn move_over(from: (&OwnedFd, &[u8]), to: (&OwnedFd, &[u8])) -> rustix::io::Result<()> {
    match fs::renameat(from.0, from.1, to.0, to.1) {
        Err(Errno::NOTEMPTY | Errno::EXIST) => {
            let old = put_aside(to.0, to.1)?;
            if let Err(errno) = fs::renameat(from.0, from.1, to.0, to.1) {
                fs::renameat(to.0, &old[..], to.0, to.1)?;
                return Err(errno);
            }
            remove_all(to.0, &old)?;
        }
        renamed => renamed?,
    }
    sync(to.0).and_then(|()| sync(from.0))
}

/// A folder is made empty. Sockets, pipes and devices have no content to copy.
fn copy_entry(stat: &Stat, from: (&OwnedFd, &[u8]), to: (&OwnedFd, &[u8])) -> Result<(), FileError> {
    let mode = Mode::from_raw_mode(stat.st_mode & 0o777);
    match file_type(stat) {
        FileType::Directory => fs::mkdirat(to.0, to.1, mode | Mode::RWXU)?,
        FileType::Symlink => fs::symlinkat(fs::readlinkat(from.0, from.1, Vec::new())?, to.0, to.1)?,
        _ => {
            let mut original = open_file(from.0, from.1)?.0;
            let mut copy = File::from(fs::openat(
                to.0,
                to.1,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                mode,
            )?);
            io::copy(&mut original, &mut copy)?;
            crate::common::durable::sync(&copy)?;
        }
    }
    Ok(())
}

impl Files {
    pub fn make_folder(&self, principal: &Principal, uri: &str) -> Result<(), FileError> {
        let place = self.locate_to_write(principal, uri, Follow::Link)?;
        match make_folders(principal, &place, &place.path) {
            Err(FileError::InTheWay(_)) => return Err(FileError::Exists),
            made => made?,
        };
        self.log_change("made a folder", principal, &place);
        Ok(())
    }

    /// A link is deleted itself.
    pub fn delete(
        &self,
        principal: &Principal,
        uri: &str,
        is_recursive: bool,
        conditions: &Conditions,
    ) -> Result<(), FileError> {
        let place = self.locate_to_write(principal, uri, Follow::NoLink)?;
        let _turn = self.take_turn(&[&place]);
        check(conditions, present(&place)?.as_ref())?;
        let is_folder = self.check_removal(principal, &place)?;
        let (folder, name) = place.folder_and_name()?;
        if is_folder && !is_recursive {
            fs::unlinkat(&folder, name, AtFlags::REMOVEDIR)?
        } else {
            remove_all(&folder, name)?
        }
        self.log_change("deleted", principal, &place);
        Ok(sync(&folder)?)
    }

    pub fn copy(
        &self,
        principal: &Principal,
        source: &str,
        destination: &str,
        may_replace: bool,
    ) -> Result<(), FileError> {
        let destination = self.locate_to_write(principal, destination, Follow::Link)?;
        let source = self.roots.locate(principal, source, Follow::Link)?.existing()?;
        let _turn = self.take_turn(&[&destination]);
        self.check_destination(principal, &source, &destination, may_replace)?;
        self.copy_checked(principal, &source, &destination)?;
        self.log_change("copied to", principal, &destination);
        Ok(())
    }

    pub fn rename(
        &self,
        principal: &Principal,
        source: &str,
        destination: &str,
        may_replace: bool,
    ) -> Result<(), FileError> {
        let source = self.locate_to_write(principal, source, Follow::NoLink)?;
        let destination = self.locate_to_write(principal, destination, Follow::NoLink)?;
        let _turn = self.take_turn(&[&source, &destination]);
        self.check_removal(principal, &source)?;
        self.check_destination(principal, &source, &destination, may_replace)?;
        let from = source.folder_and_name()?;
        let to = destination.folder_and_name()?;
        match move_over((&from.0, from.1), (&to.0, to.1)) {
            Err(Errno::XDEV) => {
                self.copy_checked(principal, &source, &destination)?;
                remove_all(&from.0, &put_aside(&from.0, from.1)?)?;
            }
            moved => moved?,
        }
        self.log_change("moved from", principal, &source);
        self.log_change("moved to", principal, &destination);
        Ok(())
    }

    /// True if it is a folder. To a scoped token, a folder that it is granted is a root.
    fn check_removal(&self, principal: &Principal, place: &Located) -> Result<bool, FileError> {
        let is_folder = file_type(&place.stat()?).is_dir();
        let is_granted =
            split(&place.path).is_none_or(|(parent, _)| !principal.may_write(place.root_index, parent));
        if (is_folder && is_granted) || self.roots.has_root_within(&place.root, &place.path) {
            return Err(FileError::Denied("a root is never deleted, moved or replaced"));
        }
        check_contents(principal, place, place).map(|()| is_folder)
    }

    fn check_destination(
        &self,
        principal: &Principal,
        source: &Located,
        destination: &Located,
        may_replace: bool,
    ) -> Result<(), FileError> {
        let is_taken = present(destination)?.is_some();
        let is_nested =
            below(&source.path, &destination.path).or(below(&destination.path, &source.path)).is_some();
        if is_taken && !may_replace {
            return Err(FileError::Exists);
        } else if is_taken {
            match (file_type(&source.stat()?).is_dir(), self.check_removal(principal, destination)?) {
                (false, true) => {
                    return Err(FileError::InTheWay(
                        "a folder is where the file would be; name the file in it",
                    ));
                }
                (true, false) => return Err(FileError::InTheWay("a file is where the folder would be")),
                _ => {}
            }
        }
        if is_nested && source.root_index == destination.root_index {
            return Err(FileError::Invalid(
                "the source and the destination are the same, or one lies in the other",
            ));
        }
        check_contents(principal, source, destination)
    }

    fn copy_checked(
        &self,
        principal: &Principal,
        source: &Located,
        destination: &Located,
    ) -> Result<(), FileError> {
        let stat = source.stat()?;
        let from = source.folder_and_name()?;
        let to = destination.folder_and_name()?;
        let hidden = Hidden::within(&to.0)?;
        let mut bytes = 0;
        let mut count = |stat: &Stat| {
            bytes += FileStamp::of(stat).size;
            self.check_size(bytes)
        };
        count(&stat)?;
        copy_entry(&stat, (&from.0, from.1), (&to.0, &hidden.name))?;
        if file_type(&stat).is_dir() {
            let original = source.folder()?;
            let copy = pass_to(&to.0, &hidden.name)?;
            for entry in Walk::complete(source.folder()?)? {
                let (path, stat) = entry?;
                // It may have come since the check.
                let is_allowed = principal.may_write(destination.root_index, &destination.path.join(&path));
                if let Some((parent, name)) =
                    split(&path).filter(|_| is_allowed && !names(&path).any(is_temporary))
                {
                    count(&stat)?;
                    copy_entry(
                        &stat,
                        (&pass_to(&original, parent)?, name),
                        (&pass_to(&copy, parent)?, name),
                    )?;
                }
            }
        }
        Ok(put_copy(&hidden, to.1)?)
    }
}
