//! All that is known of a project's uncommitted work, and how it outlives the server.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    io,
    sync::Arc,
    time::Duration,
};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::{
    authors::Author,
    call::{Call, Report},
    checkouts::Checkouts,
    lines::LineKey,
    queue::Queue,
    record::FileRecord,
};
use crate::{
    common::limits::{HISTORY_BYTES, HISTORY_LIFETIME, MIB},
    common::report::{HistoryReport, NotKeptFile, Sample, Timestamp},
    project::history::{History, JsonLog, Source, Store, Version, on_disk},
    roots::RelPath,
};

const STATE_FILE: &str = "files.jsonl";
/// A call that has not reported back by then never will.
const CALL_LIFETIME: Duration = Duration::from_secs(6 * 3600);

pub struct Tracker {
    pub store: Store,
    pub checkouts: Checkouts,
    pub records: BTreeMap<RelPath, FileRecord>,
    /// The files that belong to the project, and are there.
    pub covered: BTreeSet<RelPath>,
    pub queue: Queue,
    /// The files that have steps.
    pub undecided: BTreeSet<RelPath>,
    pub calls: Vec<RunningCall>,
    pub stashed: Vec<StashedWork>,
    /// The files that commands write which were left running.
    pub background_files: IndexSet<RelPath>,
    /// Whether every file has been looked at once, by this server or an earlier one.
    pub has_scanned: bool,
    pub is_listed: bool,
    /// What the present versions take of the history.
    pub current_bytes: u64,
    /// The files whose versions have to go.
    pub purged: HashSet<RelPath>,
    /// What agents have yet to be sent.
    pub reports: Vec<Report>,
    pub unsaved: Unsaved,
    state: JsonLog,
    state_bytes_when_compact: u64,
    /// Why the history could not be written, until it could again.
    failure: Option<String>,
}

pub struct RunningCall {
    pub call: Arc<Call>,
    /// The files with work in them whose base has changed during it.
    pub rebased: Vec<RebasedWork>,
}

/// Work whose base moved during a call.
pub struct RebasedWork {
    /// As it was just before. The tracker's own is forgotten once the file is as committed.
    pub record: FileRecord,
    pub old_base: Option<Version>,
}

/// Work that has left the disk, and is safe for as long as a stash holds it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StashedWork {
    pub path: RelPath,
    pub repository: RelPath,
    pub stash: String,
    pub entry: u64,
    pub base: Option<Version>,
    pub lines: Vec<(LineKey, Author)>,
    pub at: Timestamp,
}

#[derive(Default)]
pub struct Unsaved {
    pub files: HashSet<RelPath>,
    pub calls: bool,
    pub stashed: bool,
    pub scan: bool,
}

/// A line of the state file. A later one takes the place of an earlier one of its kind, or for its file.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Row {
    File(Box<FileRecord>),
    Forgotten(RelPath),
    Calls(Vec<Arc<Call>>),
    Stashed(Vec<StashedWork>),
    Scanned(bool),
}

/// What a version takes of the history.
pub fn bytes_of(version: Option<&Version>) -> u64 {
    match version {
        Some(Version { source: Source::History { size, .. }, .. }) => on_disk(*size),
        _ => 0,
    }
}

impl Tracker {
    pub fn open(history: History) -> Self {
        let store = Store::open(history.clone());
        let (state, rows) = JsonLog::open(history.folder.join(STATE_FILE));
        let mut tracker = Self {
            store,
            checkouts: Checkouts::new(history),
            records: BTreeMap::new(),
            covered: BTreeSet::new(),
            queue: Queue::default(),
            undecided: BTreeSet::new(),
            calls: Vec::new(),
            stashed: Vec::new(),
            background_files: IndexSet::new(),
            has_scanned: false,
            is_listed: false,
            current_bytes: 0,
            purged: HashSet::new(),
            reports: Vec::new(),
            unsaved: Unsaved::default(),
            state_bytes_when_compact: state.bytes / 2,
            failure: state.check().err().map(|cause| cause.to_string()),
            state,
        };
        for row in rows {
            tracker.replay(row);
        }
        for (path, record) in &tracker.records {
            tracker.current_bytes += bytes_of(record.current.as_ref());
            if !record.steps.is_empty() {
                tracker.undecided.insert(path.clone());
            }
        }
        tracker
    }

    fn replay(&mut self, row: Row) {
        match row {
            Row::File(record) => {
                self.records.insert(record.path.clone(), *record);
            }
            Row::Forgotten(path) => {
                self.records.remove(&path);
            }
            Row::Calls(calls) => {
                self.calls = calls.into_iter().map(|call| RunningCall { call, rebased: Vec::new() }).collect()
            }
            Row::Stashed(stashed) => self.stashed = stashed,
            Row::Scanned(has_scanned) => self.has_scanned = has_scanned,
        }
    }

