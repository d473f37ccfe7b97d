//! What a tree last saw on the disk. A change is a difference from it.

use std::collections::BTreeMap;

use crate::{
    roots::{
        RelPath,
        path::{ancestors, below, split},
    },
    watch::change::{Change, ChangeKind},
};

/// Enough of an entry's metadata to tell whether it changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    /// Anything but a folder: a digest of inode, size, mtime and ctime.
    File(u64),
    /// Digests that leave out times and size, which change with the children.
    Folder { identity: u64, permissions: u32 },
}

impl Stamp {
    /// For a file that cannot be looked at. It differs from whatever a look finds.
    pub const UNKNOWN: Self = Self::File(0);

    fn folder_identity(self) -> Option<u64> {
        match self {
            Self::Folder { identity, .. } => Some(identity),
            Self::File(_) => None,
        }
    }
}

/// What the kernel said of a path, beyond that it is worth a look.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hint {
    /// It was written to, removed or moved away, so it has changed even if its stamp has not.
    pub changed: bool,
    /// The last word was that a writer closed it.
    pub closed: bool,
    /// It was renamed or removed, so the kernel's watches at and below it may be on other folders.
    pub displaced: bool,
}

impl Hint {
    pub fn merge(&mut self, later: Self) {
        self.closed = later.closed || (self.closed && !later.changed);
        self.changed |= later.changed;
        self.displaced |= later.displaced;
    }
}

#[derive(Clone, Copy)]
struct Entry {
    stamp: Stamp,
    /// Nothing changed since a writer closed it. Until then a close counts as a write, because
    /// writes through a mapping raise no event and move the mtime only once.
    settled: bool,
}

pub type Name = Box<[u8]>;

#[derive(Default)]
pub struct Index {
    root: Option<Entry>,
    /// The folders whose entries are known, which are called open.
    folders: BTreeMap<RelPath, BTreeMap<Name, Entry>>,
    /// Recorded in step with the index, so that a panic in a scan loses none.
    pub changes: Vec<Change>,
    /// Folders that are no longer open, and need no kernel watch.
    pub closed: Vec<RelPath>,
    /// Set while a new watch is armed: what is found then is no news to anyone.
    pub quiet: bool,
}

impl Index {
    pub fn is_open(&self, folder: &[u8]) -> bool {
        self.folders.contains_key(folder)
    }

    pub fn contains(&self, path: &[u8]) -> bool {
        self.entry(path).is_some()
    }

    pub fn is_folder(&self, path: &[u8]) -> bool {
        self.entry(path).is_some_and(|entry| entry.stamp.folder_identity().is_some())
    }

    fn entry(&self, path: &[u8]) -> Option<Entry> {
        match split(path) {
            Some((folder, name)) => self.folders.get(folder)?.get(name).copied(),
            None => self.root,
        }
    }

    /// Records what is at `path` now, if its folder is open. True if that was a change.
    pub fn set(&mut self, path: &RelPath, now: Option<Stamp>, hint: Hint) -> bool {
        if split(path).is_some_and(|(folder, _)| !self.is_open(folder)) {
            return false;
        }
        let before = self.entry(path);
        let kind = match (before, now) {
            (None, None) => None,
            (None, Some(_)) => Some(ChangeKind::Added),
            (Some(_), None) => Some(ChangeKind::Deleted),
            (Some(before), Some(now)) => {
                let was_written = hint.changed || (hint.closed && !before.settled);
                (before.stamp != now || was_written).then_some(ChangeKind::Updated)
            }
        };
        let Some(kind) = kind else { return false };
        // A folder that was away for a moment counts too: a client may have read through it just then.
        let was_away = hint.changed && hint.displaced;
        if was_away
            || now.and_then(Stamp::folder_identity)
                != before.and_then(|before| before.stamp.folder_identity())
        {
            self.delete_below(path);
        }
        let entry = now.map(|stamp| Entry { stamp, settled: hint.closed });
        match split(path).and_then(|(folder, name)| Some((self.folders.get_mut(folder)?, name))) {
            None => self.root = entry,
            Some((entries, name)) => {
                match entry {
                    Some(entry) => entries.insert(name.into(), entry),
                    None => entries.remove(name),
                };
            }
        }
        self.record(|| path.clone(), kind, now.or(before.map(|before| before.stamp)));
        true
    }

