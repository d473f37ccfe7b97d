//! The file `news.redb`, which is apart from the published values so that neither waits for the
//! other, and so that losing it costs only the readers. Everything here blocks.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
};

use redb::{Builder, Database, ReadableDatabase, ReadableTable, TableDefinition};

use serde::de::DeserializeOwned;

use super::{
    content::{Content, Hash},
    delivery_log::{self, DeliveryLog, LogRecord},
    ledger::{FileNotes, LedgerEntry},
    reader::ReaderId,
    state::{Lesson, NewsState},
    stored::{Loaded, RootNumbers, Unsaved},
};
use crate::{
    common::{failure::BoxError, limits::MIB},
    roots::Roots,
};

pub const FILE_NAME: &str = "news.redb";
/// While this file is there, readers have learnt something that is not stored. It is empty, so it fits on a full disk.
const INCOMPLETE: &str = "news.incomplete";
const FORMAT: u64 = 3;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const ROOTS: TableDefinition<u16, &[u8]> = TableDefinition::new("roots");
const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
const READERS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("readers");
const TEXTS: TableDefinition<&Hash, &str> = TableDefinition::new("texts");

pub struct Archive {
    pub folder: PathBuf,
    /// Absent after a failed write, until it could be opened again.
    database: Option<Database>,
}

pub struct OpenedArchive {
    pub archive: Archive,
    pub state: NewsState,
    pub storage: Storage,
}

/// The news actor's side of storing: the log that bridges the time between two commits.
pub struct Storage {
    pub numbers: Arc<RootNumbers>,
    log: DeliveryLog,
    /// The readers whose answer is logged and not yet confirmed, each with its file of the log.
    unconfirmed: HashMap<ReaderId, u64>,
    folder: PathBuf,
    /// Why readers cannot be stored, until a commit has succeeded again.
    pub failure: Option<String>,
    /// The file of the log that was current at the last failure.
    failed_at: u64,
}

impl Storage {
    pub fn append(&mut self, Lesson { reader, how, known, text }: Lesson) {
        let known = known.into_iter().map(|(key, content)| (self.numbers.encode(&key), content)).collect();
        let outcome = self.log.append(&LogRecord { reader, how, known, text });
        if let Err(cause) = outcome {
            self.note_failure(&cause);
        }
    }

    /// Keeps any commit from taking the place of what was just logged, until the reader has moved on.
    pub fn hold(&mut self, reader: ReaderId) {
        self.unconfirmed.insert(reader, self.log.number());
    }

    pub fn release(&mut self, reader: &ReaderId) {
        self.unconfirmed.remove(reader);
    }

    /// Returns the last of the log's files that a commit now makes needless.
    pub fn rotate_log(&mut self) -> u64 {
        let last = self.log.rotate();
        self.unconfirmed.values().map(|held| held - 1).fold(last, u64::min)
    }

    /// Logs the first of a run of failures.
    pub fn note_failure(&mut self, cause: &dyn std::fmt::Display) {
        if self.failure.replace(cause.to_string()).is_none() {
            tracing::error!(
                cause = cause.to_string(),
                "readers cannot be stored just now, so after a restart they would start fresh"
            );
        }
        self.failed_at = self.log.number();
        let _ = File::create(self.folder.join(INCOMPLETE));
    }

    /// A commit has taken the place of the log's files up to this one.
    pub fn note_commit(&mut self, log: u64) {
        if log >= self.failed_at && self.failure.take().is_some() {
            let _ = fs::remove_file(self.folder.join(INCOMPLETE));
        }
    }
}

impl Archive {
    /// The file is opened by the next commit.
    pub fn closed(folder: PathBuf) -> Self {
        Self { folder, database: None }
    }

