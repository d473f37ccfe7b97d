//! Reading a history: its entries, and the bytes of their versions.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    entry::{Entry, ObjectId, Source, Version},
    json_log,
};
use crate::git::program::BlobReader;

pub const INDEX: &str = "index.jsonl";
pub const OBJECTS: &str = "objects";

/// A line of the index.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Row {
    Entry(Entry),
    /// It stands for the entries that have been dropped, so that no id is given out twice.
    LastId(u64),
}

/// Why a history cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("the history in {folder} cannot be read: {cause}")]
pub struct HistoryError {
    folder: PathBuf,
    cause: io::Error,
}

/// One project's history. It only reads.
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
        let rows = json_log::read(&self.folder.join(INDEX));
        rows.map(entries_in).map_err(|cause| HistoryError { folder: self.folder.clone(), cause })
    }

    pub(crate) fn object_path(&self, id: ObjectId) -> PathBuf {
        self.folder.join(OBJECTS).join(id.0.to_string())
    }

    pub(crate) fn absolute(&self, path: &[u8]) -> PathBuf {
        if path.is_empty() { self.root.clone() } else { self.root.join(OsStr::from_bytes(path)) }
    }

    pub(crate) fn contents(&self) -> Contents {
        Contents { history: self.clone(), git: None }
    }
}

/// Of two rows with one id, the later one counts.
pub fn entries_in(rows: Vec<Row>) -> Vec<Entry> {
    let mut entries = std::collections::BTreeMap::new();
    for row in rows {
        if let Row::Entry(entry) = row {
            entries.insert(entry.id, entry);
        }
    }
    entries.into_values().collect()
}

/// Reads versions' bytes. It may hold a `git` process, so it is not kept for long.
pub struct Contents {
    history: History,
    git: Option<BlobReader>,
}

impl Contents {
    pub fn read(&mut self, version: &Version, max_bytes: u64) -> io::Result<Bytes> {
        match &version.source {
            Source::History { size, .. } if *size > max_bytes => Err(io::ErrorKind::FileTooLarge.into()),
            Source::History { hash, .. } => {
                let bytes = fs::read(self.history.object_path(*hash))?;
                if ObjectId::of(&bytes) != *hash {
                    return Err(io::Error::other("its copy in the history is damaged"));
                }
                Ok(bytes.into())
            }
            Source::Git { repository, blob } => self.read_from_git(repository, blob.as_bytes(), max_bytes),
            Source::Nowhere { why, .. } => Err(io::Error::other(format!("it was not kept, because {why}"))),
        }
    }

    /// `name` is a blob's id, or `COMMIT:PATH`.
    pub fn read_from_git(&mut self, repository: &[u8], name: &[u8], max_bytes: u64) -> io::Result<Bytes> {
        let work_tree: &Path = &self.history.absolute(repository);
        self.git.take_if(|git| git.work_tree != work_tree);
        let git = self.git.get_or_insert_with(|| BlobReader::new(work_tree.into()));
        git.read(name, max_bytes).map(Bytes::from)
    }
}