    /// Opens a folder, or compares it with a fresh listing, which is sorted by name.
    /// Returns its subfolders, each with whether it changed.
    pub fn set_listing(&mut self, folder: &RelPath, listing: Vec<(Name, Stamp)>) -> Vec<(RelPath, bool)> {
        let mut subfolders = Vec::new();
        let Some(known) = self.folders.get(folder) else {
            for (name, stamp) in &listing {
                self.record(|| folder.join(name), ChangeKind::Added, Some(*stamp));
                if stamp.folder_identity().is_some() {
                    subfolders.push((folder.join(name), true));
                }
            }
            let entries = listing.into_iter().map(|(name, stamp)| (name, Entry { stamp, settled: false }));
            self.folders.insert(folder.clone(), entries.collect());
            return subfolders;
        };
        let is_listed = |name: &Name| listing.binary_search_by(|(listed, _)| listed.cmp(name)).is_ok();
        let gone = known.keys().filter(|name| !is_listed(name));
        let mut differences: Vec<_> = gone.map(|name| (folder.join(name), None)).collect();
        for (name, stamp) in &listing {
            let differs = known.get(name).is_none_or(|entry| entry.stamp != *stamp);
            if differs {
                differences.push((folder.join(name), Some(*stamp)));
            }
            if stamp.folder_identity().is_some() {
                subfolders.push((folder.join(name), differs));
            }
        }
        for (path, now) in differences {
            self.set(&path, now, Hint::default());
        }
        subfolders
    }

    /// Opens a folder that cannot be listed. What was last seen in it stays.
    pub fn set_unlisted(&mut self, folder: &RelPath) {
        self.folders.entry(folder.clone()).or_default();
    }

    fn delete_below(&mut self, path: &RelPath) {
        if !self.is_open(path) {
            return;
        }
        let below = self.folders.range(path.descendants()).rev().map(|(folder, _)| folder.clone());
        for folder in below.chain([path.clone()]).collect::<Vec<_>>() {
            for (name, entry) in self.folders.remove(&folder).unwrap_or_default() {
                self.record(|| folder.join(&name), ChangeKind::Deleted, Some(entry.stamp));
            }
            self.closed.push(folder);
        }
    }

    fn record(&mut self, path: impl FnOnce() -> RelPath, kind: ChangeKind, stamp: Option<Stamp>) {
        if !self.quiet {
            let is_folder = stamp.and_then(Stamp::folder_identity).is_some();
            self.changes.push(Change { path: path(), kind, is_folder });
        }
    }

    /// Each known entry at or below `base`, relative to it, parents first.
    pub fn for_each_within(&self, base: &RelPath, mut each: impl FnMut(RelPath, Stamp)) {
        if let Some(entry) = self.entry(base) {
            each(RelPath::default(), entry.stamp);
        }
        for (folder, entries) in
            self.folders.get_key_value(base).into_iter().chain(self.folders.range(base.descendants()))
        {
            let inside = RelPath::from(below(folder, base).unwrap_or_default());
            for (name, entry) in entries {
                each(inside.join(name), entry.stamp);
            }
        }
    }

    pub fn stamp(&self, path: &[u8]) -> Option<Stamp> {
        self.entry(path).map(|entry| entry.stamp)
    }

