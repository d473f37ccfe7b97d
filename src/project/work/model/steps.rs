//! Taking in the keeper's changes and HEAD's moves: each new version of a file becomes a step.

use std::collections::BTreeMap;

use super::{
    Model,
    jobs::RebasedWork,
    record::{FileRecord, Step},
};
use crate::{
    common::report::Timestamp,
    project::{
        history::{
            Version,
            timeline::{Change, WriteSpan},
        },
        work::repositories::Repositories,
    },
    roots::RelPath,
};

/// A file's further steps are folded together while they wait.
const MAX_STEPS: usize = 16;
/// So many contents of files that may hold secrets are recognised under another name.
const MAX_SECRET_CONTENTS: usize = 1000;

impl Model {
    /// A write and the move of HEAD that came with it arrive together. The write is measured against the old
    /// base, since that is what the work which it replaced was made on.
    pub(super) fn take_changes(
        &mut self,
        repositories: Repositories,
        changes: Vec<Change>,
        has_hook_among_them: bool,
        now: Timestamp,
    ) {
        let moved = moved_heads(&self.repositories, &repositories);
        self.repositories = repositories;
        self.note_moves_in_calls(&moved);
        for change in changes {
            self.last_change = change.number;
            self.unsaved.last_change = true;
            self.take_change(change, has_hook_among_them, now);
        }
        for top in moved.keys() {
            for path in Vec::from_iter(top.within(&self.records).map(|(path, _)| path.clone())) {
                self.rebase(&path);
            }
        }
    }

    fn note_moves_in_calls(&mut self, moved: &BTreeMap<RelPath, Option<String>>) {
        for running in &mut self.calls {
            for (top, commit) in moved {
                running.first_heads.entry(top.clone()).or_insert(commit.clone());
                for (path, record) in top.within(&self.records).filter(|(_, record)| record.holds_work()) {
                    let new_base = self.repositories.around(path).and_then(|found| found.base());
                    if new_base != record.base {
                        let work =
                            RebasedWork { work: record.current.clone(), old_base: record.base.clone() };
                        running.rebased.entry(path.clone()).or_insert(work);
                    }
                }
            }
        }
    }

    fn rebase(&mut self, path: &RelPath) {
        let Some(record) = self.records.get_mut(path) else { return };
        let base = match self.repositories.around(path) {
            Some(found) => found.base(),
            // A base in a repository that is gone cannot be read, so all of the file is work.
            None => record.base.clone().filter(|base| !base.is_in_git()),
        };
        if record.base != base {
            record.base = base;
            self.unsaved.files.insert(path.clone());
            self.maybe_idle.insert(path.clone());
        }
    }

