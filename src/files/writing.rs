//! Who may change what, and replacing a file's content.

use std::{
    io::{self, Read, Write},
    os::fd::OwnedFd,
    sync::Arc,
    time::SystemTime,
};

use parking_lot::{Mutex, MutexGuard};
use rustix::{
    fs::{self, Gid, Mode, Stat, Uid},
    io::Errno,
};

use super::{
    FileError,
    staged::{Staged, sync},
};
use crate::{
    access::Principal,
    common::{
        conditions::{Conditions, Unmet},
        log_limit::LogLimit,
    },
    roots::{
        AccessError, FileStamp, Follow, Located, RelPath, Roots,
        open::{file_type, pass_to},
        path::{ancestors, is_temporary, names, split},
    },
};

/// Paths share this many locks.
const TURNS: usize = 64;
const OUTSIDE_GRANT: FileError = FileError::Denied("this token may not write there");

pub struct Files {
    pub(super) roots: Arc<Roots>,
    is_writable: bool,
    max_upload: u64,
    turns: [Mutex<()>; TURNS],
    logged_changes: LogLimit,
}

/// Checks conditions against what is at a path.
pub(super) fn check(conditions: &Conditions, present: Option<&Stat>) -> Result<(), FileError> {
    conditions.check(present.map(|stat| FileStamp::of(stat).etag())).map_err(|unmet| match unmet {
        Unmet::Exists => FileError::Exists,
        Unmet::Changed => FileError::Changed,
    })
}

/// Where new bytes go among the old.
#[derive(Clone, Copy)]
pub enum Splice {
    TruncateAt(u64),
    InsertAt(u64),
    InsertBeforeLast(u64),
}

/// Dropping it leaves nothing behind.
pub struct Upload {
    staged: Staged,
    room: u64,
    files: Arc<Files>,
    principal: Principal,
    uri: String,
    conditions: Conditions,
}

pub(super) fn present(place: &Located) -> Result<Option<Stat>, FileError> {
    match place.stat() {
        Err(AccessError::Missing) => Ok(None),
        stat => Ok(Some(stat?)),
    }
}

/// The file that is about to be replaced, if there is one.
fn replaceable(place: &Located, conditions: &Conditions) -> Result<Option<Stat>, FileError> {
    let old = present(place)?;
    check(conditions, old.as_ref())?;
    match old.map(|old| file_type(&old)) {
        Some(kind) if !kind.is_file() => Err(FileError::InTheWay("it is a folder, or not a regular file")),
        _ => Ok(old),
    }
}

/// Opens a folder of a place's root, and makes those on the way to it that are missing.
pub(super) fn make_folders(
    principal: &Principal,
    place: &Located,
    path: &[u8],
) -> Result<OwnedFd, FileError> {
    let mut folder = place.root.open()?;
    let mut so_far = RelPath::default();
    for name in names(path) {
        so_far = so_far.join(name);
        folder = match pass_to(&folder, name) {
            Err(Errno::NOENT) if !principal.may_write(place.root_index, &so_far) => {
                return Err(OUTSIDE_GRANT);
            }
            Err(Errno::NOENT) => match fs::mkdirat(&folder, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => sync(&folder).and_then(|()| pass_to(&folder, name))?,
                Err(errno) => return Err(errno.into()),
            },
            Err(Errno::NOTDIR | Errno::LOOP) => {
                return Err(FileError::InTheWay("a file is where one of its folders would be"));
            }
            opened => opened?,
        };
    }
    Ok(folder)
}

/// Puts synced content in the old file's place, with its mode and, where that is allowed, its owner.
fn replace(staged: Staged, old: Option<Stat>, folder: &OwnedFd, name: &[u8]) -> Result<String, FileError> {
    if let Some(old) = old {
        let _ = fs::fchown(&staged.file, Some(Uid::from_raw(old.st_uid)), Some(Gid::from_raw(old.st_gid)));
        // As with any write, new content does not inherit set-user-id.
        fs::fchmod(&staged.file, Mode::from_raw_mode(old.st_mode & 0o777))?;
    }
    // The kernel's own times are coarse and inodes are reused, so an earlier etag could come back.
    let _ = staged.file.set_modified(SystemTime::now());
    crate::common::durable::sync(&staged.file)?;
    Ok(FileStamp::of(&fs::fstat(staged.put(folder, name)?)?).etag())
}

impl Files {
    pub fn new(roots: Arc<Roots>, is_writable: bool, max_upload: u64) -> Arc<Self> {
        Arc::new(Self {
            roots,
            is_writable,
            max_upload,
            turns: [const { Mutex::new(()) }; TURNS],
            logged_changes: LogLimit::per_second(100),
        })
    }

    pub(super) fn log_change(&self, change: &str, principal: &Principal, place: &Located) {
        if let Some(not_logged) = self.logged_changes.allow() {
            let sub = principal.subject().map(|subject| &**subject);
            tracing::info!(
                sub,
                change,
                path = &*place.root.absolute(&place.path).to_string_lossy(),
                not_logged,
                "a file is changed"
            );
        }
    }

