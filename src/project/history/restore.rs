//! Putting back what an entry changed or deleted. A restore deletes nothing, and writes only in one folder.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::PathBuf,
};

use bytes::Bytes;

use super::{
    archive::{History, HistoryError},
    contents::Contents,
    entry::{ChangedFile, Entry, ObjectId, Version},
    index::Index,
    merge::{Loss, merge},
    moves::Moves,
    project_files::{Content, ProjectFiles, Staged, as_path},
    restore_log::{RestoreKind, RestoreRow},
    timeline::{NearestTimes, Timeline},
};
use crate::{common::report::Timestamp, roots::RelPath};

/// How a restore goes about it.
#[derive(Clone, Default)]
pub struct RestoreOptions {
    /// Only the changes that were discarded are applied.
    pub lost: bool,
    /// A file whose later changes conflict is replaced all the same.
    pub force: bool,
    /// Nothing is written.
    pub dry_run: bool,
    /// The folder that takes the place of the project's. It must exist.
    pub into: Option<PathBuf>,
}

/// What became of one file.
pub enum Restored {
    /// It is as it was before the entry.
    Whole,
    /// The same, and it had been deleted.
    Recreated {
        /// The file that it had been moved to, which stays.
        moved_to: Option<PathBuf>,
    },
    /// It is as it was before the entry, with what has changed in it since.
    Merged,
    /// It was as wanted already.
    Already,
    /// The entry made it, so it stays.
    Added,
    /// It was replaced. What it held is in the history, or else in this file.
    Replaced(Option<PathBuf>),
    /// It has changed since in a way that cannot be merged, and is left alone.
    Conflict {
        /// Where the lost version has been put instead.
        lost_version: Option<PathBuf>,
    },
    /// It did not exist at that time, so it stays.
    MadeLater,
    /// It was not part of the project at that time: it did not exist, or was ignored.
    NotInProject,
    /// Its bytes at that time are not known, so it is left alone.
    Unknown(NearestTimes),
    /// It is left alone.
    Failed(io::Error),
}

/// How a version is put back over what the file holds now.
pub(super) enum Method<'a> {
    /// Takes back this change, and keeps what has changed since.
    Revert(&'a ChangedFile),
    /// The file gets exactly the version's bytes.
    Exact,
}

/// One run of `tidings restore`.
pub(super) struct Restorer<'a> {
    history: &'a History,
    pub files: ProjectFiles,
    contents: Contents,
    options: &'a RestoreOptions,
    /// The versions that a later restore could bring back, for each file.
    recorded: HashMap<RelPath, Vec<Version>>,
    staged: BTreeMap<RelPath, Staged>,
    /// Two commands would give their new files the same names.
    _lock: io::Result<std::fs::File>,
}

impl History {
    /// Restores each of the entry's files that can be. Their paths are relative to the project.
    pub fn restore(
        &self,
        entry: &Entry,
        index: &Index,
        options: &RestoreOptions,
    ) -> Result<Vec<(PathBuf, Restored)>, HistoryError> {
        let mut restorer = Restorer::new(self, options);
        if options.force {
            restorer.note_recorded(&self.timeline()?);
        }
        let mut outcomes = BTreeMap::new();
        let moves = Moves::within(index.entries.iter().filter(|later| later.id >= entry.id));
        for file in &entry.files {
            let mut outcome = match &file.before {
                Some(before) => restorer.put_back(&file.path, before, Method::Revert(file)),
                None => Restored::Added,
            };
            if let Restored::Recreated { moved_to } = &mut outcome {
                let new_path = moves.new_path_of(&file.path, &mut restorer.contents);
                *moved_to = new_path
                    .filter(|path| restorer.files.stamp_of(path).is_some())
                    .map(|path| as_path(path).into());
            }
            outcomes.insert(file.path.clone(), outcome);
        }
        Ok(restorer.finish(outcomes))
    }
}

impl<'a> Restorer<'a> {
    pub fn new(history: &'a History, options: &'a RestoreOptions) -> Self {
        Self {
            history,
            files: ProjectFiles::new(options.into.as_ref().unwrap_or(&history.root)),
            contents: history.contents(),
            options,
            recorded: HashMap::new(),
            staged: BTreeMap::new(),
            _lock: history.lock(),
        }
    }

    /// Until this is called, all that is replaced is saved as `FILE.orig`.
    pub fn note_recorded(&mut self, timeline: &Timeline) {
        // The history knows nothing of what another folder's files hold.
        if self.options.into.is_some() {
            return;
        }
        for change in &timeline.changes {
            self.recorded.entry(change.path.clone()).or_default().extend(change.after.clone());
        }
    }

    /// The file changes only with `finish`.
    pub fn put_back(&mut self, path: &RelPath, version: &Version, method: Method<'_>) -> Restored {
        self.try_to_put_back(path, version, method).unwrap_or_else(Restored::Failed)
    }

    /// Changes the files, and corrects the outcomes of those for which that fails.
    pub fn finish(self, mut outcomes: BTreeMap<RelPath, Restored>) -> Vec<(PathBuf, Restored)> {
        let files = Vec::from_iter(self.staged.values().map(|file| (file.path.clone(), file.identity())));
        if !files.is_empty() && self.files.folder == self.history.root {
            let row =
                RestoreRow { at: Timestamp::now(), kind: RestoreKind::Restore, turns: Vec::new(), files };
            // Neither a sandbox nor a full disk must keep work from coming back.
            let _ = self.history.log_restore(row);
        }
        for (path, staged) in self.staged {
            if let Err(cause) = self.files.commit(staged) {
                outcomes.insert(path, Restored::Failed(cause));
            }
        }
        outcomes.into_iter().map(|(path, outcome)| (as_path(&path).into(), outcome)).collect()
    }

