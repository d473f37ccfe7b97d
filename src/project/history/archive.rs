//! Where a history's files are, and reading its logs.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, path::PathBuf};

use serde::de::DeserializeOwned;

use super::{
    entry::{Entry, ObjectId, entries_in},
    json_log,
    timeline::Timeline,
};
use crate::common::report::Timestamp;

pub const INDEX: &str = "index.jsonl";
pub const TIMELINE: &str = "timeline.jsonl";
pub const OBJECTS: &str = "objects";
/// An empty file. Its mtime is the time up to which the timeline has every change.
pub const WATCHED_UNTIL: &str = "watched-until";

/// Why a history cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("the history in {folder} cannot be read: {cause}")]
pub struct HistoryError {
    folder: PathBuf,
    cause: io::Error,
}

/// One project's history. It can be used without a server, and needs no lock.
#[derive(Clone)]
pub struct History {
    pub(crate) folder: PathBuf,
    pub(crate) root: PathBuf,
}

impl History {
    /// The history in `folder`, of the project at `root`.
    pub fn new(folder: PathBuf, root: PathBuf) -> Self {
        Self { folder, root }
    }

    /// Oldest first.
    pub fn entries(&self) -> Result<Vec<Entry>, HistoryError> {
        self.rows_of(INDEX).map(entries_in)
    }

    pub(crate) fn timeline(&self) -> Result<Timeline, HistoryError> {
        // A server writes its rows before it moves this time on, so the time has to be read first.
        let watched_until = self.watched_until();
        Ok(Timeline::new(self.rows_of(TIMELINE)?, watched_until))
    }

    /// The time up to which a server has recorded every change.
    pub fn watched_until(&self) -> Option<Timestamp> {
        let file = self.folder.join(WATCHED_UNTIL).metadata().ok()?;
        file.modified().ok().map(Timestamp)
    }

    fn rows_of<T: DeserializeOwned>(&self, log: &str) -> Result<Vec<T>, HistoryError> {
        json_log::read(&self.folder.join(log))
            .map_err(|cause| HistoryError { folder: self.folder.clone(), cause })
    }

    pub(crate) fn object_path(&self, id: ObjectId) -> PathBuf {
        self.folder.join(OBJECTS).join(id.0.to_string())
    }

    pub(crate) fn absolute(&self, path: &[u8]) -> PathBuf {
        if path.is_empty() { self.root.clone() } else { self.root.join(OsStr::from_bytes(path)) }
    }
}
