//! A repository's index, once it has been read.

use std::{path::Path, sync::Arc};

use gix_index::entry::{Flags, Stage};
use serde::{Deserialize, Serialize};

use super::{
    program::GitError,
    spellings::Spellings,
    tree::{Blob, BlobId},
};
use crate::roots::{FileStamp, path::ancestors};

/// Paths are relative to the top of the work tree.
pub struct Index {
    state: gix_index::State,
    pub spellings: Arc<Spellings>,
}

/// The blob that git found in a file, when the file had the size and times that it still has.
///
/// For a file that git converts, this is the only way to tell which blob it stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StampMatch {
    pub blob: Blob,
    /// The file's times are so close to the index's own that a later write could have left them as they are.
    pub is_racy: bool,
}

pub struct Entry<'a> {
    pub path: &'a [u8],
    pub blob: BlobId,
    pub is_submodule: bool,
    pub is_unmerged: bool,
}

/// The versions of a file that a merge could not join. Its JSON is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Conflict {
    pub ancestor: Option<BlobId>,
    pub ours: Option<BlobId>,
    pub theirs: Option<BlobId>,
}

impl Default for Index {
    fn default() -> Self {
        gix_index::State::new(gix_hash::Kind::Sha1).into()
    }
}

impl From<gix_index::State> for Index {
    fn from(state: gix_index::State) -> Self {
        Self { state, spellings: Arc::default() }
    }
}

impl Index {
    pub fn read(file: &Path, hash: gix_hash::Kind) -> Result<Self, GitError> {
        match gix_index::File::at(file, hash, true, Default::default()) {
            Ok(index) => Ok(index.into_parts().0.into()),
            Err(cause) => Err(GitError::Failed(format!("git's index cannot be read: {cause}").into())),
        }
    }

    /// Gives each path the spelling that it has on the disk.
    pub fn spelled_as_in(self, work_tree: &Path) -> Self {
        let spellings = Arc::new(Spellings::find(work_tree, self.paths()));
        if spellings.is_empty() {
            return Self { spellings, ..self };
        }
        let mut state = gix_index::State::new(self.state.object_hash());
        for entry in self.state.entries() {
            let path = spellings.on_disk(entry.path(&self.state));
            state.dangerously_push_entry(entry.stat, entry.id, entry.flags, entry.mode, path.into());
        }
        state.sort_entries();
        state.set_timestamp(self.state.timestamp());
        Self { state, spellings }
    }

    /// Sorted. A path that is in conflict comes once for each side.
    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.state.entries().iter().map(|entry| &**entry.path(&self.state))
    }

    pub fn staged(&self, path: &[u8]) -> Option<Blob> {
        self.state.entry_by_path(path.into()).map(blob_of)
    }

    /// The folders that a sparse index has in place of their files are left out.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.state.entries().iter().filter(|entry| !entry.mode.is_sparse()).map(|entry| Entry {
            path: entry.path(&self.state),
            blob: BlobId(entry.id),
            is_submodule: entry.mode.is_submodule(),
            is_unmerged: entry.stage() != Stage::Unconflicted,
        })
    }

    /// `None` unless a merge, a rebase or the like has left the file for someone to resolve.
    pub fn conflict_in(&self, path: &[u8]) -> Option<Conflict> {
        let mut conflict = Conflict::default();
        for entry in &self.state.entries()[self.state.entry_range(path.into())?] {
            let side = match entry.stage() {
                Stage::Unconflicted => return None,
                Stage::Base => &mut conflict.ancestor,
                Stage::Ours => &mut conflict.ours,
                Stage::Theirs => &mut conflict.theirs,
            };
            *side = Some(BlobId(entry.id));
        }
        Some(conflict)
    }

    /// Whether git has been told to leave the file on the disk alone, by `--skip-worktree`.
    pub fn is_skipped(&self, path: &[u8]) -> bool {
        self.state.entry_by_path(path.into()).is_some_and(|entry| entry.flags.contains(Flags::SKIP_WORKTREE))
    }

    /// Whether git leaves the file alone, or a sparse index leaves out one of its folders.
    pub fn is_skipped_or_sparse(&self, path: &[u8]) -> bool {
        self.is_skipped(path)
            || ancestors(path).skip(1).any(|folder| self.is_skipped(&[folder, b"/"].concat()))
    }

    /// The size that the file had when git last looked at it, before any filter.
    pub fn size_on_disk(&self, path: &[u8]) -> Option<u64> {
        Some(self.state.entry_by_path(path.into())?.stat.size.into())
    }

    pub fn match_stamp(&self, path: &[u8], file: &FileStamp) -> Option<StampMatch> {
        let entry = self.state.entry_by_path(path.into())?;
        let stat = entry.stat;
        // The index has only the low 32 bits of each number.
        let mtime = (file.mtime.0 as u32, file.mtime.1);
        let ctime = (file.ctime.0 as u32, file.ctime.1);
        let is_same = stat.size == file.size as u32
            && (stat.mtime.secs, stat.mtime.nsecs) == mtime
            && (stat.ctime.secs, stat.ctime.nsecs) == ctime;
        let written = self.state.timestamp();
        let is_racy = mtime >= (written.unix_seconds() as u32, written.nanoseconds());
        is_same.then(|| StampMatch { blob: blob_of(entry), is_racy })
    }
}

fn blob_of(entry: &gix_index::Entry) -> Blob {
    Blob { id: BlobId(entry.id), mode: entry.mode.bits() }
}
