//! Finding entries, and grouping them by turn.

use std::{collections::HashMap, path::PathBuf};

use super::{
    archive::{History, HistoryError},
    entry::Entry,
    index::Index,
    restore_log::Undone,
    turn::Turn,
    view::EntrySummary,
};
use crate::common::report::Timestamp;

/// A history's entries and turns, and which of those are undone.
pub struct Listing {
    /// The entries and turns.
    pub index: Index,
    pub(super) undone: Undone,
}

/// Which entries and files are wanted. By default all are.
#[derive(Default)]
pub struct Filter {
    /// Only the files at or below these paths, which are relative to the project.
    pub paths: Vec<PathBuf>,
    /// Only the files with this text in their path, in any case.
    pub part_of_path: Option<String>,
    /// Only the files in which work was discarded.
    pub lost: bool,
    /// Only this session's entries. See [`Turn::is_of`].
    pub session: Option<String>,
    /// Only the entries from this time on.
    pub since: Option<Timestamp>,
    /// Only so many of the newest entries.
    pub count: Option<usize>,
}

/// A turn's entries, a run of saves, or one entry that is neither.
pub struct Group<'a> {
    /// The turn, if these are one's.
    pub turn: Option<&'a Turn>,
    /// Newest first. There is at least one.
    pub entries: Vec<&'a Entry>,
}

impl History {
    /// Reads all entries and turns.
    pub fn listing(&self) -> Result<Listing, HistoryError> {
        Ok(Listing { index: self.index()?, undone: self.undone()? })
    }
}

impl Entry {
    /// Whether it is an ordinary change between calls.
    pub fn is_save(&self) -> bool {
        let is_of_program = self.by.is_some() || self.call.is_some() || self.restore.is_some();
        !is_of_program && !self.files.iter().any(|file| file.discarded)
    }
}

impl Listing {
    /// Leaves only the entries and files that are wanted.
    pub fn keep(&mut self, filter: &Filter) {
        let Index { entries, turns, .. } = &mut self.index;
        let part_of_path = filter.part_of_path.as_ref().map(|part| part.to_lowercase());
        entries.retain_mut(|entry| {
            entry.keep_paths(&filter.paths);
            if let Some(part) = &part_of_path {
                entry.files.retain(|file| String::from_utf8_lossy(&file.path).to_lowercase().contains(part));
            }
            if filter.lost {
                entry.files.retain(|file| file.discarded);
            }
            let is_of = |name: &String| match entry.turn.and_then(|id| turns.get(&id)) {
                Some(turn) => turn.is_of(name),
                None => entry.by.as_deref() == Some(name),
            };
            let is_recent = filter.since.is_none_or(|since| entry.at >= since);
            !entry.is_empty() && is_recent && filter.session.as_ref().is_none_or(is_of)
        });
        entries.drain(..entries.len().saturating_sub(filter.count.unwrap_or(usize::MAX)));
    }

    /// The group with the newest entry comes first.
    pub fn groups(&self) -> Vec<Group<'_>> {
        let mut groups = Vec::<Group<'_>>::new();
        let mut position_of_turn = HashMap::new();
        let mut follows_save = false;
        for entry in self.index.entries.iter().rev() {
            let turn = self.index.turn_of(entry);
            let position = match turn {
                Some(turn) => *position_of_turn.entry(turn.id).or_insert(groups.len()),
                None if follows_save && entry.is_save() => groups.len() - 1,
                None => groups.len(),
            };
            match groups.get_mut(position) {
                Some(group) => group.entries.push(entry),
                None => groups.push(Group { turn, entries: vec![entry] }),
            }
            follows_save = turn.is_none() && entry.is_save();
        }
        groups
    }

    /// Whether `tidings undo` has taken the entry back.
    pub fn is_undone(&self, entry: &Entry) -> bool {
        entry.turn.is_some_and(|turn| self.undone.includes(turn, entry.id))
    }

    /// The entry without its diffs.
    pub fn summary(&self, entry: &Entry) -> EntrySummary {
        let turn = self.index.turn_of(entry);
        EntrySummary {
            id: entry.id,
            at: entry.at,
            by: entry.by.clone(),
            call: entry.call.clone(),
            session: turn.map(Turn::session_name),
            turn: turn.map(|turn| turn.id),
            restore: entry.restore,
            undone: entry.by.is_some() && self.is_undone(entry),
            project: None,
            files: entry.files.iter().map(|file| file.summary()).collect(),
        }
    }
}