    /// What is directly in a folder, if that is open.
    pub fn entries_of<'a>(&'a self, folder: &'a RelPath) -> impl Iterator<Item = (RelPath, Stamp)> {
        self.folders.get(folder).into_iter().flatten().map(|(name, entry)| (folder.join(name), entry.stamp))
    }

    /// How many files are known, and how many folders are open.
    pub fn size(&self) -> (usize, usize) {
        let entries = self.folders.values().flat_map(BTreeMap::values);
        (entries.filter(|entry| entry.stamp.folder_identity().is_none()).count(), self.folders.len())
    }

    /// The subfolders of a folder that is open.
    pub fn subfolders<'a>(&'a self, folder: &'a RelPath) -> impl Iterator<Item = RelPath> {
        let entries = self.folders.get(folder).into_iter().flatten();
        entries
            .filter(|(_, entry)| entry.stamp.folder_identity().is_some())
            .map(|(name, _)| folder.join(name))
    }

    /// The open folders above, at and below `base`.
    fn open_around<'a>(
        &'a self,
        base: &'a RelPath,
    ) -> impl Iterator<Item = (&'a RelPath, &'a BTreeMap<Name, Entry>)> {
        let above = ancestors(base).filter_map(|folder| self.folders.get_key_value(folder));
        above.chain(self.folders.range(base.descendants()))
    }

    /// The folders around `base` that are known but not open.
    pub fn unopened_around(&self, base: &RelPath) -> Vec<RelPath> {
        let subfolders = self.open_around(base).flat_map(|(folder, _)| self.subfolders(folder));
        let root = self.root.map(|_| RelPath::default());
        root.into_iter().chain(subfolders).filter(|folder| !self.is_open(folder)).collect()
    }

    /// Forgets the folders around `base` that are no longer needed. That is no change.
    pub fn close_around(&mut self, base: &RelPath, is_needed: impl Fn(&RelPath) -> bool) {
        let open = self.open_around(base).map(|(folder, _)| folder);
        for folder in open.filter(|folder| !is_needed(folder)).cloned().collect::<Vec<_>>() {
            self.folders.remove(&folder);
            self.closed.push(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOLDER: Stamp = Stamp::Folder { identity: 1, permissions: 0 };

    fn list(index: &mut Index, folder: &str, entries: &[(&str, Stamp)]) {
        let listing = entries.iter().map(|(name, stamp)| (name.as_bytes().into(), *stamp));
        index.set_listing(&folder.into(), listing.collect());
    }

    fn take(index: &mut Index) -> Vec<String> {
        index.changes.drain(..).map(|c| format!("{} {}", c.kind, c.path.escape_ascii())).collect()
    }

    fn sample() -> Index {
        let mut index = Index { quiet: true, ..Index::default() };
        index.set(&RelPath::default(), Some(FOLDER), Hint::default());
        list(&mut index, "", &[("d", FOLDER), ("d.x", FOLDER), ("f", Stamp::File(1))]);
        list(&mut index, "d", &[("e", FOLDER)]);
        list(&mut index, "d/e", &[("g", Stamp::File(2))]);
        list(&mut index, "d.x", &[("h", Stamp::File(3))]);
        index.quiet = false;
        assert!(index.changes.is_empty());
        index
    }

    #[test]
    fn a_listing_is_compared_name_by_name() {
        let mut index = sample();
        list(&mut index, "", &[("d", FOLDER), ("f", Stamp::File(9)), ("n", Stamp::File(4))]);
        assert_eq!(take(&mut index), ["deleted d.x/h", "deleted d.x", "updated f", "added n"]);
    }

    #[test]
    fn a_folder_that_becomes_a_file_loses_its_descendants_and_no_neighbour() {
        let mut index = sample();
        index.set(&"d".into(), Some(Stamp::File(5)), Hint::default());
        assert_eq!(take(&mut index), ["deleted d/e/g", "deleted d/e", "updated d"]);
        assert_eq!(index.closed, ["d/e".into(), "d".into()]);
    }

    #[test]
    fn a_replaced_folder_loses_its_entries_even_if_it_can_never_be_listed() {
        let mut index = sample();
        index.set(&"d.x".into(), Some(Stamp::Folder { identity: 1, permissions: 7 }), Hint::default());
        index.set(&"d.x".into(), Some(Stamp::Folder { identity: 2, permissions: 7 }), Hint::default());
        assert_eq!(take(&mut index), ["updated d.x", "deleted d.x/h", "updated d.x"]);
    }

    #[test]
    fn a_write_counts_even_when_the_stamp_is_the_same() {
        let mut index = sample();
        assert!(!index.set(&"f".into(), Some(Stamp::File(1)), Hint::default()));
        assert!(index.set(&"f".into(), Some(Stamp::File(1)), Hint { changed: true, ..Hint::default() }));
    }

    #[test]
    fn a_writers_close_counts_once() {
        let mut index = sample();
        let closed = Hint { closed: true, ..Hint::default() };
        assert!(index.set(&"f".into(), Some(Stamp::File(1)), closed));
        assert!(!index.set(&"f".into(), Some(Stamp::File(1)), closed));
    }

    #[test]
    fn closing_a_folder_is_no_change() {
        let mut index = sample();
        index.close_around(&"d".into(), |folder| folder.is_empty());
        assert!(take(&mut index).is_empty());
        assert_eq!(index.unopened_around(&RelPath::default()), ["d".into()]);
    }
}
