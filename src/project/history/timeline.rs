//! Which version each file had at which time. It does no I/O, and its JSON is a stored format.
//!
//! A committed file that nobody touches has no row, or a large repository would fill the log. Instead each
//! [`Run`] of the server names the commit that all such files were equal to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    entry::{ObjectId, Version},
    restore_log::RestoreKind,
};
use crate::{
    common::report::Timestamp,
    git::is_named_as_secret,
    roots::{RelPath, path::below},
};

/// A line of the timeline.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TimelineRow {
    Change(Change),
    Run(Run),
    /// The end of the latest run. The next server writes it, since a server can end without warning.
    Stopped(Timestamp),
}

/// A file has a new version, or its version is now stored differently.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// Changes are numbered in the order in which they were seen.
    pub number: u64,
    pub path: RelPath,
    /// `None` if the file had not been seen before.
    pub before: Option<Period>,
    /// `None` if there is no file.
    pub after: Option<Version>,
    /// Since when the file has been as `after` says.
    pub from: Timestamp,
    /// The digest of the file's stamp.
    pub stamp: Option<u64>,
    /// `None` if nobody wrote the file: it was found at the first start, committed, or no longer ignored.
    pub written: Option<WriteSpan>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_ignored: bool,
    /// The command of Tidings that wrote the file, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreKind>,
}

/// A time during which a file is known to have had one version. Both ends are included.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Period {
    /// `None` if there was no file.
    pub version: Option<Version>,
    pub from: Timestamp,
    pub until: Timestamp,
}

/// When the server heard of the first and the last of the writes behind a change.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WriteSpan {
    pub first: Timestamp,
    pub last: Timestamp,
}

/// A time during which a server saw every change.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub from: Timestamp,
    /// `None` for the latest run.
    pub until: Option<Timestamp>,
    /// One for each repository. `None` if it is not known what the files without rows held.
    pub baselines: Option<Vec<Baseline>>,
}

/// What the files of one repository held at the start of a run, unless they have rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Baseline {
    /// The top of its work tree.
    pub repository: RelPath,
    pub commit: String,
    /// The commit's files that were not part of the project, and the purged ones. They are relative to the project.
    pub missing: BTreeSet<RelPath>,
}

/// What is known of one file at one time.
pub enum Known<'a> {
    /// The file had this version, or with `None` did not exist.
    Version(Option<&'a Version>),
    /// The file was as this commit has it. If the commit has no such file, it was not part of the project.
    AsCommitted(&'a Baseline),
    /// The file did not exist, or was ignored.
    NotInProject,
    Unknown(NearestTimes),
}

/// The nearest times, on either side, for which the history does know.
#[derive(Clone, Copy, Default)]
pub struct NearestTimes {
    /// The latest such time before the one that was asked for.
    pub earlier: Option<Timestamp>,
    /// The earliest such time after it.
    pub later: Option<Timestamp>,
}

#[derive(Default)]
pub struct Timeline {
    /// Oldest first, as are the runs.
    pub changes: Vec<Change>,
    pub runs: Vec<Run>,
    pub watched_until: Option<Timestamp>,
}

impl WriteSpan {
    pub fn at(time: Timestamp) -> Self {
        Self { first: time, last: time }
    }
}

impl Change {
    pub fn versions(&self) -> impl Iterator<Item = &Version> {
        self.before.iter().flat_map(|before| &before.version).chain(&self.after)
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.versions().filter_map(Version::object)
    }

    /// Whether all versions of the file have to go, because it probably holds secrets and is now ignored.
    pub fn calls_for_purge(&self) -> bool {
        self.after.as_ref().is_some_and(Version::is_ignored)
            && (self.was_ignored || is_named_as_secret(&self.path))
    }
}

impl NearestTimes {
    /// Takes in a known stretch of time that does not include `time`.
    fn consider(&mut self, from: Timestamp, until: Timestamp, time: Timestamp) {
        if until < time {
            self.earlier = self.earlier.max(Some(until));
        } else if self.later.is_none_or(|later| from < later) {
            self.later = Some(from);
        }
    }
}

impl Timeline {
    pub fn new(rows: Vec<TimelineRow>, watched_until: Option<Timestamp>) -> Self {
        let mut timeline = Self { changes: Vec::with_capacity(rows.len()), runs: Vec::new(), watched_until };
        for row in rows {
            match row {
                TimelineRow::Change(change) => timeline.changes.push(change),
                TimelineRow::Run(run) => {
                    timeline.end_run(run.from);
                    timeline.runs.push(run);
                }
                TimelineRow::Stopped(time) => timeline.end_run(time),
            }
        }
        timeline
    }

    fn end_run(&mut self, time: Timestamp) {
        if let Some(run) = self.runs.last_mut() {
            run.until.get_or_insert(time);
        }
    }

    pub fn into_rows(self) -> impl Iterator<Item = TimelineRow> {
        let changes = self.changes.into_iter().map(TimelineRow::Change);
        self.runs.into_iter().map(TimelineRow::Run).chain(changes)
    }

    fn end_of(&self, run: &Run) -> Timestamp {
        run.until.or(self.watched_until).unwrap_or(run.from).max(run.from)
    }

    /// The run during which that time lies, or else the nearest times that lie in one.
    pub fn run_at(&self, time: Timestamp) -> Result<&Run, NearestTimes> {
        let mut nearest = NearestTimes::default();
        for run in self.runs.iter().rev() {
            if (run.from..=self.end_of(run)).contains(&time) {
                return Ok(run);
            }
            nearest.consider(run.from, self.end_of(run), time);
        }
        Err(nearest)
    }

    /// `changes` are all of this file's, oldest first.
    pub fn file_at<'a>(&'a self, path: &[u8], changes: &[&'a Change], time: Timestamp) -> Known<'a> {
        let mut periods = Vec::new();
        for change in changes {
            if let Some(Period { version, from, until }) = &change.before {
                periods.push((version.as_ref(), *from, *until));
            }
            periods.push((change.after.as_ref(), change.from, change.from));
        }
        // No later change has been seen, so the last version lasted for as long as a server watched.
        if let Some((_, _, until)) = periods.last_mut() {
            *until = self.watched_until.unwrap_or(*until).max(*until);
        }
        let mut nearest = NearestTimes::default();
        for &(version, from, until) in periods.iter().rev() {
            if (from..=until).contains(&time) {
                return match (version, self.run_at(time)) {
                    // A stamp shows that a file was left alone while no server ran. Nothing shows that none came and went.
                    (None, Err(nearest)) => Known::Unknown(nearest),
                    _ => Known::Version(version),
                };
            }
            nearest.consider(from, until, time);
        }
        // The baselines speak only for the time before the file's first row.
        let first_known = periods.iter().map(|(_, from, _)| *from).min();
        for run in self.runs.iter().rev().filter(|run| first_known.is_none_or(|first| run.from < first)) {
            let Some(baselines) = &run.baselines else { continue };
            let until = first_known.unwrap_or(self.end_of(run)).min(self.end_of(run));
            if (run.from..=until).contains(&time) {
                return as_in_baselines(baselines, path);
            }
            nearest.consider(run.from, until, time);
        }
        Known::Unknown(nearest)
    }
}

fn as_in_baselines<'a>(baselines: &'a [Baseline], path: &[u8]) -> Known<'a> {
    let around = baselines.iter().filter(|baseline| below(path, &baseline.repository).is_some());
    match around.max_by_key(|baseline| baseline.repository.len()) {
        Some(baseline) if baseline.missing.contains(path) => Known::Version(None),
        Some(baseline) => Known::AsCommitted(baseline),
        None => Known::NotInProject,
    }
}
