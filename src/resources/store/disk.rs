//! The data folder: one redb file. Everything here blocks.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use redb::{Builder, CompactionMode, Database, DatabaseError};

use super::{
    interface::{OpenError, Status, WriteError},
    overlay::Overlay,
    tables::{FORMAT, OpenFailure, check, format_of, migrate, read_records, write},
};
use crate::{
    common::limits::{KIB, MIB},
    resources::{
        Revision,
        messages::{Event, Record},
    },
};

const FILE_NAME: &str = "tidings.redb";
/// Even a removal writes new pages before it frees any, so this much is kept from the values.
const RESERVE_BYTES: usize = 512 * KIB;
/// With less than this free on the disk, a removal gives its room back at once.
const LITTLE_ROOM_BYTES: u64 = 32 * MIB as u64;

pub struct DataFolder {
    pub file: Arc<DataFile>,
    /// The last revision that had been given when the folder was opened.
    pub last_revision: Revision,
    /// Absent after a failed write, until it could be opened again.
    database: Option<Database>,
    /// A file without a name, which is given up when the disk is full.
    reserve: Option<File>,
}

/// The file that was opened, which writes would go on reaching even if it were removed.
pub struct DataFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl Status for DataFile {
    fn is_available(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|now| (now.dev(), now.ino()) == self.identity)
    }
}

/// Renames a damaged file, so that the next open starts afresh. A project's own server does that, since
/// nobody is there to mend it, and its hooks would otherwise stay off for good.
#[cfg(feature = "news")]
pub fn put_aside_if_damaged(folder: &Path) {
    let file = folder.join(FILE_NAME);
    if file.exists()
        && let Err(OpenFailure::Damaged(cause)) = inspect(&file)
    {
        let aside = file.with_extension("redb.unusable");
        tracing::error!(
            aside = aside.to_str(),
            cause = cause.to_string(),
            "the published values are damaged, and are put aside"
        );
        let _ = fs::rename(file, aside);
    }
}

impl DataFolder {
    pub fn open(folder: &Path) -> Result<(Self, Vec<Record>), OpenError> {
        let file = folder.join(FILE_NAME);
        let open = || {
            if !file.try_exists()? {
                create(folder, &file)?;
            }
            inspect(&file)?;
            // Read again under the lock: another server may have written since the inspection.
            let database = builder().open(&file)?;
            if format_of(&database)? < FORMAT {
                migrate(&database)?;
            }
            let (records, last_revision) = read_records(&database)?;
            Ok((records, last_revision, database, fs::metadata(&file)?))
        };
        match open() {
            Ok((records, last_revision, database, found)) => {
                let file = Arc::new(DataFile { path: file, identity: (found.dev(), found.ino()) });
                let mut disk = Self { file, last_revision, database: Some(database), reserve: None };
                // redb rounds a large value up to a power of two.
                let needed: usize = records
                    .iter()
                    .flat_map(|record| &record.values)
                    .map(|value| 2 * value.len() + 4 * KIB)
                    .sum();
                if found.len() > (2 * needed + 4 * MIB) as u64 {
                    disk.compact();
                }
                disk.keep_reserve();
                Ok((disk, records))
            }
            Err(OpenFailure::Held) => Err(OpenError::new(format!(
                "the data folder {folder:?} is in use by another server; stop it, or use another folder"
            ))),
            Err(OpenFailure::Newer(format)) => Err(OpenError::new(format!(
                "the data folder {folder:?} has the newer format {format}, and this version reads format {FORMAT}; upgrade Tidings"
            ))),
            Err(OpenFailure::Unusable(cause)) => Err(OpenError::caused(cause, |cause| {
                format!(
                    "cannot use the data folder {folder:?}: {cause}; name a folder that the server can write to"
                )
            })),
            Err(OpenFailure::Damaged(cause)) => Err(OpenError::caused(cause, |cause| {
                format!(
                    "the data folder {folder:?} is damaged ({cause}); restore it from a backup, or use another folder"
                )
            })),
        }
    }

