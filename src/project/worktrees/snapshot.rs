//! Making a commit of a checkout's uncommitted files, outside its repository.

use std::{path::Path, sync::Arc};

use tempfile::TempDir;

use super::card::Snapshot;
use crate::{
    common::limits::{HISTORY_FILE_BYTES, MIB},
    git::{
        program::GitError,
        scratch::{Driver, ScratchRepository},
    },
    project::work::Uncommitted,
    roots::{
        RelPath, Root,
        reader::{FileReader, Reading},
    },
};

/// In a checkout's folder, the folder of its scratch repositories.
pub const SNAPSHOTS: &str = "snapshots";
/// Each save has all of a snapshot's files read again, so a snapshot holds no more than this.
const MAX_FILES: usize = 5000;
const MAX_BYTES: u64 = 64 * MIB as u64;

pub struct OwnSnapshot {
    pub snapshot: Snapshot,
    /// The uncommitted files that it lacks, by the reason.
    pub left_out: Vec<(&'static str, Vec<RelPath>)>,
    _repository: Option<TempDir>,
}

/// `parent` is where the scratch repository is made.
pub fn make(
    root: &Arc<Root>,
    parent: &Path,
    Uncommitted { head, paths, .. }: &Uncommitted,
) -> Result<OwnSnapshot, GitError> {
    if paths.is_empty() {
        let snapshot = Snapshot { commit: head.commit.clone(), head: head.commit.clone(), repository: None };
        return Ok(OwnSnapshot { snapshot, left_out: Vec::new(), _repository: None });
    }
    let repository = ScratchRepository::new(parent, &root.path(), &[])?;
    let with_filter = repository.files_with(Driver::Filter, paths)?;
    let mut reader = FileReader::new(root.clone());
    let mut present = Vec::new();
    let mut deleted = Vec::new();
    let mut filtered = Vec::new();
    let mut unreadable = Vec::new();
    for path in paths.iter().cloned() {
        match reader.read(&path, 0) {
            Reading::Absent => deleted.push(path),
            Reading::Present(..) if with_filter.contains(&path) => filtered.push(path),
            // Git would give up on the whole snapshot at a file that it cannot open.
            Reading::Present(stamp, _) if !stamp.is_file() || may_read(&root.absolute(&path)) => {
                present.push((head.get(&path).is_none(), stamp.size, path));
            }
            Reading::Present(..) | Reading::Unreachable(_) => unreadable.push(path),
        }
    }
    // Tracked files come first, since new ones seldom conflict. Then small ones do.
    present.sort();
    let mut written = Vec::new();
    let mut beyond_limits = Vec::new();
    let mut bytes = 0;
    for (_, size, path) in present {
        if written.len() < MAX_FILES && size <= HISTORY_FILE_BYTES && bytes + size <= MAX_BYTES {
            bytes += size;
            written.push(path);
        } else {
            beyond_limits.push(path);
        }
    }
    let commit = repository.commit(head, &written, &deleted)?;
    let folder = repository.into_folder();
    let name = folder.path().file_name().map(|name| name.to_string_lossy().into_owned());
    let mut left_out = vec![
        ("git would run a filter", filtered),
        ("reading is not allowed", unreadable),
        ("of the limits on size", beyond_limits),
    ];
    left_out.retain(|(_, paths)| !paths.is_empty());
    let snapshot = Snapshot { commit, head: head.commit.clone(), repository: name };
    Ok(OwnSnapshot { snapshot, left_out, _repository: Some(folder) })
}

fn may_read(file: &Path) -> bool {
    rustix::fs::access(file, rustix::fs::Access::READ_OK).is_ok()
}
