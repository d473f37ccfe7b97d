//! The uncommitted work that went with a removed worktree. Its server ends with it, so no entry is stored for that.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::{
    archive::{History, HistoryError},
    contents::Contents,
    entry::{ChangedFile, Entry, Version, WorkBase},
    index::Index,
    timeline::{Change, Timeline},
};
use crate::{
    common::{
        limits::{HISTORY_FILE_BYTES, HISTORY_LIFETIME},
        report::Timestamp,
    },
    git::{is_named_as_secret, program::BlobBytes, questions::latest_branches},
    roots::RelPath,
};

/// Removing a large worktree takes a while, and its server sees the first files go.
const LONGEST_REMOVAL: Duration = Duration::from_secs(120);

impl History {
    /// `None` unless this is a removed worktree's history, and the worktree had uncommitted work.
    pub(super) fn entry_of_removal(&self, index: &Index) -> Result<Option<Entry>, HistoryError> {
        let Some(git_folder) = &self.git_folder else { return Ok(None) };
        let timeline = self.timeline()?;
        let Some(at) = timeline.watched_until.filter(|at| Timestamp::now().since(*at) < HISTORY_LIFETIME)
        else {
            return Ok(None);
        };
        let mut files = last_work(&timeline);
        // Only the entries know which files are copies of a secret.
        let changed = index.entries.iter().flat_map(|entry| &entry.files);
        let private =
            HashSet::<&RelPath>::from_iter(changed.filter(|file| file.private).map(|file| &file.path));
        for file in &mut files {
            file.private |= private.contains(&file.path);
        }
        // A commit may have come so shortly before the removal that the server did not see it.
        // If git fails, more is listed and nothing is hidden.
        let branches =
            if files.is_empty() { Vec::new() } else { latest_branches(git_folder).unwrap_or_default() };
        let mut contents = self.contents();
        files.retain_mut(|file| {
            let bytes = file.before.as_ref().and_then(|work| contents.read(work, HISTORY_FILE_BYTES).ok());
            let Some(bytes) = bytes else { return true };
            file.removed = memchr::memchr_iter(b'\n', &bytes).count();
            !branches.iter().any(|commit| is_in_commit(commit, &file.path, &bytes, &mut contents))
        });
        Ok((!files.is_empty()).then(|| Entry::new(index.last_id + 1, at, files)))
    }
}

fn is_in_commit(commit: &str, path: &RelPath, bytes: &[u8], contents: &mut Contents) -> bool {
    let name = [commit.as_bytes(), b":", path].concat();
    matches!(contents.read_from_git(b"", &name, HISTORY_FILE_BYTES), Ok(BlobBytes::Read(blob)) if blob == bytes)
}

/// Each file that was not as committed when the removal began, as a deletion that discards it.
fn last_work(timeline: &Timeline) -> Vec<ChangedFile> {
    let is_of_removal = |change: &Change| {
        let is_late = timeline.watched_until.is_some_and(|end| end.since(change.from) < LONGEST_REMOVAL);
        // Once `.git` is gone, the server also copies committed files, which nobody has written.
        let is_copied =
            change.written.is_none() && change.before.is_some() && !is_in_git(change.after.as_ref());
        is_late && (change.after.is_none() || is_copied)
    };
    let end = timeline.changes.iter().rposition(|change| !is_of_removal(change)).map_or(0, |last| last + 1);
    let mut files = BTreeMap::<&RelPath, ChangedFile>::new();
    for change in &timeline.changes[..end] {
        let file = files.entry(&change.path).or_insert_with(|| ChangedFile {
            discarded: true,
            base: Some(WorkBase { version: None }),
            ..ChangedFile::new(change.path.clone(), None, None)
        });
        file.before = change.after.clone();
        if let Some(committed) = change.versions().filter(|version| version.is_in_git()).last() {
            file.base = Some(WorkBase { version: Some(committed.clone()) });
        }
        file.private |= change.was_ignored || is_named_as_secret(&change.path);
    }
    let is_work = |version: &Version| !version.is_in_git() && !version.is_ignored();
    files.into_values().filter(|file| file.before.as_ref().is_some_and(is_work)).collect()
}

fn is_in_git(version: Option<&Version>) -> bool {
    version.is_some_and(Version::is_in_git)
}
