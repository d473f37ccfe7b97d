//! What `restore`, `undo` and `redo` leave in a history, whose other files only the server writes.
//!
//! | File | Tells |
//! |---|---|
//! | `restores.jsonl` | the server that a change is a restore, and so is no loss |
//! | `undone.jsonl` | the next `undo` which turns have been taken back |
//!
//! A command holds the lock on the history's folder while it writes either. Their JSON is a stored format.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{
    archive::{History, HistoryError},
    json_log::{self, JsonLog},
    timeline::WriteSpan,
};
use crate::{
    common::{limits::HISTORY_LIFETIME, report::Timestamp},
    roots::{FileStamp, RelPath},
};

const RESTORES: &str = "restores.jsonl";
const UNDONE: &str = "undone.jsonl";
/// Beyond so many files, the older restores are dropped from their log.
const MAX_RESTORED_FILES: usize = 10_000;
/// A server hears of a deletion within this time, even where it has to poll.
const TIME_TO_HEAR: Duration = Duration::from_secs(60);

/// A command that puts files back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RestoreKind {
    /// `tidings restore`
    Restore,
    /// `tidings undo`
    Undo,
    /// `tidings redo`
    Redo,
}

/// One run of such a command. It is logged before the first file changes.
#[derive(Serialize, Deserialize)]
pub(super) struct RestoreRow {
    pub at: Timestamp,
    pub kind: RestoreKind,
    /// The turns that an undo or a redo is of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<u64>,
    /// Each path with the identity of the file that is put there, or with `None` if its file is deleted.
    pub files: Vec<(RelPath, Option<u64>)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct UndoneRow {
    at: Timestamp,
    turn: u64,
    last_entry: u64,
}

/// The turns that have been undone, each up to an entry. A turn can go on after an undo.
#[derive(Default)]
pub struct Undone(BTreeMap<u64, UndoneRow>);

impl Undone {
    /// Whether this entry of this turn has been taken back.
    pub fn includes(&self, turn: u64, entry: u64) -> bool {
        self.0.get(&turn).is_some_and(|row| entry <= row.last_entry)
    }

    /// Whether one `tidings undo --session` took back both turns.
    pub fn were_undone_together(&self, one: u64, other: u64) -> bool {
        self.0.get(&one).zip(self.0.get(&other)).is_some_and(|(one, other)| one.at == other.at)
    }
}

impl History {
    /// Waits until no other command is restoring files. A sandbox that may only read the history can do that too.
    pub(super) fn lock(&self) -> io::Result<File> {
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        Ok(folder)
    }

    pub(super) fn restores(&self) -> io::Result<Vec<RestoreRow>> {
        json_log::read(&self.folder.join(RESTORES))
    }

    pub(super) fn log_restore(&self, row: RestoreRow) -> io::Result<()> {
        let (mut log, earlier) = JsonLog::open::<RestoreRow>(self.folder.join(RESTORES));
        let mut files = row.files.len();
        let now = row.at;
        let mut rows = vec![row];
        for row in earlier.into_iter().rev() {
            files += row.files.len();
            if files > MAX_RESTORED_FILES || now.since(row.at) >= HISTORY_LIFETIME {
                break;
            }
            rows.push(row);
        }
        log.replace(rows.into_iter().rev())
    }

    /// Which turns have been undone.
    pub(super) fn undone(&self) -> Result<Undone, HistoryError> {
        let rows: Vec<UndoneRow> = self.rows_of(UNDONE)?;
        Ok(Undone(rows.into_iter().map(|row| (row.turn, row)).collect()))
    }

    /// Marks the turns as undone up to an entry or, with `None`, as applied again.
    pub(super) fn mark_undone(&self, turns: &[u64], last_entry: Option<u64>) -> io::Result<()> {
        let (mut log, mut rows) = JsonLog::open::<UndoneRow>(self.folder.join(UNDONE));
        let at = Timestamp::now();
        rows.retain(|row| !turns.contains(&row.turn) && at.since(row.at) < HISTORY_LIFETIME);
        if let Some(last_entry) = last_entry {
            rows.extend(turns.iter().map(|&turn| UndoneRow { at, turn, last_entry }));
        }
        log.replace(rows)
    }
}

/// A change that the server has seen.
pub struct SeenChange {
    /// `None` if the file is gone.
    pub stamp: Option<FileStamp>,
    pub written: WriteSpan,
    /// Since when the file had its version before.
    pub earlier_since: Option<Timestamp>,
    /// No server ran at the time, so several writes may lie behind the change.
    pub is_unwatched: bool,
}

/// The server's view of `restores.jsonl`.
#[derive(Default)]
pub struct Restores {
    /// The log's stamp when it was read.
    stamp: Option<FileStamp>,
    files: HashMap<RelPath, Vec<RestoredFile>>,
}

struct RestoredFile {
    at: Timestamp,
    kind: RestoreKind,
    /// `None` if the file is deleted.
    identity: Option<u64>,
}

impl Restores {
    /// Reads the log again if it has changed. One that cannot be read only gets restores listed as losses.
    pub fn refresh(&mut self, history: &History) {
        let stamp = FileStamp::at(&history.folder.join(RESTORES));
        if stamp == self.stamp {
            return;
        }
        *self = Self { stamp, files: HashMap::new() };
        for RestoreRow { at, kind, files, .. } in history.restores().unwrap_or_default() {
            for (path, identity) in files {
                self.files.entry(path).or_default().push(RestoredFile { at, kind, identity });
            }
        }
    }

    /// The command that made this change, if one did.
    pub fn behind(&self, path: &RelPath, change: &SeenChange) -> Option<RestoreKind> {
        self.files.get(path)?.iter().rfind(|file| change.is_of(file)).map(|file| file.kind)
    }
}

impl SeenChange {
    fn is_of(&self, &RestoredFile { at, identity, .. }: &RestoredFile) -> bool {
        if self.is_unwatched {
            return (self.written.first..=self.written.last).contains(&at);
        }
        match self.stamp {
            Some(stamp) => identity == Some(stamp.identity()),
            // Once the path has had another file, the restore explains no further deletion.
            None => {
                identity.is_none()
                    && self.earlier_since <= Some(at)
                    && at <= self.written.last
                    && self.written.last.since(at) < TIME_TO_HEAR
            }
        }
    }
}
