//! Giving files the bytes that they had at some time.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use super::{
    archive::{History, HistoryError},
    entry::Version,
    restore::{Method, RestoreOptions, Restored, Restorer},
    timeline::{Baseline, Change, Known, Timeline},
};
use crate::{
    common::report::Timestamp,
    git::{program::GitError, questions::tree_of, tree::Tree},
    roots::{RelPath, path::below},
};

/// One run of `tidings restore --at`.
struct TimeRestorer<'a> {
    history: &'a History,
    timeline: &'a Timeline,
    time: Timestamp,
    restorer: Restorer<'a>,
    /// The baselines' commits that have been listed so far.
    trees: HashMap<&'a str, Tree>,
}

impl History {
    /// Restores these files, and the files in these folders that have changed since. The paths are relative
    /// to the project. `is_watched` says that the project's server is running.
    pub fn restore_at(
        &self,
        time: Timestamp,
        paths: &[PathBuf],
        is_watched: bool,
        options: &RestoreOptions,
    ) -> Result<Vec<(PathBuf, Restored)>, HistoryError> {
        let timeline = self.timeline()?;
        let mut restorer = Restorer::new(self, options);
        restorer.note_recorded(&timeline);
        let mut run =
            TimeRestorer { history: self, timeline: &timeline, time, restorer, trees: HashMap::new() };
        let mut outcomes = BTreeMap::new();
        for (position, path) in paths.iter().enumerate() {
            // Of paths that overlap, only the widest is gone through, so that no file is restored twice.
            let is_covered = |(other_position, other): (usize, &PathBuf)| {
                path.starts_with(other) && (path != other || other_position < position)
            };
            if !paths.iter().enumerate().any(is_covered) {
                outcomes.extend(run.restore_within(&path.as_os_str().as_bytes().into(), is_watched));
            }
        }
        Ok(run.restorer.finish(outcomes))
    }
}

impl<'a> TimeRestorer<'a> {
    fn restore_within(&mut self, base: &RelPath, is_watched: bool) -> Vec<(RelPath, Restored)> {
        let mut outcomes = Vec::new();
        let mut files = BTreeMap::<RelPath, Vec<&Change>>::new();
        for change in self.timeline.changes.iter().filter(|change| below(&change.path, base).is_some()) {
            files.entry(change.path.clone()).or_default().push(change);
        }
        // A running server has yet to record the last moment, but its run goes on.
        let open_run = self.timeline.runs.last().filter(|run| run.until.is_none() && run.from <= self.time);
        let run = match open_run {
            Some(run) if is_watched => Ok(run),
            _ => self.timeline.run_at(self.time),
        };
        for baseline in run.iter().flat_map(|run| &run.baselines).flatten() {
            match self.committed_within(baseline, base) {
                Ok(paths) => {
                    for path in paths {
                        files.entry(path).or_default();
                    }
                }
                Err(cause) => outcomes.push((base.clone(), Restored::Failed(io::Error::other(cause)))),
            }
        }
        let has_files_below = files.keys().any(|path| path != base);
        let is_folder = has_files_below || self.is_folder_now(base);
        if !is_folder {
            files.entry(base.clone()).or_default();
        } else if let Err(nearest) = run {
            // Nobody knows which files the folder had.
            outcomes.push((base.clone(), Restored::Unknown(nearest)));
        }
        for (path, changes) in files {
            match self.restore_file(&path, &changes) {
                Restored::Already if is_folder => {}
                Restored::NotInProject | Restored::MadeLater if is_folder => {
                    outcomes.extend(self.unless_absent(path))
                }
                outcome => outcomes.push((path, outcome)),
            }
        }
        outcomes
    }

    fn is_folder_now(&self, path: &[u8]) -> bool {
        self.history.absolute(path).symlink_metadata().is_ok_and(|found| found.is_dir())
    }

    /// A file that came later is worth a line only if it is still there.
    fn unless_absent(&self, path: RelPath) -> Option<(RelPath, Restored)> {
        self.restorer.files.stamp_of(&path).map(|_| (path, Restored::MadeLater))
    }

    fn restore_file(&mut self, path: &RelPath, changes: &[&'a Change]) -> Restored {
        let stamp = self.restorer.files.stamp_of(path);
        // No program can set a ctime, and a file that was moved here has a row that says so.
        let has_later_row = changes.last().is_some_and(|last| last.from > self.time);
        let is_as_last_seen =
            changes.last().is_none_or(|last| last.stamp == stamp.map(|stamp| stamp.digest()));
        let is_own_file = self.restorer.files.folder == self.history.root;
        if is_own_file
            && !has_later_row
            && is_as_last_seen
            && stamp.is_some_and(|stamp| stamp.changed() <= self.time.0)
        {
            return Restored::Already;
        }
        let version = match self.timeline.file_at(path, changes, self.time) {
            Known::Version(Some(version)) if version.is_ignored() => return Restored::NotInProject,
            Known::Version(Some(version)) => version.clone(),
            Known::Version(None) => return Restored::MadeLater,
            Known::NotInProject => return Restored::NotInProject,
            Known::Unknown(nearest) => return Restored::Unknown(nearest),
            Known::AsCommitted(baseline) => match self.committed(baseline, path) {
                Ok(Some(version)) => version,
                Ok(None) => return Restored::NotInProject,
                Err(cause) => return Restored::Failed(io::Error::other(cause)),
            },
        };
        self.restorer.put_back(path, &version, Method::Exact)
    }

    fn tree_of(&mut self, baseline: &'a Baseline) -> Result<&Tree, GitError> {
        if !self.trees.contains_key(&*baseline.commit) {
            let tree = tree_of(&self.history.place_for_git(&baseline.repository), baseline.commit.clone())?;
            self.trees.insert(&baseline.commit, tree);
        }
        Ok(&self.trees[&*baseline.commit])
    }

    fn committed(&mut self, baseline: &'a Baseline, path: &RelPath) -> Result<Option<Version>, GitError> {
        let Some(inside) = below(path, &baseline.repository) else { return Ok(None) };
        Ok(self.tree_of(baseline)?.get(inside).map(|blob| Version::in_git(&baseline.repository, blob)))
    }

    /// The baseline's files in a folder. For a single file, git is not asked.
    fn committed_within(&mut self, baseline: &'a Baseline, base: &RelPath) -> Result<Vec<RelPath>, GitError> {
        let overlaps =
            below(base, &baseline.repository).is_some() || below(&baseline.repository, base).is_some();
        let is_file =
            !self.is_folder_now(base) && self.timeline.changes.iter().any(|change| change.path == *base);
        if !overlaps || is_file {
            return Ok(Vec::new());
        }
        let paths = self.tree_of(baseline)?.paths().map(|path| baseline.repository.join(path));
        Ok(paths.filter(|path| below(path, base).is_some()).collect())
    }
}
