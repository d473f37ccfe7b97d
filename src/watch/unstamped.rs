//! Folders that were listed without a stat of each file, so that a watch is armed sooner.
//!
//! Their files get their stamps afterwards, and only those whose ctime shows that they have not
//! changed since the listing. The others stay unknown, so the next hint or rescan reports them.

use std::{
    collections::BTreeMap,
    time::{Instant, SystemTime},
};

use super::{disk::Listing, index::Index};
use crate::roots::RelPath;

/// By two clocks, because the one that file times come from can be set back.
#[derive(Clone, Copy)]
pub struct Moment(SystemTime, Instant);

impl Moment {
    pub fn now() -> Self {
        Self(SystemTime::now(), Instant::now())
    }

    fn earliest_reading(self) -> SystemTime {
        self.0.min(SystemTime::now() - self.1.elapsed())
    }
}

/// Each with a moment before it was listed.
#[derive(Default)]
pub struct Unstamped(BTreeMap<RelPath, Moment>);

impl Unstamped {
    pub fn insert(&mut self, folder: RelPath, before_listing: Moment) {
        self.0.insert(folder, before_listing);
    }

    pub fn remove(&mut self, folder: &RelPath) {
        self.0.remove(folder);
    }

    pub fn first(&self) -> Option<&RelPath> {
        self.0.keys().next()
    }

    /// Takes from a full listing the stamps that the folder's first listing would have had.
    pub fn fill(&mut self, folder: &RelPath, listing: &Listing, index: &mut Index) {
        let Some(listed) = self.0.remove(folder).map(Moment::earliest_reading) else { return };
        let entries = listing.entries.iter().zip(&listing.changed_before);
        let unchanged = entries.filter(|(_, before)| before.is_some_and(|before| before <= listed));
        index.fill_stamps(folder, unchanged.map(|(entry, _)| entry));
    }
}
