//! Where a history's files are, and reading its logs.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, path::PathBuf};

use serde::de::DeserializeOwned;

use super::{entry::ObjectId, index::Index, json_log, timeline::Timeline};
use crate::common::report::Timestamp;

pub const INDEX: &str = "index.jsonl";
pub const TIMELINE: &str = "timeline.jsonl";
/// The server's own state.
pub const STATE: &str = "files.jsonl";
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
    /// Where git is asked once the project's folder is gone.
    pub(super) git_folder: Option<PathBuf>,
}

impl History {
    /// The history in `folder`, of the project at `root`.
    pub fn new(folder: PathBuf, root: PathBuf) -> Self {
        Self { folder, root, git_folder: None }
    }

    /// The history of a worktree that has been removed from the repository whose own files are in `git_folder`.
    pub fn of_removed_worktree(folder: PathBuf, root: PathBuf, git_folder: PathBuf) -> Self {
        Self { folder, root, git_folder: Some(git_folder) }
    }

    /// Whether the project's folder is gone.
    pub fn is_of_removed_worktree(&self) -> bool {
        self.git_folder.is_some()
    }

    /// The folder in which git is asked about the work tree at `top`.
    pub(super) fn place_for_git(&self, top: &[u8]) -> PathBuf {
        match &self.git_folder {
            Some(git_folder) if top.is_empty() => git_folder.clone(),
            _ => self.absolute(top),
        }
    }

    /// All entries and turns. If the project's folder is gone, the last entry is the work that went with it.
    pub fn index(&self) -> Result<Index, HistoryError> {
        let mut index = Index::new(self.rows_of(INDEX)?);
        let removal = self.entry_of_removal(&index)?;
        index.entries.extend(removal);
        Ok(index)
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

    pub(super) fn rows_of<T: DeserializeOwned>(&self, log: &str) -> Result<Vec<T>, HistoryError> {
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
