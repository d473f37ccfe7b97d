//! The model's state as the rows of `files.jsonl`, through which it outlives the server.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Model, RunningCall, call::Call, clears::Clears, jobs::StashedWork, record::FileRecord, turns::OpenTurn,
};
use crate::{common::report::Timestamp, project::work::keeper::KnownFile, roots::RelPath};

/// A later row takes the place of an earlier one of its kind, or for its file or turn. Its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateRow {
    File(Box<FileRecord>),
    Forgotten(RelPath),
    Calls(Vec<Arc<Call>>),
    Stashed(Vec<StashedWork>),
    Clears(Clears),
    Turn(OpenTurn),
    /// Whether every file has been looked at once.
    Scanned(bool),
    /// The rows above have taken in the timeline's changes up to this number.
    LastChange(u64),
}

#[derive(Default)]
pub struct Unsaved {
    pub files: BTreeSet<RelPath>,
    pub calls: bool,
    pub stashed: bool,
    pub clears: bool,
    pub turns: Vec<OpenTurn>,
    pub last_change: bool,
}

impl Model {
    /// `last_entry` is the id of the history's newest entry.
    pub fn from_rows(rows: impl IntoIterator<Item = StateRow>, last_entry: Option<u64>) -> Self {
        let mut model = Self { last_entry: last_entry.unwrap_or(0), ..Self::default() };
        for row in rows {
            match row {
                StateRow::File(record) => {
                    model.records.insert(record.path.clone(), record);
                }
                StateRow::Forgotten(path) => {
                    model.records.remove(&path);
                }
                StateRow::Calls(calls) => model.calls = calls.into_iter().map(RunningCall::new).collect(),
                StateRow::Stashed(stashed) => model.stashed = stashed,
                StateRow::Clears(clears) => model.clears = clears,
                StateRow::Turn(turn) => model.turns.put(turn),
                StateRow::LastChange(number) => model.last_change = number,
                StateRow::Scanned(_) => {}
            }
        }
        for record in model.records.values().filter(|record| !record.steps.is_empty()) {
            model.undecided.insert(record.path.clone());
        }
        for record in model.records.values().filter(|record| record.is_private()) {
            model.secret_contents.extend(record.current.as_ref().and_then(|current| current.object()));
        }
        model
    }

    /// The files as the model last knew them, for a keeper whose timeline lacks them.
    pub fn known_files(&self, now: Timestamp) -> impl Iterator<Item = (&RelPath, KnownFile)> {
        self.records.values().filter(|record| record.current.is_some()).map(move |record| {
            let FileRecord { stamp, was_ignored, .. } = **record;
            let version = record.current.clone();
            (&record.path, KnownFile { version, stamp, from: now, was_ignored, is_logged: false })
        })
    }

    /// The rows for what has changed since the last call.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = StateRow> {
        let unsaved = std::mem::take(&mut self.unsaved);
        self.rows_for(unsaved)
    }

    pub fn all_rows(&self) -> impl Iterator<Item = StateRow> {
        let files = self.records.keys().cloned().collect();
        let turns = self.turns.0.clone();
        self.rows_for(Unsaved { files, turns, calls: true, stashed: true, clears: true, last_change: true })
    }

    fn rows_for(&self, unsaved: Unsaved) -> impl Iterator<Item = StateRow> {
        let files = unsaved.files.into_iter().map(|path| match self.records.get(&path) {
            Some(record) => StateRow::File(record.clone()),
            None => StateRow::Forgotten(path),
        });
        let mut others = Vec::from_iter(unsaved.turns.into_iter().map(StateRow::Turn));
        if unsaved.calls {
            others.push(StateRow::Calls(self.calls.iter().map(|running| running.call.clone()).collect()));
        }
        if unsaved.stashed {
            others.push(StateRow::Stashed(self.stashed.clone()));
        }
        if unsaved.clears {
            others.push(StateRow::Clears(self.clears.clone()));
        }
        if unsaved.last_change {
            others.push(StateRow::LastChange(self.last_change));
        }
        files.chain(others)
    }
}
