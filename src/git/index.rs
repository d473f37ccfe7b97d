//! A repository's index, once it has been read.

use std::path::Path;

use gix_index::entry::Stage;

use super::{
    program::GitError,
    tree::{Blob, BlobId},
};
use crate::roots::FileStamp;

/// Paths are relative to the top of the work tree.
pub struct Index(pub gix_index::State);

/// The blob that git found in a file, when the file had the size and times that it still has.
///
/// For a file that git converts, this is the only way to tell which blob it stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StampMatch {
    pub blob: Blob,
    /// The file's times are so close to the index's own that a later write could have left them as they are.
    pub is_racy: bool,
}

impl Default for Index {
    fn default() -> Self {
        Self(gix_index::State::new(gix_hash::Kind::Sha1))
    }
}

impl Index {
    pub fn read(file: &Path, hash: gix_hash::Kind) -> Result<Self, GitError> {
        match gix_index::File::at(file, hash, true, Default::default()) {
            Ok(index) => Ok(Self(index.into_parts().0)),
            Err(cause) => Err(GitError::Failed(format!("git's index cannot be read: {cause}").into())),
        }
    }

    /// Sorted. A path that is in conflict comes once for each side.
    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.0.entries().iter().map(|entry| &**entry.path(&self.0))
    }

    pub fn staged(&self, path: &[u8]) -> Option<Blob> {
        self.0.entry_by_path(path.into()).map(blob_of)
    }

    /// Whether a merge, a rebase or the like has left the file for someone to resolve.
    pub fn has_conflict_in(&self, path: &[u8]) -> bool {
        let Some(range) = self.0.entry_range(path.into()) else { return false };
        self.0.entries()[range].iter().any(|entry| entry.stage() != Stage::Unconflicted)
    }

    pub fn tracks_any_in(&self, folder: &[u8]) -> bool {
        self.0.prefixed_entries([folder, b"/"].concat().as_slice().into()).is_some()
    }

    pub fn match_stamp(&self, path: &[u8], file: &FileStamp) -> Option<StampMatch> {
        let entry = self.0.entry_by_path(path.into())?;
        let stat = entry.stat;
        // The index has only the low 32 bits of each number.
        let mtime = (file.mtime.0 as u32, file.mtime.1);
        let ctime = (file.ctime.0 as u32, file.ctime.1);
        let is_same = stat.size == file.size as u32
            && (stat.mtime.secs, stat.mtime.nsecs) == mtime
            && (stat.ctime.secs, stat.ctime.nsecs) == ctime;
        let written = self.0.timestamp();
        let is_racy = mtime >= (written.unix_seconds() as u32, written.nanoseconds());
        is_same.then(|| StampMatch { blob: blob_of(entry), is_racy })
    }
}

fn blob_of(entry: &gix_index::Entry) -> Blob {
    Blob { id: BlobId(entry.id), mode: entry.mode.bits() }
}