    pub fn check_writable(&self) -> Result<(), FileError> {
        self.is_writable.then_some(()).ok_or(FileError::Denied("the roots are read-only"))
    }

    /// Every change starts here. The place need not exist.
    pub fn locate_to_write(
        &self,
        principal: &Principal,
        uri: &str,
        follow: Follow,
    ) -> Result<Located, FileError> {
        self.check_writable()?;
        let place = self.roots.locate(principal, uri, follow)?;
        if !principal.may_write(place.root_index, &place.path) {
            Err(OUTSIDE_GRANT)
        } else if names(&place.path).any(is_temporary) {
            Err(FileError::Invalid("that name is kept for the server's temporary files"))
        } else {
            Ok(place.or_missing()?)
        }
    }

    /// Changes to one path take turns, so that each finds what its conditions were checked against.
    pub(super) fn take_turn(&self, places: &[&Located]) -> Vec<MutexGuard<'_, ()>> {
        let turn = |place: &&Located| xxhash_rust::xxh3::xxh3_64(&place.path) as usize % TURNS;
        let ordered = std::collections::BTreeSet::from_iter(places.iter().map(turn));
        ordered.into_iter().map(|turn| self.turns[turn].lock()).collect()
    }

    pub(super) fn check_size(&self, bytes: u64) -> Result<(), FileError> {
        if bytes > self.max_upload { Err(FileError::TooLarge(self.max_upload)) } else { Ok(()) }
    }

    /// Refuses now what it can. Missing folders are made only once all the content is there.
    pub fn begin_upload(
        self: Arc<Self>,
        principal: Principal,
        uri: String,
        conditions: Conditions,
        size: Option<u64>,
    ) -> Result<Upload, FileError> {
        let place = self.locate_to_write(&principal, &uri, Follow::Link)?;
        self.check_size(size.unwrap_or(0))?;
        replaceable(&place, &conditions)?;
        let root = place.root.open()?;
        let nearest =
            ancestors(&place.path).skip(1).find_map(|folder| pass_to(&root, folder).ok()).unwrap_or(root);
        Ok(Upload {
            staged: Staged::within(&nearest)?,
            room: self.max_upload,
            files: self,
            principal,
            uri,
            conditions,
        })
    }

    /// The file's folder must exist.
    pub fn write(
        &self,
        principal: &Principal,
        uri: &str,
        data: &[u8],
        splice: Splice,
        conditions: &Conditions,
    ) -> Result<(), FileError> {
        let place = self.locate_to_write(principal, uri, Follow::Link)?;
        let _turn = self.take_turn(&[&place]);
        let (folder, name) = place.folder_and_name()?;
        let old = replaceable(&place, conditions)?;
        let size = old.map_or(0, |old| FileStamp::of(&old).size);
        let (head, has_tail) = match splice {
            Splice::TruncateAt(position) => (Some(position), false),
            Splice::InsertAt(position) => (Some(position), true),
            Splice::InsertBeforeLast(bytes) => (size.checked_sub(bytes), true),
        };
        let head =
            head.filter(|head| *head <= size).ok_or(FileError::Invalid("position lies outside the file"))?;
        self.check_size(data.len() as u64 + if has_tail { size } else { head })?;
        let mut staged = Staged::within(&folder)?;
        let kept = (head > 0 || (has_tail && size > 0)).then(|| place.open()).transpose()?;
        kept.as_ref().map(|(old, _)| io::copy(&mut old.take(head), &mut staged.file)).transpose()?;
        staged.file.write_all(data)?;
        kept.filter(|_| has_tail).map(|(mut old, _)| io::copy(&mut old, &mut staged.file)).transpose()?;
        replace(staged, old, &folder, name)?;
        self.log_change("written", principal, &place);
        Ok(())
    }
}

impl Upload {
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), FileError> {
        self.room =
            self.room.checked_sub(bytes.len() as u64).ok_or(FileError::TooLarge(self.files.max_upload))?;
        Ok(self.staged.file.write_all(bytes)?)
    }

    /// Returns the new etag, and whether the file is new. All is checked again, since the upload took a while.
    pub fn finish(self) -> Result<(String, bool), FileError> {
        // The slow part, before others have to wait.
        crate::common::durable::sync(&self.staged.file)?;
        let place = self.files.locate_to_write(&self.principal, &self.uri, Follow::Link)?;
        let _turn = self.files.take_turn(&[&place]);
        let old = replaceable(&place, &self.conditions)?;
        let (folder, name) = split(&place.path).ok_or(AccessError::Missing)?;
        let etag = replace(self.staged, old, &make_folders(&self.principal, &place, folder)?, name)?;
        self.files.log_change("written", &self.principal, &place);
        Ok((etag, old.is_none()))
    }
}