    /// The records of the file at `base`, or of the files below it.
    pub fn records_within<'a>(&'a self, base: &RelPath) -> impl Iterator<Item = &'a FileRecord> + use<'a> {
        self.records
            .get(base)
            .into_iter()
            .chain(self.records.range(base.descendants()).map(|(_, record)| record))
    }

    pub fn forget(&mut self, path: &RelPath) {
        if let Some(record) = self.records.remove(path) {
            self.current_bytes -= bytes_of(record.current.as_ref());
            self.undecided.remove(path);
            self.unsaved.files.insert(path.clone());
        }
    }

    /// Forgets a file that is as committed, unless its record still says something.
    pub fn forget_if_idle(&mut self, path: &RelPath) {
        let Some(record) = self.records.get(path) else { return };
        let has_known_base = record.base.is_none() || self.checkouts.around(path).is_some();
        let is_old = Timestamp::now().since(record.looked_at) > HISTORY_LIFETIME;
        let says_nothing = record.authors.is_blank() && !record.was_ignored;
        if record.is_clean() && has_known_base && record.steps.is_empty() && (says_nothing || is_old) {
            self.forget(path);
        }
    }

    /// Logs the first of a run of failures, and keeps it for the status.
    pub fn note_outcome<T>(&mut self, outcome: io::Result<T>) -> Option<T> {
        match outcome {
            Ok(value) => Some(value),
            Err(cause) => {
                if self.failure.replace(cause.to_string()).is_none() {
                    tracing::error!(cause = cause.to_string(), "the history cannot be written");
                }
                None
            }
        }
    }

    /// Writes down what has changed, and keeps the history within its limits.
    pub fn save(&mut self) {
        let mut rows = Vec::new();
        for path in &self.unsaved.files {
            rows.push(match self.records.get(path) {
                Some(record) => Row::File(Box::new(record.clone())),
                None => Row::Forgotten(path.clone()),
            });
        }
        rows.extend(self.unsaved.calls.then(|| self.calls_row()));
        rows.extend(self.unsaved.stashed.then(|| Row::Stashed(self.stashed.clone())));
        rows.extend(self.unsaved.scan.then_some(Row::Scanned(self.has_scanned)));
        self.unsaved = Unsaved::default();
        let appended = self.state.append(&rows);
        let has_grown = self.state.bytes > 3 * self.state_bytes_when_compact + 4 * MIB as u64;
        if self.note_outcome(appended).is_some() && (has_grown || !self.purged.is_empty()) {
            self.compact();
        }
        if self.store.is_over_limit() || !self.purged.is_empty() {
            self.tidy_store();
        }
    }

    fn calls_row(&self) -> Row {
        Row::Calls(self.calls.iter().map(|running| running.call.clone()).collect())
    }

    fn compact(&mut self) -> bool {
        let others = [self.calls_row(), Row::Stashed(self.stashed.clone()), Row::Scanned(self.has_scanned)];
        let files = self.records.values().map(|record| Row::File(Box::new(record.clone())));
        let replaced = self.state.replace(files.chain(others));
        self.state_bytes_when_compact = self.state.bytes;
        self.note_outcome(replaced).is_some()
    }

    fn tidy_store(&mut self) {
        // Without the records, it is not known which versions are in use.
        if self.state.check().is_ok() {
            let in_use = self.records.values().flat_map(FileRecord::objects).collect();
            let tidied = self.store.tidy(&in_use, &std::mem::take(&mut self.purged));
            self.note_outcome(tidied);
        }
    }

    /// Lets go of all that is too old.
    pub fn tidy(&mut self) {
        let now = Timestamp::now();
        self.calls.retain(|running| now.since(running.call.started) < CALL_LIFETIME);
        self.stashed.retain(|work| now.since(work.at) < HISTORY_LIFETIME);
        for path in Vec::from_iter(self.records.keys().cloned()) {
            self.forget_if_idle(&path);
        }
        self.tidy_store();
    }

    /// After a failure, writes the whole state again. True if that has just ended the failure.
    pub fn recover(&mut self) -> bool {
        let has_recovered = self.failure.is_some() && self.compact();
        if has_recovered {
            self.failure = None;
        }
        has_recovered
    }

    pub fn troubles(&self) -> Vec<String> {
        let of_disk = self.failure.iter().map(|cause| format!("the history cannot be stored: {cause}"));
        let of_git = self
            .checkouts
            .failure
            .iter()
            .map(|(_, cause)| format!("the history cannot tell what is committed: {cause}"));
        of_disk.chain(of_git).collect()
    }

    pub fn report(&self) -> HistoryReport {
        let work = || self.records.values().filter(|record| record.holds_work());
        let not_kept =
            work().filter_map(|record| Some((&record.path, record.current.as_ref()?.why_not_kept()?)));
        HistoryReport {
            uncommitted_files: work().count(),
            bytes: self.store.bytes(),
            max_bytes: HISTORY_BYTES,
            last_entry: self.store.last_id(),
            not_kept: Sample::of(not_kept, |(path, why)| NotKeptFile {
                path: String::from_utf8_lossy(path).into_owned(),
                why: why.to_string(),
            }),
        }
    }
}
