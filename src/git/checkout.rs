//! What a work tree's HEAD and index hold of each file.

use std::{
    collections::HashMap,
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use gix_hash::ObjectId;
use gix_index::entry::Stage;
use rustix::fs::Stat;

use super::{dependencies::Dependencies, program::output_of, repository::Location};
use crate::roots::RelPath;

/// How far back the reflog of HEAD is searched for the commits of one call.
const MAX_RECENT_COMMITS: &str = "--max-count=20";

#[derive(Clone, Copy, PartialEq)]
pub struct Blob {
    pub id: ObjectId,
    pub mode: u32,
}

/// Whether git's index vouches for a file as it is on the disk.
#[derive(Clone, Copy, PartialEq)]
pub enum IndexVerdict {
    Unchanged,
    /// Its times are as in the index, but so close to the index's own that a later write could hide behind them.
    Racy,
    Unknown,
}

/// Paths are relative to the top of the work tree.
pub struct Checkout {
    location: Location,
    hash: gix_hash::Kind,
    /// `None` before the first commit.
    head: Option<String>,
    tree: HashMap<RelPath, Blob>,
    index: Option<gix_index::File>,
    index_from: Option<Dependencies>,
}

/// A path whose blob in HEAD has changed.
pub struct MovedBlob {
    pub path: RelPath,
    pub before: Option<Blob>,
}

impl Checkout {
    /// `None` unless the folder is the top of a work tree.
    pub fn open(top: &Path) -> io::Result<Option<Self>> {
        let Some(location) = Location::at(top) else { return Ok(None) };
        let is_sha256 = output_of(top, &["rev-parse", "--show-object-format"])?.starts_with(b"sha256");
        let hash = if is_sha256 { gix_hash::Kind::Sha256 } else { gix_hash::Kind::Sha1 };
        let mut checkout =
            Self { location, hash, head: None, tree: HashMap::new(), index: None, index_from: None };
        checkout.follow_head()?;
        checkout.follow_index();
        Ok(Some(checkout))
    }

    pub fn exists(&self) -> bool {
        Location::at(&self.location.work_tree).as_ref() == Some(&self.location)
    }

    pub fn has_head(&self) -> bool {
        self.head.is_some()
    }

    pub fn committed(&self, path: &[u8]) -> Option<Blob> {
        self.tree.get(path).copied()
    }

    /// All that HEAD held, for a repository that is gone.
    pub fn into_moved(self) -> Vec<MovedBlob> {
        self.tree.into_iter().map(|(path, blob)| MovedBlob { path, before: Some(blob) }).collect()
    }

    /// Catches up with HEAD. `None` if it has not moved.
    pub fn follow_head(&mut self) -> io::Result<Option<Vec<MovedBlob>>> {
        let head = self.read_head();
        if head == self.head {
            return Ok(None);
        }
        let tree = match &head {
            Some(commit) => self.read_tree(commit)?,
            None => HashMap::new(),
        };
        let mut old = std::mem::replace(&mut self.tree, tree);
        self.head = head;
        let mut moved = Vec::new();
        for (path, blob) in &self.tree {
            let before = old.remove(path);
            if before != Some(*blob) {
                moved.push(MovedBlob { path: path.clone(), before });
            }
        }
        moved.extend(old.into_iter().map(|(path, blob)| MovedBlob { path, before: Some(blob) }));
        Ok(Some(moved))
    }

    fn read_head(&self) -> Option<String> {
        let commit = match self.location.head(self.hash) {
            Some(head) => head.commit,
            // Only git itself reads a reftable.
            None => self.text_of(&["rev-parse", "--quiet", "--verify", "HEAD"]).trim().to_owned(),
        };
        Some(commit).filter(|commit| !commit.trim_matches('0').is_empty())
    }

    fn read_tree(&self, commit: &str) -> io::Result<HashMap<RelPath, Blob>> {
        let listing = output_of(&self.location.work_tree, &["ls-tree", "-r", "-z", commit])?;
        Ok(listing.split(|&byte| byte == 0).filter_map(parse_tree_row).collect())
    }

    /// Reads the index again if it may have changed.
    pub fn follow_index(&mut self) {
        if self.index_from.as_ref().is_some_and(|from| !from.may_have_changed()) {
            return;
        }
        let file = self.location.index();
        let exists = self.index_from.insert(Dependencies::default()).add(&file);
        self.index =
            if exists { gix_index::File::at(file, self.hash, true, Default::default()).ok() } else { None };
    }

    pub fn staged(&self, path: &[u8]) -> Option<Blob> {
        let entry = self.index.as_ref()?.entry_by_path(path.into())?;
        Some(Blob { id: entry.id, mode: entry.mode.bits() })
    }

    /// Whether a merge, a rebase or the like has left the file for someone to resolve.
    pub fn has_conflict_in(&self, path: &[u8]) -> bool {
        let Some(index) = &self.index else { return false };
        let Some(range) = index.entry_range(path.into()) else { return false };
        index.entries()[range].iter().any(|entry| entry.stage() != Stage::Unconflicted)
    }

    pub fn tracks_any_in(&self, folder: &[u8]) -> bool {
        let prefix = [folder, b"/"].concat();
        self.index.as_ref().is_some_and(|index| index.prefixed_entries(prefix.as_slice().into()).is_some())
    }

    /// Whether the file is as it was when git last found it to hold this blob. That is the only way
    /// to tell for a file that git filters.
    pub fn vouches_for(&self, path: &[u8], blob: Blob, file: &Stat) -> IndexVerdict {
        let Some(index) = &self.index else { return IndexVerdict::Unknown };
        let Some(entry) = index.entry_by_path(path.into()) else { return IndexVerdict::Unknown };
        let stat = entry.stat;
        // The index has only the low 32 bits of each.
        let modified = (file.st_mtime as u32, file.st_mtime_nsec as u32);
        let is_same = entry.id == blob.id
            && stat.size == file.st_size as u32
            && (stat.mtime.secs, stat.mtime.nsecs) == modified
            && (stat.ctime.secs, stat.ctime.nsecs) == (file.st_ctime as u32, file.st_ctime_nsec as u32);
        let written = index.timestamp();
        if !is_same {
            IndexVerdict::Unknown
        } else if modified < (written.unix_seconds() as u32, written.nanoseconds()) {
            IndexVerdict::Unchanged
        } else {
            IndexVerdict::Racy
        }
    }

    /// The commits that HEAD has been at since then, the present one among them. Those that only the reflog
    /// still has are left out.
    pub fn commits_since(&self, time: SystemTime) -> Vec<String> {
        let log =
            self.text_of(&["log", "-g", MAX_RECENT_COMMITS, "--date=unix", "--format=%H %gd", "HEAD", "--"]);
        let mut commits = Vec::from_iter(self.head.clone());
        for (commit, at) in log.lines().filter_map(parse_reflog_row) {
            if is_since(at, time) && !commits.contains(&commit) && self.is_reachable(&commit) {
                commits.push(commit);
            }
        }
        commits
    }

    fn is_reachable(&self, commit: &str) -> bool {
        self.text_of(&["rev-list", "--max-count=1", commit, "--not", "--all", "--"]).is_empty()
    }

    /// The stashes that were made since then and have not been dropped, and that of an unfinished merge or rebase.
    pub fn stashes_since(&self, time: SystemTime) -> Vec<String> {
        let log = self.text_of(&["log", "-g", "--date=unix", "--format=%H %gd", "refs/stash", "--"]);
        let recent = log.lines().filter_map(parse_reflog_row).filter(|(_, at)| is_since(*at, time));
        let mut stashes = Vec::from_iter(recent.map(|(commit, _)| commit));
        let autostash_of_merge = self.text_of(&["rev-parse", "--quiet", "--verify", "MERGE_AUTOSTASH"]);
        stashes.extend(autostash_of_merge.lines().map(String::from));
        stashes.extend(self.location.autostash_of_rebase());
        stashes
    }

    /// It is empty if git fails, as it does for a reference that does not exist.
    fn text_of(&self, arguments: &[&str]) -> String {
        String::from_utf8_lossy(&output_of(&self.location.work_tree, arguments).unwrap_or_default())
            .into_owned()
    }
}

/// Whether git would give these bytes this id.
pub fn is_blob(id: &ObjectId, bytes: &[u8]) -> bool {
    let mut hasher = gix_hash::hasher(id.kind());
    hasher.update(format!("blob {}\0", bytes.len()).as_bytes());
    hasher.update(bytes);
    hasher.try_finalize().is_ok_and(|found| found == *id)
}

/// `MODE blob ID`, a tab, and the path. A submodule is a commit, and is left out.
fn parse_tree_row(row: &[u8]) -> Option<(RelPath, Blob)> {
    let (fields, path) = row.split_at(memchr::memchr(b'\t', row)?);
    let (mode, id) = str::from_utf8(fields).ok()?.split_once(" blob ")?;
    Some((path[1..].into(), Blob { id: id.parse().ok()?, mode: u32::from_str_radix(mode, 8).ok()? }))
}

/// `COMMIT NAME@{SECONDS}`.
fn parse_reflog_row(row: &str) -> Option<(String, SystemTime)> {
    let (commit, selector) = row.split_once(' ')?;
    let (_, seconds) = selector.strip_suffix('}')?.rsplit_once('{')?;
    Some((commit.into(), SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.parse().ok()?))?))
}

/// A reflog has whole seconds.
fn is_since(logged: SystemTime, time: SystemTime) -> bool {
    logged + Duration::from_secs(2) >= time
}