    /// It fails if nothing can be stored here. What is damaged, or too new, is put aside.
    pub fn open(folder: &Path, roots: &Roots, head: &Content) -> Result<OpenedArchive, BoxError> {
        let file = folder.join(FILE_NAME);
        let attempt = || {
            let opened = catch_unwind(AssertUnwindSafe(|| Self::load(folder, roots, head)));
            opened.unwrap_or_else(|_| Err("it is damaged".into()))
        };
        let opened = attempt().or_else(|cause| {
            if is_systems_own(&cause) {
                // The file may be sound, but it will miss what readers are told from now on.
                let _ = File::create(folder.join(INCOMPLETE));
                return Err(cause);
            }
            let aside = file.with_extension("redb.unusable");
            let cause = cause.to_string();
            tracing::warn!(
                file = &*file.to_string_lossy(),
                cause,
                aside = &*aside.to_string_lossy(),
                "the news file cannot be used and is put aside, so all readers start fresh"
            );
            fs::rename(&file, aside)?;
            delivery_log::trim(folder, u64::MAX);
            attempt()
        });
        if let Err(cause) = &opened {
            let cause = cause.to_string();
            tracing::warn!(
                file = &*file.to_string_lossy(),
                cause,
                "readers cannot be stored, and last only until the server stops"
            );
        }
        opened
    }

    fn load(folder: &Path, roots: &Roots, head: &Content) -> Result<OpenedArchive, BoxError> {
        let path = folder.join(FILE_NAME);
        let is_new = !path.try_exists()?;
        // It holds the text of seen files.
        File::options().append(true).create(true).mode(0o600).open(&path)?;
        let served = roots.outermost().iter().map(|root| root.absolute_paths(b"").swap_remove(0)).collect();
        let database;
        let contents;
        if is_new {
            database = builder().create(&path)?;
            contents = Contents::empty(RootNumbers::new(Vec::new(), served));
        } else {
            database = builder().set_check_integrity_on_open(true).open(&path)?;
            contents = Contents::read(&database, served)?;
        }
        let Contents { numbers, mut loaded, unserved, committed_log } = contents;
        let mut archive = Self { folder: folder.into(), database: Some(database) };
        let is_incomplete = folder.join(INCOMPLETE).exists();
        if is_new || is_incomplete || !unserved.is_empty() {
            // A reader that has lost part of its record must come back fresh, and not with wrong news.
            let readers = loaded.readers.drain(..).map(|(id, _)| (id, None)).collect();
            let entries = unserved.into_iter().map(|key| (key, None)).collect();
            archive.commit(
                &Unsaved { sequence: loaded.sequence, entries, readers, texts: Vec::new() },
                &numbers,
                committed_log,
            )?;
            let _ = fs::remove_file(folder.join(INCOMPLETE));
        }
        let mut state = NewsState::restore(loaded, &numbers);
        let log = DeliveryLog::replay(folder, committed_log, &mut state, &numbers, head);
        let storage = Storage {
            numbers: numbers.into(),
            log,
            unconfirmed: HashMap::new(),
            folder: folder.into(),
            failure: None,
            failed_at: 0,
        };
        Ok(OpenedArchive { archive, state, storage })
    }

    /// Makes it durable, in place of the log's files up to `log`.
    pub fn commit(&mut self, unsaved: &Unsaved, numbers: &RootNumbers, log: u64) -> Result<(), BoxError> {
        let database =
            self.database.take().map_or_else(|| builder().open(self.folder.join(FILE_NAME)), Ok)?;
        let transaction = database.begin_write()?;
        {
            let mut meta = transaction.open_table(META)?;
            let mut roots = transaction.open_table(ROOTS)?;
            for (name, value) in [("format", FORMAT), ("sequence", unsaved.sequence), ("log", log)] {
                meta.insert(name, value)?;
            }
            for (number, root) in (0..).zip(&numbers.all) {
                roots.insert(number, &root[..])?;
            }
            let mut entries = transaction.open_table(ENTRIES)?;
            let mut sorted = Vec::from_iter(&unsaved.entries);
            sorted.sort_unstable_by_key(|(key, _)| key);
            for (key, entry) in sorted {
                set(&mut entries, key, entry.as_ref())?;
            }
            let mut readers = transaction.open_table(READERS)?;
            let mut texts = transaction.open_table(TEXTS)?;
            for (id, reader) in &unsaved.readers {
                set(&mut readers, &postcard::to_stdvec(id)?, reader.as_ref())?;
            }
            for (hash, text) in &unsaved.texts {
                match text {
                    Some(text) => texts.insert(hash, &**text)?,
                    None => texts.remove(hash)?,
                };
            }
        }
        transaction.commit()?;
        self.database = Some(database);
        delivery_log::trim(&self.folder, log);
        Ok(())
    }
}

