//! How a project that has been moved or renamed keeps its history.
//!
//! A project's state is found by its path. So each history also notes which folder it is of, by what a
//! rename leaves as it is: the inode, and the time at which the folder was made.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Project, client::LOCK, state};
use crate::Outcome;

const HISTORY: &str = "history";
const MARKER: &str = "folder.json";
const FORMAT: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct FolderId {
    format: u64,
    device: u64,
    inode: u64,
    /// Not every file system records this.
    created: Option<SystemTime>,
}

impl FolderId {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let found = folder.metadata()?;
        Ok(Self { format: FORMAT, device: found.dev(), inode: found.ino(), created: found.created().ok() })
    }

    pub(super) fn noted_in(history: &Path) -> Option<Self> {
        let id: Self = serde_json::from_slice(&fs::read(history.join(MARKER)).ok()?).ok()?;
        (id.format == FORMAT).then_some(id)
    }

    /// An inode is used again after a deletion, and a device's number can change with a reboot.
    fn is(&self, other: &Self) -> bool {
        match (self.created, other.created) {
            (Some(created), Some(other_created)) => self.inode == other.inode && created == other_created,
            _ => self.inode == other.inode && self.device == other.device,
        }
    }

    pub fn is_at(&self, folder: &Path) -> bool {
        Self::of(folder).is_ok_and(|found| found.is(self))
    }
}

impl Project {
    /// Where its history is. After a move, that is in the old path's state until a server starts.
    pub fn history(&self) -> PathBuf {
        self.history_elsewhere().unwrap_or_else(|| self.state.join(HISTORY))
    }

    fn history_elsewhere(&self) -> Option<PathBuf> {
        let id = FolderId::of(&self.root).ok()?;
        let is_of_this_folder =
            |history: &Path| FolderId::noted_in(history).is_some_and(|noted| noted.is(&id));
        if is_of_this_folder(&self.state.join(HISTORY)) {
            return None;
        }
        for other in fs::read_dir(self.state.parent()?).ok()?.flatten().map(|entry| entry.path()) {
            // A folder that is mounted in two places has not moved.
            let is_still_there = id.is_at(&other.join(state::PROJECT_LINK));
            for entry in fs::read_dir(&other).into_iter().flatten().flatten() {
                let name = entry.file_name();
                let is_history = name.as_encoded_bytes().starts_with(HISTORY.as_bytes());
                if is_history && !(is_still_there && name == HISTORY) && is_of_this_folder(&entry.path()) {
                    return Some(entry.path());
                }
            }
        }
        None
    }

    /// Brings the project's history into its own state, and returns where it is. The caller has the state's lock.
    pub fn claim_history(&self) -> Outcome<PathBuf> {
        let own = self.state.join(HISTORY);
        let elsewhere = self.history_elsewhere();
        if own.exists() && (elsewhere.is_some() || self.has_history_of_a_neighbour(&own)) {
            // The folder that this history is of will find it under any name that begins like this.
            fs::rename(&own, own.with_extension(uuid::Uuid::new_v4().simple().to_string()))?;
        }
        if let Some(found) = elsewhere {
            let mut old_lock = None;
            if let Some(old_state) = found.parent().filter(|_| found.ends_with(HISTORY)) {
                old_lock = Some(Self { root: self.root.clone(), state: old_state.into() }.stop_server()?);
            }
            fs::rename(&found, &own)?;
            drop(old_lock);
        }
        let id = FolderId::of(&self.root)?;
        if !FolderId::noted_in(&own).is_some_and(|noted| noted.is(&id))
            && let Err(cause) = note_folder(&own, &id)
        {
            // A full disk must not keep the guard from starting.
            tracing::warn!(cause = cause.to_string(), "the history would not be found if the project moved");
        }
        Ok(own)
    }

    /// Deletes its state and its history. False if it has none.
    pub fn forget(&self) -> Outcome<bool> {
        if !self.state.exists() && !self.history().exists() {
            return Ok(false);
        }
        let _lock = self.stop_server()?;
        // This sets a history aside that is another folder's, and that one is kept.
        self.claim_history()?;
        let undeletable = |cause| format!("{} cannot be deleted: {cause}", self.state.display());
        for entry in fs::read_dir(&self.state).map_err(undeletable)? {
            let entry = entry.map_err(undeletable)?;
            let name = entry.file_name();
            if name == LOCK || name.to_string_lossy().starts_with(&format!("{HISTORY}.")) {
                continue;
            }
            if entry.file_type().map_err(undeletable)?.is_dir() {
                fs::remove_dir_all(entry.path()).map_err(undeletable)?;
            } else {
                fs::remove_file(entry.path()).map_err(undeletable)?;
            }
        }
        // The lock goes last, so that no server starts among the remains.
        fs::remove_file(self.state.join(LOCK)).map_err(undeletable)?;
        let _ = fs::remove_dir(&self.state);
        Ok(true)
    }

    /// Whether the folder that was here before lies beside this one now, as after `mv app app.old; git clone`.
    /// If that folder is gone, its history stays with the path, so that its work can be restored into the new one.
    fn has_history_of_a_neighbour(&self, own: &Path) -> bool {
        let Some(noted) = FolderId::noted_in(own).filter(|noted| !noted.is_at(&self.root)) else {
            return false;
        };
        let neighbours = self.root.parent().and_then(|parent| parent.read_dir().ok());
        neighbours.into_iter().flatten().flatten().any(|neighbour| noted.is_at(&neighbour.path()))
    }
}

fn note_folder(history: &Path, id: &FolderId) -> io::Result<()> {
    let file = state::open_to_append(&history.join(MARKER))?;
    file.set_len(0)?;
    Ok(serde_json::to_writer(file, id)?)
}
