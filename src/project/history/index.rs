//! The rows of `index.jsonl`, and the entries and turns that they come to. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{entry::Entry, turn::Turn};
use crate::roots::RelPath;

/// A line of the index. Of two entries or two turns with one id, the later row counts.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IndexRow {
    Entry(Entry),
    Turn(Turn),
    /// Work has turned out to be gone with these files of an earlier entry, as when a stash is dropped.
    Discarded {
        entry: u64,
        paths: BTreeSet<RelPath>,
        #[serde(default, rename = "probablyOwn", skip_serializing_if = "std::ops::Not::not")]
        probably_own: bool,
    },
    /// This row stands for the entries that have been dropped, so that no id is given out twice.
    LastId(u64),
}

/// All entries and turns of a history.
#[derive(Default)]
pub struct Index {
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// By id.
    pub turns: BTreeMap<u64, Turn>,
    /// The highest id that has ever been given out.
    pub last_id: u64,
}

impl IndexRow {
    /// The id that this row uses up.
    pub fn id(&self) -> Option<u64> {
        match self {
            Self::Entry(Entry { id, .. }) | Self::Turn(Turn { id, .. }) | Self::LastId(id) => Some(*id),
            Self::Discarded { .. } => None,
        }
    }
}

impl Index {
    pub(crate) fn new(rows: Vec<IndexRow>) -> Self {
        let mut index = Self { entries: Vec::with_capacity(rows.len()), ..Self::default() };
        for row in rows {
            index.last_id = index.last_id.max(row.id().unwrap_or(0));
            match row {
                IndexRow::Entry(entry) => match index.position_of(entry.id) {
                    Ok(position) => index.entries[position] = entry,
                    Err(position) => index.entries.insert(position, entry),
                },
                IndexRow::Turn(turn) => {
                    index.turns.insert(turn.id, turn);
                }
                IndexRow::Discarded { entry, paths, probably_own } => {
                    let Ok(position) = index.position_of(entry) else { continue };
                    for file in &mut index.entries[position].files {
                        if paths.contains(&file.path) {
                            file.probably_own = probably_own && (file.probably_own || !file.discarded);
                            file.discarded = true;
                        }
                    }
                }
                IndexRow::LastId(_) => {}
            }
        }
        index
    }

    pub(crate) fn into_rows(self) -> impl Iterator<Item = IndexRow> {
        let turns = self.turns.into_values().map(IndexRow::Turn);
        let entries = self.entries.into_iter().map(IndexRow::Entry);
        [IndexRow::LastId(self.last_id)].into_iter().chain(turns).chain(entries)
    }

    fn position_of(&self, id: u64) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id)
    }

    /// The entry with this id.
    pub fn entry(&self, id: u64) -> Option<&Entry> {
        self.position_of(id).ok().map(|position| &self.entries[position])
    }

    /// The turn during which the entry was made.
    pub fn turn_of(&self, entry: &Entry) -> Option<&Turn> {
        self.turns.get(&entry.turn?)
    }
}