/// All that the file holds.
struct Contents {
    numbers: RootNumbers,
    loaded: Loaded,
    /// The stored keys of files in roots that are not served now.
    unserved: Vec<Vec<u8>>,
    /// The last of the log's files that it has taken in.
    committed_log: u64,
}

impl Contents {
    fn empty(numbers: RootNumbers) -> Self {
        Self { numbers, loaded: Loaded::default(), unserved: Vec::new(), committed_log: 0 }
    }

    fn read(database: &Database, served: Vec<Vec<u8>>) -> Result<Self, BoxError> {
        let reading = database.begin_read()?;
        let meta = reading.open_table(META)?;
        let number = |name| meta.get(name).map(|value| value.map_or(0, |value| value.value()));
        let format = number("format")?;
        if !(1..=FORMAT).contains(&format) {
            return Err(
                format!("it has format {format}, and this version reads up to format {FORMAT}").into()
            );
        }
        let mut all_roots = Vec::new();
        for row in reading.open_table(ROOTS)?.iter()? {
            let (_, root) = row?;
            all_roots.push(root.value().to_vec());
        }
        let mut contents = Self::empty(RootNumbers::new(all_roots, served));
        contents.committed_log = number("log")?;
        let loaded = &mut contents.loaded;
        loaded.sequence = number("sequence")?;
        let mut entries = Vec::new();
        for row in reading.open_table(ENTRIES)?.iter()? {
            let (key, entry) = row?;
            let Some(key) = contents.numbers.decode(key.value()) else {
                contents.unserved.push(key.value().to_vec());
                continue;
            };
            let (mut entry, mut rest) = postcard::take_from_bytes::<LedgerEntry>(entry.value())?;
            let notes: Option<FileNotes> = next_part(&mut rest)?;
            entry.set_modes(next_part(&mut rest)?.unwrap_or_default());
            if let Some(notes) = notes.filter(|notes| !notes.is_blank()) {
                loaded.notes.insert(key.clone(), notes);
            }
            entries.push((key, entry));
        }
        loaded.entries = entries.into_iter().collect();
        for row in reading.open_table(READERS)?.iter()? {
            let (id, reader) = row?;
            let (reader, mut rest) = postcard::take_from_bytes(reader.value())?;
            loaded.readers.push((postcard::from_bytes(id.value())?, (reader, next_part(&mut rest)?)));
        }
        for row in reading.open_table(TEXTS)?.iter()? {
            let (hash, text) = row?;
            loaded.texts.push((*hash.value(), text.value().into()));
        }
        Ok(contents)
    }
}

/// Each format has added a part to the end of some rows, so an older row ends early.
fn next_part<T: DeserializeOwned>(rest: &mut &[u8]) -> postcard::Result<Option<T>> {
    if rest.is_empty() {
        return Ok(None);
    }
    let (part, after) = postcard::take_from_bytes(rest)?;
    *rest = after;
    Ok(Some(part))
}

/// Whether the failure is the disk's or the system's, and says nothing of what is in the file.
fn is_systems_own(failure: &BoxError) -> bool {
    let from_redb = match failure.downcast_ref() {
        Some(redb::DatabaseError::Storage(redb::StorageError::Io(error))) => Some(error),
        _ => match failure.downcast_ref() {
            Some(redb::StorageError::Io(error)) => Some(error),
            _ => None,
        },
    };
    let is_commit = failure.is::<redb::CommitError>();
    is_commit
        || from_redb
            .or(failure.downcast_ref::<std::io::Error>())
            .is_some_and(|error| error.raw_os_error().is_some())
}

fn set(
    table: &mut redb::Table<'_, &[u8], &[u8]>,
    key: &[u8],
    row: Option<&impl serde::Serialize>,
) -> Result<(), BoxError> {
    match row {
        Some(row) => table.insert(key, &postcard::to_stdvec(row)?[..])?,
        None => table.remove(key)?,
    };
    Ok(())
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(4 * MIB);
    builder
}
