//! The data folder: one redb file. Everything here blocks.

use std::{
    collections::HashMap,
    fs::{self, File},
    path::{Path, PathBuf},
};

use redb::{
    Builder, Database, DatabaseError, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
    backends::InMemoryBackend,
};

use super::interface::OpenError;
use crate::{
    failure::BoxError,
    json::Json,
    limits::MIB,
    resources::messages::{Event, Record},
};

const FILE_NAME: &str = "tidings.redb";
const FORMAT: u64 = 1;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A name, to its place, description and value.
const RESOURCES: TableDefinition<&str, (u64, &str, &[u8])> = TableDefinition::new("resources");

pub struct Disk {
    file: PathBuf,
    /// Absent after a failed write, until it could be opened again.
    database: Option<Database>,
}

enum Refusal {
    Held,
    Newer(u64),
    Unusable(BoxError),
    Damaged(BoxError),
}

impl<E: Into<redb::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        match error.into() {
            redb::Error::DatabaseAlreadyOpen => Self::Held,
            // An error that is not the system's own comes from what is in the file.
            redb::Error::Io(error) if error.raw_os_error().is_some() => Self::Unusable(error.into()),
            other => Self::Damaged(other.into()),
        }
    }
}

impl Disk {
    pub fn open(folder: &Path) -> Result<(Self, Vec<Record>), OpenError> {
        let file = folder.join(FILE_NAME);
        let open = || {
            if !file.try_exists()? {
                create(folder, &file)?;
            }
            inspect(&file)?;
            // Read again under the lock: another server may have written since the inspection.
            let database = builder().open(&file)?;
            Ok((read(&database)?, database))
        };
        match open() {
            Ok((records, database)) => Ok((Self { file, database: Some(database) }, records)),
            Err(Refusal::Held) => Err(OpenError::new(format!(
                "the data folder {folder:?} is in use by another server; stop it, or use another folder"
            ))),
            Err(Refusal::Newer(format)) => Err(OpenError::new(format!(
                "the data folder {folder:?} has the newer format {format}, and this version reads format {FORMAT}; upgrade Tidings"
            ))),
            Err(Refusal::Unusable(cause)) => Err(OpenError::caused(cause, |cause| {
                format!(
                    "cannot use the data folder {folder:?}: {cause}; name a folder that the server can write to"
                )
            })),
            Err(Refusal::Damaged(cause)) => Err(OpenError::caused(cause, |cause| {
                format!(
                    "the data folder {folder:?} is damaged ({cause}); restore it from a backup, or use another folder"
                )
            })),
        }
    }

    pub fn commit(&mut self, events: &[Event]) -> Result<(), redb::Error> {
        let database = self.database.take().map_or_else(|| builder().open(&self.file), Ok)?;
        let written = write(&database, events);
        // redb refuses all work after an I/O error, until it is opened again.
        self.database = written.is_ok().then_some(database).or_else(|| builder().open(&self.file).ok());
        written
    }
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(8 * MIB);
    builder
}

/// The file appears whole or not at all, so an empty one can only be a damaged one.
fn create(folder: &Path, file: &Path) -> Result<(), Refusal> {
    fs::create_dir_all(folder)?;
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    let database = builder().create(draft.path())?;
    let transaction = database.begin_write()?;
    transaction.open_table(META)?.insert("format", FORMAT)?;
    transaction.open_table(RESOURCES)?;
    transaction.commit()?;
    database.close()?;
    match draft.persist_noclobber(file) {
        Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error.into()),
        _ => Ok(File::open(folder)?.sync_all()?),
    }
}

/// Checks the file without writing to it, which even opening it for use would do.
fn inspect(file: &Path) -> Result<(), Refusal> {
    match builder().set_check_integrity_on_open(true).open_read_only(file) {
        // After a crash it needs a recovery, which is tried on a copy first.
        Err(DatabaseError::RepairAborted) => {
            let (bytes, copy) = (fs::read(file)?, InMemoryBackend::new());
            let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes));
            copied.map_err(|error| Refusal::Unusable(error.to_string().into()))?;
            drop(bytes);
            read(&builder().set_check_integrity_on_open(true).create_with_backend(copy)?).map(drop)
        }
        opened => read(&opened?).map(drop),
    }
}

fn read(database: &impl ReadableDatabase) -> Result<Vec<Record>, Refusal> {
    let transaction = database.begin_read()?;
    match transaction.open_table(META)?.get("format")?.map(|format| format.value()) {
        Some(FORMAT) => {}
        Some(newer) if newer > FORMAT => return Err(Refusal::Newer(newer)),
        _ => return Err(Refusal::Damaged("it names no format".into())),
    }
    let mut records = Vec::new();
    for row in transaction.open_table(RESOURCES)?.iter()? {
        let (name, row) = row?;
        let (place, description, value) = row.value();
        let values = vec![Json::parse(value).map_err(|error| Refusal::Damaged(error.into()))?];
        records.push(Record { name: name.value().into(), description: description.into(), place, values });
    }
    Ok(records)
}

fn write(database: &Database, events: &[Event]) -> Result<(), redb::Error> {
    let last_words = events.iter().map(|event| match event {
        Event::Stored(record) => (&*record.name, record.values.last().map(|value| (record, value))),
        Event::Removed(name) => (&**name, None),
    });
    let mut transaction = database.begin_write()?;
    // With one phase, a damaged last commit would pass for a torn one and be rolled back unnoticed.
    transaction.set_two_phase_commit(true);
    let mut table = transaction.open_table(RESOURCES)?;
    for (name, stored) in last_words.collect::<HashMap<_, _>>() {
        match stored {
            Some((record, value)) => {
                table.insert(name, (record.place, &*record.description, &value.bytes()[..]))?
            }
            None => table.remove(name)?,
        };
    }
    drop(table);
    Ok(transaction.commit()?)
}
