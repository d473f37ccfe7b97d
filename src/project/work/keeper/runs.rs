//! The timeline's runs: the times for which every change is known, and what stands for the untouched files.

use std::collections::BTreeSet;

use super::{Keeper, Scan};
use crate::{
    common::report::Timestamp,
    project::{
        history::timeline::{Baseline, Run, TimelineRow},
        work::{repositories::Head, world::Disk},
    },
};

/// A checkout that lacks more of its commit's files, as a sparse one does, gets no baseline.
const MAX_MISSING_FILES: usize = 1000;

impl Keeper {
    /// Begins the timeline's run once every file has been looked at, and another once git first answers.
    pub fn log_run(&mut self, disk: &mut dyn Disk, now: Timestamp) {
        let is_logged = matches!(self.scan, Scan::Unlisted | Scan::Done { has_baselines: true });
        if is_logged || self.has_due() || self.queue.has_first_look() {
            return;
        }
        let mut repositories = self.heads.repositories.0.values();
        let has_baselines =
            !self.heads.is_waiting() && repositories.all(|repository| repository.failure().is_none());
        if self.scan != (Scan::Done { has_baselines }) {
            let baselines = if has_baselines { self.baselines() } else { None };
            disk.append_to_timeline(&TimelineRow::Run(Run { from: now, until: None, baselines }));
            self.scan = Scan::Done { has_baselines };
            self.has_scanned = true;
        }
    }

    fn baselines(&self) -> Option<Vec<Baseline>> {
        let mut baselines = Vec::new();
        for (top, repository) in &self.heads.repositories.0 {
            let Head::Commit(tree) = &repository.head else { continue };
            let mut missing = BTreeSet::new();
            for path in tree.paths().map(|path| top.join(path)) {
                if !self.is_covered(&path) && !self.unreachable.contains_key(&path) {
                    missing.insert(path);
                }
                if missing.len() > MAX_MISSING_FILES {
                    return None;
                }
            }
            baselines.push(Baseline { repository: top.clone(), commit: tree.commit.clone(), missing });
        }
        Some(baselines)
    }

    /// The time up to which the timeline has every change, given that all writes up to `heard_until` are known.
    pub fn watched_until(&self, heard_until: Timestamp) -> Option<Timestamp> {
        if !matches!(self.scan, Scan::Done { .. }) {
            return None;
        }
        Some(self.queue.oldest_write().unwrap_or(heard_until).min(heard_until))
    }
}