    fn try_to_put_back(
        &mut self,
        path: &RelPath,
        version: &Version,
        method: Method<'_>,
    ) -> io::Result<Restored> {
        self.files.check_way(path, &|_| false)?;
        let mut wanted = self.contents.read_as_file(path, version).map_err(io::Error::other)?;
        let present = self.files.read(path)?;
        // Git knows no more of a mode than whether the file can be run.
        if let Some(now) = present.content.as_ref().filter(|now| !now.is_link() && !wanted.is_link())
            && version.is_in_git()
            && (now.mode ^ version.mode) & 0o100 == 0
        {
            wanted.mode = now.mode;
        }
        let outcome = match &present.content {
            None => Restored::Recreated { moved_to: None },
            Some(now) => self.settle_with(path, now, &mut wanted, method)?,
        };
        if !matches!(outcome, Restored::Already | Restored::Conflict { .. }) && !self.options.dry_run {
            let staged = self.files.stage(path, Some(&wanted), present.identity)?;
            self.staged.insert(path.clone(), staged);
        }
        Ok(outcome)
    }

    /// Decides what becomes of a file that exists, and merges what it holds into `wanted`.
    fn settle_with(
        &mut self,
        path: &RelPath,
        now: &Content,
        wanted: &mut Content,
        method: Method<'_>,
    ) -> io::Result<Restored> {
        if Content::is_same(Some(now), Some(wanted)) {
            let has_mode = now.is_link() || now.mode == wanted.mode;
            return Ok(if has_mode { Restored::Already } else { Restored::Whole });
        }
        if let Method::Revert(change) = method {
            match self.revert(change, now, wanted) {
                Some(merged) if merged == wanted.bytes => return Ok(Restored::Whole),
                Some(merged) if merged == now.bytes => return Ok(Restored::Already),
                Some(merged) => {
                    wanted.bytes = merged;
                    return Ok(Restored::Merged);
                }
                None if self.options.force => {}
                None if self.options.lost => {
                    let lost_version = Some(self.put_beside(path, "lost", wanted)?);
                    return Ok(Restored::Conflict { lost_version });
                }
                None => return Ok(Restored::Conflict { lost_version: None }),
            }
        }
        if self.is_recorded(path, &now.bytes) {
            return Ok(Restored::Replaced(None));
        }
        Ok(Restored::Replaced(Some(self.put_beside(path, "orig", now)?)))
    }

    /// What the file holds now, with the change taken back. `None` if that conflicts, or a version is not to be had.
    fn revert(&mut self, change: &ChangedFile, now: &Content, before: &Content) -> Option<Bytes> {
        let mut read = |version: &Option<Version>| match version {
            Some(version) => self.contents.read_as_file(&change.path, version).ok().map(Some),
            None => Some(None),
        };
        let after = read(&change.after)?;
        if now.is_link() || before.is_link() {
            return Content::is_same(Some(now), after.as_ref()).then(|| before.bytes.clone());
        }
        let start = match (change.base.as_ref().filter(|_| self.options.lost), after) {
            (Some(base), after) => {
                let base = read(&base.version)?.map(|base| base.bytes).unwrap_or_default();
                // A deletion has no text of its own, so it stands for a return to the base.
                let after = after.map_or(base.clone(), |after| after.bytes);
                let is_after_committed = change.after.as_ref().is_some_and(Version::is_in_git);
                let loss = Loss { base: &base, before: &before.bytes, after: &after, is_after_committed };
                loss.without_lost_changes().into()
            }
            (None, after) => after?.bytes,
        };
        merge(&start, &now.bytes, &before.bytes).map(Bytes::from)
    }

    /// Whether the history can bring these bytes back.
    fn is_recorded(&mut self, path: &RelPath, bytes: &[u8]) -> bool {
        let id = ObjectId::of(bytes);
        let versions = self.recorded.get(path).map_or(&[][..], Vec::as_slice);
        let copy = versions.iter().find(|version| version.object() == Some(id));
        // A copy may be damaged, and git may have dropped a blob, so only the bytes themselves count.
        let mut candidates = copy.into_iter().chain(versions.last());
        candidates
            .any(|version| self.contents.read_as_file(path, version).is_ok_and(|kept| kept.bytes == bytes))
    }

    /// Writes `FILE.EXTENSION`, with a number if another file has that name. Returns the name.
    fn put_beside(&mut self, path: &RelPath, extension: &str, content: &Content) -> io::Result<PathBuf> {
        let name_with = |ending: String| RelPath::from(&[path, ending.as_bytes()].concat()[..]);
        let mut name = name_with(format!(".{extension}"));
        let mut number = 1;
        while self.files.absolute(&name).symlink_metadata().is_ok() {
            if self
                .files
                .read(&name)
                .is_ok_and(|there| Content::is_same(there.content.as_ref(), Some(content)))
            {
                return Ok(as_path(&name).into());
            }
            number += 1;
            name = name_with(format!(".{extension}.{number}"));
        }
        if !self.options.dry_run {
            self.files.commit(self.files.stage(&name, Some(content), None)?)?;
        }
        Ok(as_path(&name).into())
    }
}