    fn take_change(&mut self, change: Change, is_at_hook: bool, now: Timestamp) {
        if change.calls_for_purge() {
            return self.forget(&change.path);
        }
        let Change { path, before, after, stamp, written, was_ignored, restore, .. } = change;
        let in_repository = self.repositories.around(&path).map(|found| found.base());
        let before = before.map(|period| period.version);
        let is_clean_in_git = |version: &Option<Version>| version.as_ref().is_some_and(Version::is_in_git);
        let record = self.records.entry(path.clone()).or_insert_with(|| {
            // A file without a record held no work, so what it held is also its base.
            let earlier = match before {
                Some(Some(version)) if version.is_ignored() => None,
                Some(version) => version,
                None => in_repository.clone().flatten(),
            };
            Box::new(FileRecord::new(path.clone(), earlier.clone(), earlier, now))
        });
        let was_clean = record.is_clean() || is_clean_in_git(&record.current);
        let base = match in_repository {
            Some(base) => base,
            // Without a HEAD, a file's base is the file as it was first seen.
            None if written.is_none() && was_clean && !was_ignored => after.clone(),
            None => record.base.clone(),
        };
        let is_clean = Version::is_same(after.as_ref(), base.as_ref()) || is_clean_in_git(&after);
        let is_ignored = after.as_ref().is_some_and(Version::is_ignored);
        // Work that becomes ignored gets an entry even if nobody wrote it, so that it can be found there.
        let written = match written {
            _ if is_ignored && !record.holds_work() => None,
            None if is_ignored => Some(WriteSpan::at(now)),
            written => written,
        };
        if let Some(written) = written {
            let step = Step {
                before: record.current.clone(),
                after: after.clone(),
                base: if was_clean && !is_clean { base.clone() } else { record.base.clone() },
                was_clean,
                is_clean,
                written,
                stamp,
                is_at_hook,
                restore,
                witnesses: Vec::new(),
                unfinished_call: None,
            };
            add_step(record, step);
        } else if is_clean_in_git(&after) {
            correct_last_step(record, &after, stamp);
        }
        // Git merges only into a clean file. In any other, a side of the conflict may be someone's work.
        if was_clean && !is_clean {
            let found = self.repositories.around(&path);
            record.conflict =
                found.and_then(|found| found.repository.index.conflict_in(found.path)).map(Box::new);
        }
        let content = after.as_ref().filter(|after| after.size() > Some(0)).and_then(Version::object);
        record.is_from_secret &= !is_clean_in_git(&record.current);
        record.is_from_secret |= content.is_some_and(|content| self.secret_contents.contains(&content));
        record.base = base;
        record.current = after;
        record.stamp = stamp;
        record.was_ignored |= was_ignored;
        record.looked_at = now;
        if let Some(content) = content.filter(|_| record.is_private()) {
            self.secret_contents.insert(content);
            self.secret_contents.drain(..self.secret_contents.len().saturating_sub(MAX_SECRET_CONTENTS));
        }
        if record.open_steps().is_empty() {
            self.undecided.remove(&path);
        } else {
            self.undecided.insert(path.clone());
        }
        self.unsaved.files.insert(path.clone());
        self.maybe_idle.insert(path);
    }

    pub(super) fn mark_steps_at_hook(&mut self) {
        for path in &self.undecided {
            if let Some(step) = self.records.get_mut(path).and_then(|record| record.steps.last_mut()) {
                step.is_at_hook = true;
            }
        }
    }
}

/// The repositories whose base may have changed, each with the commit that it was at.
fn moved_heads(old: &Repositories, new: &Repositories) -> BTreeMap<RelPath, Option<String>> {
    let mut moved = BTreeMap::new();
    for (top, repository) in &new.0 {
        let known = old.0.get(top);
        let commit = known.and_then(|known| known.commit());
        // While HEAD is unknown, the index is the base.
        let has_new_index = repository.failure().is_some()
            && known.is_none_or(|known| !std::sync::Arc::ptr_eq(&known.index, &repository.index));
        if commit != repository.commit() || has_new_index {
            moved.insert(top.clone(), commit.map(String::from));
        }
    }
    for top in old.0.keys().filter(|top| !new.0.contains_key(*top)) {
        moved.insert(top.clone(), None);
    }
    moved
}

fn add_step(record: &mut FileRecord, step: Step) {
    if step.changes_nothing() {
        return;
    }
    let open = record.open_steps();
    let is_crowded = open.len() >= MAX_STEPS;
    match open.last_mut() {
        Some(last) if is_crowded && !last.is_at_hook => last.extend(step),
        _ => {
            // Most files only ever have one step, and there may be very many files.
            record.steps.reserve_exact(1);
            record.steps.push(step);
        }
    }
}

/// The keeper has copied a file that git had only just checked out, and now knows that it is as committed.
fn correct_last_step(record: &mut FileRecord, committed: &Option<Version>, stamp: Option<u64>) {
    let Some(step) = record.open_steps().last_mut() else { return };
    if step.stamp == stamp && Version::is_same(step.base.as_ref(), committed.as_ref()) {
        step.after = committed.clone();
        step.is_clean = true;
        if step.changes_nothing() {
            record.steps.pop();
        }
    }
}
