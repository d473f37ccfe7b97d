//! The files that were written a short while ago.
//!
//! FSEvents says nothing of a write until the file is closed, which for a log can be never. So these files are
//! looked at again without an event.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use crate::roots::RelPath;

/// How long after its last change a file counts as recent.
pub const RECENT: Duration = Duration::from_secs(600);
const MAX_FILES: usize = 1000;

#[derive(Default)]
pub struct RecentFiles(HashMap<RelPath, SystemTime>);

impl RecentFiles {
    pub fn note(&mut self, path: RelPath, changed: SystemTime) {
        self.0.insert(path, changed);
        if self.0.len() > 2 * MAX_FILES {
            self.keep_newest();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets those that are recent no more, and returns the others.
    pub fn at(&mut self, now: SystemTime) -> impl Iterator<Item = &RelPath> {
        self.0.retain(|_, changed| now < *changed + RECENT);
        self.keep_newest();
        self.0.keys()
    }

    fn keep_newest(&mut self) {
        if self.0.len() > MAX_FILES {
            let mut all = Vec::from_iter(self.0.drain());
            all.sort_unstable_by_key(|(_, changed)| std::cmp::Reverse(*changed));
            self.0.extend(all.into_iter().take(MAX_FILES));
        }
    }
}

#[test]
fn only_the_newest_thousand_are_kept_and_only_for_ten_minutes() {
    let at = |seconds: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let mut recent = RecentFiles::default();
    for number in 0..2500 {
        recent.note(number.to_string().as_str().into(), at(number / 10));
    }
    assert_eq!([250, 848, 849].map(|now| recent.at(at(now)).count()), [1000, 10, 0]);
}
