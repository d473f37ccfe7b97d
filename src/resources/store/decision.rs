//! What a write comes to, given what is stored under its name. Every store decides this way.

use std::sync::Arc;

use super::interface::{Change, Write, WriteError};
use crate::{
    common::{
        json::{Json, ValueTag},
        report::Timestamp,
    },
    resources::{Revision, messages::Record},
};

/// What a store remembers of a name. The value itself is held by the catalog.
#[derive(Clone)]
pub struct Stored {
    description: Arc<str>,
    place: u64,
    revision: Revision,
    etag: Option<ValueTag>,
    expires: Option<Timestamp>,
}

impl Stored {
    pub fn of(record: &Record) -> Self {
        Self {
            description: record.description.clone(),
            place: record.place,
            revision: record.revision,
            etag: record.values.last().map(Json::etag),
            expires: record.terms.expires,
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// A name that is new has no place yet.
    Put {
        description: Arc<str>,
        place: Option<u64>,
    },
    Delete,
    NothingToDelete,
}

pub fn decide(write: &Write, stored: Option<&Stored>, now: Timestamp) -> Result<Decision, WriteError> {
    let current = stored.map_or(Revision::ABSENT, |stored| stored.revision);
    if write.if_revision.is_some_and(|expected| expected != current) {
        return Err(WriteError::WrongRevision(current));
    }
    write.conditions.check(stored.and_then(|stored| stored.etag))?;
    Ok(match (&write.change, stored) {
        (Change::Put { description, .. }, None) => {
            Decision::Put { description: description.clone().unwrap_or_default(), place: None }
        }
        (Change::Put { description, .. }, Some(stored)) => Decision::Put {
            description: description.clone().unwrap_or_else(|| stored.description.clone()),
            place: Some(stored.place),
        },
        (Change::Delete, Some(_)) => Decision::Delete,
        (Change::Expire, Some(Stored { expires: Some(time), .. })) if *time <= now => Decision::Delete,
        (Change::Delete | Change::Expire, _) => Decision::NothingToDelete,
    })
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    fn at(second: u64) -> Timestamp {
        Timestamp(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
    }

    #[test]
    fn a_write_is_decided_by_its_revision_and_the_time() {
        let stored = Stored {
            description: "d".into(),
            place: 3,
            revision: Revision(7),
            etag: None,
            expires: Some(at(10)),
        };
        let put = Change::Put { description: None, values: Vec::new(), terms: Default::default() };
        let created = || Ok(Decision::Put { description: "".into(), place: None });
        let replaced = || Ok(Decision::Put { description: "d".into(), place: Some(3) });
        let rows = [
            (&put, None, None, 0, created()),
            (&put, Some(0), None, 0, created()),
            (&put, Some(7), None, 0, Err(0)),
            (&put, None, Some(&stored), 0, replaced()),
            (&put, Some(7), Some(&stored), 0, replaced()),
            (&put, Some(0), Some(&stored), 0, Err(7)),
            (&put, Some(8), Some(&stored), 0, Err(7)),
            (&Change::Delete, Some(7), Some(&stored), 0, Ok(Decision::Delete)),
            (&Change::Delete, Some(6), Some(&stored), 0, Err(7)),
            (&Change::Delete, Some(0), None, 0, Ok(Decision::NothingToDelete)),
            (&Change::Expire, None, Some(&stored), 9, Ok(Decision::NothingToDelete)),
            (&Change::Expire, None, Some(&stored), 10, Ok(Decision::Delete)),
        ];
        for (row, (change, if_revision, stored, second, expected)) in rows.into_iter().enumerate() {
            let write =
                Write { if_revision: if_revision.map(Revision), ..Write::new("n".into(), change.clone()) };
            let decided = decide(&write, stored, at(second)).map_err(|error| match error {
                WriteError::WrongRevision(Revision(current)) => current,
                other => panic!("{other}"),
            });
            assert_eq!(decided, expected, "row {row}");
        }
    }
}