    pub fn commit(&mut self, events: &[Event]) -> Result<(), WriteError> {
        let only_removes = events.iter().all(|event| matches!(event, Event::Removed(_)));
        let mut written = self.write(events);
        if matches!(written, Err(WriteError::DiskFull(_))) {
            // What was written in vain takes room too, and only a compaction gives that back.
            self.compact();
            if only_removes || self.keep_reserve() {
                written = self.write(events).inspect_err(|_| self.compact());
            }
        }
        let has_removed = written.is_ok() && events.iter().any(|event| matches!(event, Event::Removed(_)));
        let room =
            || rustix::fs::statvfs(&self.file.path).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if has_removed && room().is_ok_and(|room| room < LITTLE_ROOM_BYTES) {
            self.compact();
        }
        self.keep_reserve();
        written
    }

    fn write(&mut self, events: &[Event]) -> Result<(), WriteError> {
        let check = |file: &DataFile| {
            let gone = "the data folder was removed or replaced; put it back, or start the server again";
            file.is_available().then_some(()).ok_or_else(|| WriteError::Unavailable(gone.into()))
        };
        check(&self.file)?;
        // redb refuses all work after an I/O error, until it is opened again.
        let written = self.take_database().and_then(|database| write(&database, events).map(|()| database));
        self.database = Some(written.map_err(|error| match error {
            redb::Error::Io(cause)
                if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
            {
                WriteError::DiskFull(cause.to_string())
            }
            other => WriteError::Failed(other.to_string()),
        })?);
        check(&self.file)
    }

    fn take_database(&mut self) -> Result<Database, redb::Error> {
        Ok(self.database.take().map_or_else(|| builder().open(&self.file.path), Ok)?)
    }

    /// Opens it again at once after a failure, because that is what keeps other servers out.
    pub fn reopen(&mut self) {
        if self.file.is_available() {
            self.database = self.take_database().ok();
        }
    }

    fn compact(&mut self) {
        self.reserve = None;
        let compacted = self.take_database().and_then(|mut database| {
            database.compact(CompactionMode::Balanced)?;
            Ok(database)
        });
        self.database =
            compacted.inspect_err(|cause| tracing::warn!(%cause, "the data folder was not compacted")).ok();
    }

    fn keep_reserve(&mut self) -> bool {
        let make = || {
            let mut file = tempfile::tempfile_in(self.file.path.parent()?).ok()?;
            // Not zeros, for which some file systems set nothing aside.
            let filling =
                (0..RESERVE_BYTES as u64 / 8).flat_map(|number| crate::roots::digest([number]).to_le_bytes());
            file.write_all(&Vec::from_iter(filling)).ok().map(|()| file)
        };
        self.reserve = self.reserve.take().or_else(make);
        self.reserve.is_some()
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(8 * MIB);
    builder
}

/// The file appears whole or not at all, so an empty one can only be a damaged one.
fn create(folder: &Path, file: &Path) -> Result<(), OpenFailure> {
    fs::create_dir_all(folder)?;
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    let database = builder().create(draft.path())?;
    migrate(&database)?;
    database.close()?;
    match draft.persist_noclobber(file) {
        Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error.into()),
        _ => Ok(File::open(folder)?.sync_all()?),
    }
}

/// Checks the file without writing to it, which even opening it for use would do.
fn inspect(file: &Path) -> Result<(), OpenFailure> {
    match builder().set_check_integrity_on_open(true).open_read_only(file) {
        // After a crash it needs a recovery, which is tried in memory first.
        Err(DatabaseError::RepairAborted) => {
            let overlay = Overlay::new(File::open(file)?)?;
            check(&builder().set_check_integrity_on_open(true).create_with_backend(overlay)?)
        }
        opened => check(&opened?),
    }
}
