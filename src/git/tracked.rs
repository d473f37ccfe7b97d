//! The paths in a repository's index, without the rest of its entries.

use std::{cmp::Ordering, ops::Range};

use super::index::Index;
use crate::{common::failure::BoxError, roots::path::below};

/// Sorted, and packed, since there may be millions.
#[derive(Default)]
pub struct Tracked {
    bytes: Vec<u8>,
    paths: Vec<Range<u32>>,
}

impl Tracked {
    /// Those below `prefix`, relative to it.
    pub fn of(index: &Index, prefix: &[u8]) -> Result<Self, BoxError> {
        let mut tracked = Self::default();
        for path in index.paths().filter_map(|path| below(path, prefix)) {
            // A path in conflict is there once for each side.
            if tracked.paths.last().is_none_or(|last| tracked.path(last) != path) {
                let start = tracked.bytes.len().try_into()?;
                tracked.bytes.extend_from_slice(path);
                tracked.paths.push(start..tracked.bytes.len().try_into()?);
            }
        }
        Ok(tracked)
    }

    fn path(&self, range: &Range<u32>) -> &[u8] {
        &self.bytes[range.start as usize..range.end as usize]
    }

    fn first_from(&self, path: &[u8]) -> Option<&[u8]> {
        self.paths
            .get(self.paths.partition_point(|range| self.path(range) < path))
            .map(|range| self.path(range))
    }

    pub fn contains(&self, path: &[u8]) -> bool {
        self.first_from(path) == Some(path)
    }

    pub fn has_any_in(&self, folder: &[u8]) -> bool {
        let start = if folder.is_empty() { Vec::new() } else { [folder, b"/"].concat() };
        self.first_from(&start).is_some_and(|path| path.starts_with(&start))
    }

    /// The paths that only one of the two has.
    pub fn differences<'a>(&'a self, other: &'a Self) -> Vec<&'a [u8]> {
        let paths = |tracked: &'a Self| tracked.paths.iter().map(|range| tracked.path(range)).peekable();
        let mut ours = paths(self);
        let mut theirs = paths(other);
        let mut differences = Vec::new();
        while let (Some(our), Some(their)) = (ours.peek(), theirs.peek()) {
            match our.cmp(their) {
                Ordering::Less => differences.extend(ours.next()),
                Ordering::Greater => differences.extend(theirs.next()),
                Ordering::Equal => {
                    ours.next();
                    theirs.next();
                }
            }
        }
        differences.extend(ours.chain(theirs));
        differences
    }
}
