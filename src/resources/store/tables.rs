//! The tables in the data folder's file, and the migration of its earlier formats.

use std::collections::HashMap;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

use crate::{
    common::{failure::BoxError, json::Json},
    resources::{
        Revision,
        messages::{Event, Record, Terms},
    },
};

/// Format 2 lacks the revisions, and format 1 also the terms.
pub const FORMAT: u64 = 3;
/// Holds `format`, and `revision`: the last one that was given, which may be that of a removed value.
const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A name, to its place, description and value.
const RESOURCES: TableDefinition<&str, (u64, &str, &[u8])> = TableDefinition::new("resources");
/// A name, to its expiry and its holder as JSON, if it has either.
const TERMS: TableDefinition<&str, &[u8]> = TableDefinition::new("terms");
const REVISIONS: TableDefinition<&str, u64> = TableDefinition::new("revisions");

pub enum OpenFailure {
    Held,
    Newer(u64),
    Unusable(BoxError),
    Damaged(BoxError),
}

impl<E: Into<redb::Error>> From<E> for OpenFailure {
    fn from(error: E) -> Self {
        match error.into() {
            redb::Error::DatabaseAlreadyOpen => Self::Held,
            // An error that is not the system's own comes from what is in the file.
            redb::Error::Io(error) if error.raw_os_error().is_some() => Self::Unusable(error.into()),
            other => Self::Damaged(other.into()),
        }
    }
}

fn damaged(cause: impl Into<BoxError>) -> OpenFailure {
    OpenFailure::Damaged(cause.into())
}

pub fn format_of(database: &impl ReadableDatabase) -> Result<u64, OpenFailure> {
    match database.begin_read()?.open_table(META)?.get("format")?.map(|format| format.value()) {
        Some(format @ 1..=FORMAT) => Ok(format),
        Some(newer) if newer > FORMAT => Err(OpenFailure::Newer(newer)),
        _ => Err(damaged("it names no format")),
    }
}

/// Reads a file of any known format, so that damage is found before anything is written to it.
pub fn check(database: &impl ReadableDatabase) -> Result<(), OpenFailure> {
    read(database, drop).map(drop)
}

fn begin_write(database: &Database) -> Result<WriteTransaction, redb::Error> {
    let mut transaction = database.begin_write()?;
    // With one phase, a damaged last commit would pass for a torn one and be rolled back unnoticed.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// Gives an empty file, or one of an earlier format, the present format. It happens whole or not at all.
pub fn migrate(database: &Database) -> Result<(), redb::Error> {
    let transaction = begin_write(database)?;
    {
        transaction.open_table(TERMS)?;
        let mut revisions = transaction.open_table(REVISIONS)?;
        let mut last_revision = Revision::from_clock();
        for row in transaction.open_table(RESOURCES)?.iter()? {
            last_revision = last_revision.plus(1);
            revisions.insert(row?.0.value(), last_revision.0)?;
        }
        let mut meta = transaction.open_table(META)?;
        meta.insert("format", FORMAT)?;
        meta.insert("revision", last_revision.0)?;
    }
    Ok(transaction.commit()?)
}

/// Also gives the last revision that was given. The file must have the present format.
pub fn read_records(database: &Database) -> Result<(Vec<Record>, Revision), OpenFailure> {
    let mut records = Vec::new();
    let last_revision = read(database, |record| records.push(record))?;
    Ok((records, last_revision))
}

/// Also gives the last revision that was given. In a file that is not migrated yet, every revision is 0.
fn read(database: &impl ReadableDatabase, mut each: impl FnMut(Record)) -> Result<Revision, OpenFailure> {
    let format = format_of(database)?;
    let transaction = database.begin_read()?;
    let all_terms = if format >= 2 { Some(transaction.open_table(TERMS)?) } else { None };
    let revisions = if format >= 3 { Some(transaction.open_table(REVISIONS)?) } else { None };
    for row in transaction.open_table(RESOURCES)?.iter()? {
        let (name, row) = row?;
        let name = name.value();
        let (place, description, value) = row.value();
        let revision = match &revisions {
            Some(table) => table.get(name)?.ok_or_else(|| damaged("a value has no revision"))?.value(),
            None => 0,
        };
        let mut terms = Terms::default();
        if let Some(table) = &all_terms
            && let Some(stored) = table.get(name)?
        {
            terms = serde_json::from_slice(stored.value()).map_err(damaged)?;
        }
        each(Record {
            name: name.into(),
            description: description.into(),
            place,
            revision: Revision(revision),
            values: vec![Json::parse(value).map_err(damaged)?],
            terms,
        });
    }
    match transaction.open_table(META)?.get("revision")? {
        Some(last) => Ok(Revision(last.value())),
        None if revisions.is_none() => Ok(Revision(0)),
        None => Err(damaged("it names no revision")),
    }
}

pub fn write(database: &Database, events: &[Event]) -> Result<(), redb::Error> {
    // Only the last event of each name needs to reach the disk.
    let mut last_records = HashMap::new();
    let mut last_revision = None;
    for event in events {
        match event {
            Event::Stored(record) => {
                last_revision = Some(record.revision);
                last_records.insert(&*record.name, record.values.last().map(|value| (record, value)))
            }
            Event::Removed(name) => last_records.insert(&**name, None),
        };
    }
    let transaction = begin_write(database)?;
    {
        if let Some(Revision(revision)) = last_revision {
            transaction.open_table(META)?.insert("revision", revision)?;
        }
        let mut resources = transaction.open_table(RESOURCES)?;
        let mut all_terms = transaction.open_table(TERMS)?;
        let mut revisions = transaction.open_table(REVISIONS)?;
        for (name, stored) in last_records {
            all_terms.remove(name)?;
            let Some((record, value)) = stored else {
                resources.remove(name)?;
                revisions.remove(name)?;
                continue;
            };
            resources.insert(name, (record.place, &*record.description, &value.bytes()[..]))?;
            revisions.insert(name, record.revision.0)?;
            if record.terms != Terms::default() {
                all_terms.insert(name, &Json::of_message(&record.terms).bytes()[..])?;
            }
        }
    }
    Ok(transaction.commit()?)
}
