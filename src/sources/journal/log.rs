//! The last so many changes, in order, and how a stretch of them folds into a page.

use std::{collections::VecDeque, sync::Arc};

use indexmap::IndexSet;

use crate::{
    roots::RelPath,
    watch::{Change, ChangeKind, Fold},
};

/// A path, after the index of its root.
pub type Place = (usize, RelPath);

pub enum Entry {
    File(Change<Place>),
    Resource(Arc<str>),
}

pub struct Log {
    entries: VecDeque<Entry>,
    /// The position of the oldest entry that is kept.
    start: u64,
    capacity: usize,
}

#[derive(Default)]
pub struct Stretch {
    pub files: Fold<Place>,
    pub resources: IndexSet<Arc<str>>,
}

impl Stretch {
    fn add(&mut self, entry: &Entry) {
        match entry {
            Entry::File(change) => self.files.push(change.clone()),
            Entry::Resource(name) => drop(self.resources.insert(name.clone())),
        }
    }

    pub fn len(&self) -> usize {
        self.files.len() + self.resources.len()
    }
}

impl Log {
    pub fn new(capacity: usize) -> Self {
        Self { entries: VecDeque::new(), start: 0, capacity }
    }

    pub fn end(&self) -> u64 {
        self.start + self.entries.len() as u64
    }

    pub fn push(&mut self, entry: Entry) {
        if self.entries.len() == self.capacity {
            self.entries.pop_front();
            self.start += 1;
        }
        self.entries.push_back(entry);
    }

    /// The longest stretch from `position` that folds to at most `limit` items, and where it ends.
    /// `None` if the position is not in the log.
    pub fn page(&self, position: u64, limit: usize) -> Option<(Stretch, u64)> {
        let skip = usize::try_from(position.checked_sub(self.start)?)
            .ok()
            .filter(|&skip| skip <= self.entries.len())?;
        let is_delete =
            |entry: &Entry| matches!(entry, Entry::File(change) if change.kind == ChangeKind::Deleted);
        let mut deletes_left = self.entries.range(skip..).filter(|entry| is_delete(entry)).count();
        let (mut stretch, mut taken, mut fitting) = (Stretch::default(), 0, 0);
        for entry in self.entries.range(skip..) {
            stretch.add(entry);
            taken += 1;
            deletes_left -= usize::from(is_delete(entry));
            if stretch.len() <= limit {
                fitting = taken;
            } else if stretch.len() - limit > deletes_left {
                // Only a delete can make a fold smaller.
                break;
            }
        }
        if fitting < taken {
            stretch = Stretch::default();
            self.entries.range(skip..skip + fitting).for_each(|entry| stretch.add(entry));
        }
        Some((stretch, position + fitting as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::{ChangeKind::*, *};

    fn log(capacity: usize, changes: &[(ChangeKind, &str)]) -> Log {
        let mut log = Log::new(capacity);
        changes.iter().for_each(|&(kind, path)| log.push(Entry::File(Change::file((0, path.into()), kind))));
        log
    }

    #[test]
    fn a_page_reaches_past_a_bulge_that_cancels_out() {
        let log = log(
            10,
            &[(Added, "a"), (Added, "t"), (Added, "u"), (Deleted, "t"), (Deleted, "u"), (Added, "b")],
        );
        let (stretch, end) = log.page(0, 1).unwrap();
        assert_eq!((stretch.files.into_ordered(), end), (vec![Change::file((0, "a".into()), Added)], 5));
    }

    #[test]
    fn a_position_outside_the_log_has_no_page() {
        let log = log(2, &[(Added, "a"), (Added, "b"), (Added, "c")]);
        let ends: Vec<_> = (0..5).map(|position| log.page(position, 9).map(|(_, end)| end)).collect();
        assert_eq!(ends, [None, Some(3), Some(3), Some(3), None]);
    }
}
