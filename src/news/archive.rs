//! The file `news.redb`, which is apart from the published values so that neither waits for the
//! other, and so that losing it costs only the readers. Everything here blocks.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

use redb::{Builder, Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::{
    book::Book,
    content::{Content, Hash},
    stored::{Loaded, RootNumbers, Unsaved},
    told_log::{self, ToldLog},
};
use crate::{failure::BoxError, limits::MIB};

pub const FILE_NAME: &str = "news.redb";
const FORMAT: u64 = 1;
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
const ROOTS: TableDefinition<u16, &[u8]> = TableDefinition::new("roots");
const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entries");
const READERS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("readers");
const TEXTS: TableDefinition<&Hash, &str> = TableDefinition::new("texts");

pub struct Archive {
    folder: PathBuf,
    /// Absent after a failed write, until it could be opened again.
    database: Option<Database>,
}

pub struct Opened {
    pub archive: Archive,
    pub book: Book,
    pub numbers: RootNumbers,
    pub log: ToldLog,
    /// There was a ledger, so what differs from it now is a change.
    pub is_restored: bool,
}

impl Archive {
    /// `None` if nothing can be stored here. What is damaged, or too new, is put aside.
    pub fn open(folder: &Path, roots: Vec<Vec<u8>>, head: &Content) -> Option<Opened> {
        let file = folder.join(FILE_NAME);
        let attempt = || {
            let opened = catch_unwind(AssertUnwindSafe(|| Self::load(folder, roots.clone(), head)));
            opened.unwrap_or_else(|_| Err("it is damaged".into())).map_err(|cause| cause.to_string())
        };
        let first = attempt().or_else(|cause| {
            let aside = file.with_extension("redb.unusable");
            tracing::warn!(
                ?file,
                ?cause,
                ?aside,
                "the news file cannot be used and is put aside, so all readers start fresh"
            );
            fs::rename(&file, aside).map_err(|cause| cause.to_string())?;
            told_log::trim(folder, u64::MAX);
            attempt()
        });
        first
            .inspect_err(|cause| {
                tracing::warn!(
                    ?file,
                    ?cause,
                    "readers cannot be stored, and last only until the server stops"
                )
            })
            .ok()
    }

    fn load(folder: &Path, served: Vec<Vec<u8>>, head: &Content) -> Result<Opened, BoxError> {
        let path = folder.join(FILE_NAME);
        let is_new = !path.try_exists()?;
        // It holds the text of seen files.
        File::options().append(true).create(true).mode(0o600).open(&path)?;
        let database = match is_new {
            true => builder().create(&path)?,
            false => builder().set_check_integrity_on_open(true).open(&path)?,
        };
        let (mut loaded, mut all_roots, mut meta, mut unserved) =
            (Loaded::default(), Vec::new(), [None; 3], Vec::new());
        let reading = database.begin_read()?;
        if !is_new {
            let table = reading.open_table(META)?;
            for (value, name) in meta.iter_mut().zip(["format", "sequence", "log"]) {
                *value = table.get(name)?.map(|value| value.value());
            }
            if meta[0] != Some(FORMAT) {
                return Err(format!(
                    "it has format {}, and this version reads format {FORMAT}",
                    meta[0].unwrap_or(0)
                )
                .into());
            }
            all_roots = reading
                .open_table(ROOTS)?
                .iter()?
                .map(|row| row.map(|(_, root)| root.value().to_vec()))
                .collect::<Result<_, _>>()?;
        }
        let numbers = RootNumbers::new(all_roots, served);
        if !is_new {
            let mut entries = Vec::new();
            for row in reading.open_table(ENTRIES)?.iter()? {
                let (key, entry) = row?;
                match numbers.decode(key.value()) {
                    Some(key) => entries.push((key, postcard::from_bytes(entry.value())?)),
                    None => unserved.push((key.value().to_vec(), None)),
                }
            }
            loaded.entries = entries.into_iter().collect();
            for row in reading.open_table(READERS)?.iter()? {
                let (id, reader) = row?;
                loaded
                    .readers
                    .push((postcard::from_bytes(id.value())?, postcard::from_bytes(reader.value())?));
            }
            for row in reading.open_table(TEXTS)?.iter()? {
                loaded.texts.push(row.map(|(hash, text)| (*hash.value(), text.value().into()))?);
            }
        }
        drop(reading);
        let ([_, sequence, committed], is_restored) =
            (meta.map(Option::unwrap_or_default), !loaded.readers.is_empty());
        loaded.sequence = sequence;
        let mut archive = Self { folder: folder.into(), database: Some(database) };
        if is_new || !unserved.is_empty() {
            archive.commit(
                &Unsaved { sequence, entries: unserved, readers: Vec::new(), texts: Vec::new() },
                &numbers,
                committed,
            )?;
        }
        let mut book = Book::restore(loaded, &numbers);
        let log = ToldLog::replay(folder, committed, &mut book, &numbers, head);
        Ok(Opened { archive, book, numbers, log, is_restored })
    }

    /// Makes it durable, in place of the log's files up to `log`.
    pub fn commit(&mut self, unsaved: &Unsaved, numbers: &RootNumbers, log: u64) -> Result<(), BoxError> {
        let database =
            self.database.take().map_or_else(|| builder().open(self.folder.join(FILE_NAME)), Ok)?;
        let transaction = database.begin_write()?;
        {
            let (mut meta, mut roots) = (transaction.open_table(META)?, transaction.open_table(ROOTS)?);
            for (name, value) in [("format", FORMAT), ("sequence", unsaved.sequence), ("log", log)] {
                meta.insert(name, value)?;
            }
            for (number, root) in (0..).zip(&numbers.all) {
                roots.insert(number, &root[..])?;
            }
            let (mut entries, mut sorted) =
                (transaction.open_table(ENTRIES)?, Vec::from_iter(&unsaved.entries));
            sorted.sort_unstable_by_key(|(key, _)| key);
            for (key, entry) in sorted {
                set(&mut entries, key, entry.as_ref())?;
            }
            let (mut readers, mut texts) = (transaction.open_table(READERS)?, transaction.open_table(TEXTS)?);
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
        told_log::trim(&self.folder, log);
        Ok(())
    }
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
