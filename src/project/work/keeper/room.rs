//! The room that the copies of the files as they are now take, and which of them give way to another.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use crate::{project::history::on_disk, roots::RelPath};

#[derive(Default)]
pub struct Room {
    pub bytes: u64,
    /// What each file's copy takes.
    copies: BTreeMap<RelPath, u64>,
    /// The copies that may be pushed out, by size.
    untracked: BTreeSet<(u64, RelPath)>,
}

impl Room {
    pub fn insert(&mut self, path: &RelPath, size: u64, is_tracked: bool) {
        self.remove(path);
        self.bytes += on_disk(size);
        self.copies.insert(path.clone(), on_disk(size));
        if !is_tracked {
            self.untracked.insert((on_disk(size), path.clone()));
        }
    }

    pub fn remove(&mut self, path: &RelPath) {
        if let Some(bytes) = self.copies.remove(path) {
            self.bytes -= bytes;
            self.untracked.remove(&(bytes, path.clone()));
        }
    }

    /// The files whose copies have to go so that this file's fits in `limit`. `None` if it cannot fit.
    ///
    /// A tracked file pushes out any untracked one. An untracked file pushes out only larger ones.
    pub fn files_to_push_out(
        &self,
        path: &RelPath,
        size: u64,
        is_tracked: bool,
        limit: u64,
    ) -> Option<Vec<RelPath>> {
        let mut total = self.bytes - self.copies.get(path).unwrap_or(&0) + on_disk(size);
        let mut largest_first = self.untracked.iter().rev().filter(|(_, other)| other != path);
        let mut pushed_out = Vec::new();
        while total > limit {
            let (bytes, other) = largest_first.next()?;
            if !is_tracked && *bytes <= on_disk(size) {
                return None;
            }
            total -= bytes;
            pushed_out.push(other.clone());
        }
        Some(pushed_out)
    }

    /// The copies at and below a path, with what each takes.
    pub fn within<'a>(&'a self, base: &RelPath) -> impl Iterator<Item = (&'a RelPath, &'a u64)> + use<'a> {
        base.within(&self.copies)
    }

    /// All copies, beginning after this path and going round.
    pub fn after<'a>(&'a self, path: &RelPath) -> impl Iterator<Item = (&'a RelPath, &'a u64)> + use<'a> {
        let later = self.copies.range((Bound::Excluded(path.clone()), Bound::Unbounded));
        later.chain(self.copies.range(..=path.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tracked_and_small_files_push_out_large_untracked_ones_and_nothing_else() {
        const BLOCK: u64 = 4096;
        let mut room = Room::default();
        for (path, blocks, is_tracked) in [("edit", 5, true), ("data", 3, false), ("note", 2, false)] {
            room.insert(&path.into(), blocks * BLOCK, is_tracked);
        }
        for (path, blocks, is_tracked, expected) in [
            ("new", 1, false, Some(vec!["data"])),
            ("new", 3, false, None),
            ("new", 4, true, Some(vec!["data", "note"])),
            ("new", 6, true, None),
            ("data", 3, false, Some(vec![])),
            ("data", 4, false, None),
        ] {
            let expected = expected.map(|paths| Vec::from_iter(paths.into_iter().map(RelPath::from)));
            let found = room.files_to_push_out(&path.into(), blocks * BLOCK, is_tracked, 10 * BLOCK);
            assert_eq!(found, expected, "{path}, {blocks} blocks");
        }
    }
}
