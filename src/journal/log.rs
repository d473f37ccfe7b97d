//! The last so many changes, in order, and how a stretch of them folds into a page.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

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

#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    File(Place),
    Resource(Arc<str>),
}

pub struct Log {
    /// By position, in order. An entry that a later one has made needless leaves a hole.
    entries: VecDeque<(u64, Option<Entry>)>,
    holes: usize,
    /// The position of each subject's last entry, if that is an update.
    updates: HashMap<Subject, u64>,
    /// Nothing is missing from this position on.
    start: u64,
    end: u64,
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
            Entry::Resource(name) => {
                self.resources.insert(name.clone());
            }
        }
    }

    pub fn len(&self) -> usize {
        self.files.len() + self.resources.len()
    }
}

impl Entry {
    fn subject(&self) -> Subject {
        match self {
            Self::File(change) => Subject::File(change.path.clone()),
            Self::Resource(name) => Subject::Resource(name.clone()),
        }
    }
}

impl Log {
    pub fn new(capacity: usize) -> Self {
        Self { entries: VecDeque::new(), holes: 0, updates: HashMap::new(), start: 0, end: 0, capacity }
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    fn index_of(&self, position: u64) -> usize {
        self.entries.partition_point(|(at, _)| *at < position)
    }

    /// An update replaces the one before it, so that a busy file cannot push all else out.
    pub fn push(&mut self, entry: Entry) {
        let is_update = !matches!(&entry, Entry::File(change) if change.kind != ChangeKind::Updated);
        let earlier = if is_update {
            self.updates.insert(entry.subject(), self.end)
        } else {
            self.updates.remove(&entry.subject()).and(None)
        };
        if let Some(index) = earlier.map(|earlier| self.index_of(earlier)) {
            self.entries[index].1 = None;
            self.holes += 1;
        }
        while self.entries.len() - self.holes >= self.capacity
            && let Some((position, oldest)) = self.entries.pop_front()
        {
            self.start = position + 1;
            match oldest.map(|oldest| oldest.subject()) {
                Some(subject) if self.updates.get(&subject) == Some(&position) => {
                    self.updates.remove(&subject);
                }
                Some(_) => {}
                None => self.holes -= 1,
            }
        }
        if self.holes > 64 + self.entries.len() / 8 {
            self.entries.retain(|(_, entry)| entry.is_some());
            self.holes = 0;
        }
        self.entries.push_back((self.end, Some(entry)));
        self.end += 1;
    }

    /// A stretch from `position` that folds to at most `limit` items, and where it ends. `None` if
    /// the position is not in the log.
    #[cfg(test)]
    fn page(&self, position: u64, limit: usize) -> Option<(Stretch, u64)> {
        self.page_of(position, limit, |_| Some(true))
    }

    /// The same, of the entries that are wanted. The page ends early where `is_wanted` gives up.
    pub fn page_of(
        &self,
        position: u64,
        limit: usize,
        mut is_wanted: impl FnMut(&Entry) -> Option<bool>,
    ) -> Option<(Stretch, u64)> {
        (self.start..=self.end).contains(&position).then_some(())?;
        // What is added beyond the limit may be deleted again, but looking far for that would make
        // paging quadratic.
        let mut stretch = Stretch::default();
        let mut taken = Vec::new();
        let mut fitting = 0;
        let mut end = self.end;
        for (at, entry) in self.entries.range(self.index_of(position)..) {
            let Some(entry) = entry else { continue };
            match is_wanted(entry)
                .filter(|_| taken.len() - fitting <= limit.saturating_mul(2).saturating_add(8))
            {
                Some(true) => taken.push((*at, entry)),
                Some(false) => continue,
                None => {
                    end = *at;
                    break;
                }
            }
            stretch.add(entry);
            if stretch.len() <= limit {
                fitting = taken.len();
            }
        }
        if let Some((first_beyond, _)) = taken.get(fitting) {
            stretch = Stretch::default();
            end = *first_beyond;
            for (_, entry) in &taken[..fitting] {
                stretch.add(entry);
            }
        }
        Some((stretch, end))
    }
}

#[cfg(test)]
mod tests {
    use super::{ChangeKind::*, *};

    fn log(capacity: usize, changes: &[(ChangeKind, &str)]) -> Log {
        let mut log = Log::new(capacity);
        for &(kind, path) in changes {
            log.push(Entry::File(Change::file((0, path.into()), kind)));
        }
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
    fn updates_of_one_path_or_name_take_one_place() {
        let mut log = log(4, &[(Added, "a"), (Added, "log")]);
        for _ in 0..1000 {
            log.push(Entry::File(Change::file((0, "log".into()), Updated)));
            log.push(Entry::Resource("busy".into()));
        }
        let kinds = |position| {
            log.page(position, 9).unwrap().0.files.into_ordered().into_iter().map(|change| change.kind)
        };
        assert!(kinds(0).eq([Added, Added]) && kinds(500).eq([Updated]) && kinds(log.end()).eq([]));
        assert!(log.entries.len() < 100);
    }

    #[test]
    fn a_position_outside_the_log_has_no_page() {
        let log = log(2, &[(Added, "a"), (Added, "b"), (Added, "c")]);
        let ends: Vec<_> = (0..5).map(|position| log.page(position, 9).map(|(_, end)| end)).collect();
        assert_eq!(ends, [None, Some(3), Some(3), Some(3), None]);
    }
}
