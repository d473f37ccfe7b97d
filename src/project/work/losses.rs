//! Whether lines that have left the disk are lost, or only put away in a commit or a stash, and who has to hear of it.

use std::{
    collections::{HashMap, HashSet},
    io,
    sync::Arc,
    time::SystemTime,
};

use bytes::Bytes;

use super::{
    analysis::{Decided, Effect, GoneLine},
    call::{Call, CallEnd, Finding, LostFile, Report},
    checkouts::{InRepository, version_of},
    lines::{LineKey, LineKind, MAX_TEXT_BYTES, missing_from, split_lines, work_lines},
    record::{read_lines, text_of},
    tracker::{RebasedWork, StashedWork, Tracker},
};
use crate::{
    common::report::Timestamp,
    project::history::{Contents, NotKept, Source, Version},
    roots::RelPath,
};

const MAX_STASHED_FILES: usize = 1000;

/// The commits and the stashes that were made at the time of a batch, by repository.
#[derive(Default)]
pub struct Shelves(HashMap<RelPath, Shelf>);

struct Shelf {
    commits: Vec<String>,
    stashes: Vec<String>,
}

impl Shelves {
    fn of(&mut self, found: &InRepository<'_>, since: Timestamp) -> &Shelf {
        self.0.entry(found.top.clone()).or_insert_with(|| Shelf {
            commits: found.checkout.commits_since(since.0),
            stashes: found.checkout.stashes_since(since.0),
        })
    }
}

/// The lines of work that a commit has in the file.
fn lines_in_commit(
    commit: &str,
    found: &InRepository<'_>,
    base_text: &Bytes,
    contents: &mut Contents,
) -> io::Result<HashSet<LineKey>> {
    let name = [commit.as_bytes(), b":", found.path].concat();
    let text = contents.read_from_git(found.top, &name, MAX_TEXT_BYTES)?;
    Ok(work_lines(base_text, &text).iter().map(|line| line.key).collect())
}

/// How much of a file one call's session has to hear of.
pub struct Loss {
    pub call: Arc<Call>,
    pub is_sure: bool,
    pub lines: Option<usize>,
}

/// What a step means for the work that was in its file.
#[derive(Default)]
pub struct Verdict {
    pub is_discarded: bool,
    pub losses: Vec<Loss>,
    /// It lacks only its entry's id.
    pub stashed: Option<StashedWork>,
}

/// Those of the lost lines that a call has to answer for.
fn lost_for<'a>(call: &Call, decided: &Decided, effect: &'a Effect) -> Vec<&'a GoneLine> {
    let session = &call.agent.session;
    let is_reverted = effect.is_wiped && decided.step.after.is_some();
    let counts = |gone: &&GoneLine| {
        !gone.author.is(session)
            && (is_reverted || !gone.read_by.contains(session))
            && (effect.is_wiped || gone.line.kind != LineKind::Layout)
    };
    effect.lost.iter().filter(counts).collect()
}

/// `None` for a file that has no lines to go by.
fn count_lines(lines: &[&GoneLine]) -> Option<usize> {
    let of_kind = |kind| lines.iter().filter(|gone| gone.line.kind == kind).count();
    [LineKind::Added, LineKind::Removed].map(of_kind).into_iter().find(|count| *count > 0)
}

/// Whether the file has at least as much in it as before, as after most saves.
fn has_not_shrunk(decided: &Decided, effect: &Effect) -> bool {
    let size = |version: &Option<Version>| match version.as_ref().map(|version| &version.source) {
        Some(Source::History { size, .. } | Source::Nowhere { size, .. }) => *size,
        _ => 0,
    };
    match (&effect.before_text, &effect.after_text) {
        _ if effect.is_wiped => false,
        (Some(before), Some(after)) => split_lines(after).count() >= split_lines(before).count(),
        _ => size(&decided.step.after) >= size(&decided.step.before),
    }
}

impl Tracker {
    pub fn judge(
        &self,
        decided: &Decided,
        effect: &mut Effect,
        shelves: &mut Shelves,
        contents: &mut Contents,
    ) -> Verdict {
        let mut verdict = Verdict::default();
        let is_unread = effect.before_text.is_none() || effect.after_text.is_none();
        let has_grown = has_not_shrunk(decided, effect);
        // What nobody could look into, such as a large log, has most likely been appended to.
        if effect.lost.is_empty()
            || (is_unread && has_grown)
            || (decided.calls().next().is_none() && !effect.is_wiped)
        {
            return verdict;
        }
        verdict.stashed = self.take_out_shelved(decided, effect, shelves, contents);
        for call in decided.calls() {
            let is_sure = decided.owner.is_some();
            let lines = lost_for(call, decided, effect);
            // A person who rewrites a line of their own during a test run has lost nothing.
            let is_ordinary_save = !is_sure && has_grown && !call.mentions(&decided.path);
            if !lines.is_empty() && !is_ordinary_save {
                verdict.losses.push(Loss { call: call.clone(), is_sure, lines: count_lines(&lines) });
            }
        }
        let was_excused = decided.calls().any(|call| call.excused.contains(&decided.path));
        let is_wiped_by_nobody = decided.owner.is_none() && effect.is_wiped;
        verdict.is_discarded =
            !verdict.losses.is_empty() || (!effect.lost.is_empty() && (was_excused || is_wiped_by_nobody));
        verdict
    }

    /// Takes from the lost lines those that a new commit or stash holds, and returns the ones in a stash.
    fn take_out_shelved(
        &self,
        decided: &Decided,
        effect: &mut Effect,
        shelves: &mut Shelves,
        contents: &mut Contents,
    ) -> Option<StashedWork> {
        let found = self.checkouts.around(&decided.path)?;
        let written = decided.step.written;
        let since = decided.calls().map(|call| call.started).min().unwrap_or(written.first);
        let shelf = shelves.of(&found, since);
        let base_text = effect.base_text.clone().unwrap_or_default();
        let mut take_held = |commit: &str| {
            let held = match lines_in_commit(commit, &found, &base_text, contents) {
                Ok(held) => held,
                Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge && effect.base_text.is_some() => {
                    effect.lost.iter().map(|gone| gone.line.key).collect()
                }
                Err(_) => HashSet::new(),
            };
            Vec::from_iter(effect.lost.extract_if(.., |gone| held.contains(&gone.line.key)))
        };
        for commit in &shelf.commits {
            take_held(commit);
        }
        for stash in &shelf.stashes {
            // A stash's third parent has the untracked files.
            let mut held = take_held(stash);
            held.extend(take_held(&format!("{stash}^3")));
            // Any later change of the same line removes it too, so a removal does not show that work is back.
            if held.iter().any(|gone| gone.line.can_move()) {
                held.retain(|gone| gone.line.can_move());
            }
            if !held.is_empty() {
                return Some(StashedWork {
                    path: decided.path.clone(),
                    repository: found.top.clone(),
                    stash: stash.clone(),
                    entry: 0,
                    base: decided.step.base.clone(),
                    lines: held.into_iter().map(|gone| (gone.line.key, gone.author)).collect(),
                    at: Timestamp::now(),
                });
            }
        }
        None
    }

    pub fn remember_stashed(&mut self, work: StashedWork) {
        // Work can go a second time, after its stash was applied.
        let is_known = self.stashed.iter().any(|known| known.stash == work.stash && known.path == work.path);
        if !is_known && self.stashed.len() < MAX_STASHED_FILES {
            self.stashed.push(work);
            self.unsaved.stashed = true;
        }
    }

    /// Finds the stashes that have been dropped with their work neither back on the disk nor in a commit of
    /// `call`, which has just ended.
    pub fn check_stashes(&mut self, call: Option<&Call>) {
        let mut stashes = HashMap::new();
        let dropped = self.stashed.extract_if(.., |work| {
            let listed = stashes.entry(work.repository.clone()).or_insert_with(|| {
                self.checkouts
                    .get(&work.repository)
                    .map(|checkout| checkout.stashes_since(SystemTime::UNIX_EPOCH))
            });
            listed.as_ref().is_some_and(|listed| !listed.contains(&work.stash))
        });
        let dropped = Vec::from_iter(dropped);
        self.unsaved.stashed |= !dropped.is_empty();
        let mut contents = self.store.history.contents();
        let mut files = Vec::new();
        let mut by_entry = HashMap::<u64, Vec<RelPath>>::new();
        let mut shelves = Shelves::default();
        for StashedWork { path, entry, base, mut lines, .. } in dropped {
            let current = self.records.get(&path).and_then(|record| record.current.clone());
            let back: HashSet<_> = read_lines(current.as_ref(), base.as_ref(), &mut contents)
                .iter()
                .map(|line| line.key)
                .collect();
            let stashed_lines = lines.len();
            lines.retain(|(key, _)| !back.contains(key));
            if !lines.is_empty()
                && let Some(call) = call
                && let Some(found) = self.checkouts.around(&path)
            {
                let base_text = text_of(base.as_ref(), &mut contents).unwrap_or_default();
                for commit in &shelves.of(&found, call.started).commits {
                    let held = lines_in_commit(commit, &found, &base_text, &mut contents).unwrap_or_default();
                    lines.retain(|(key, _)| !held.contains(key));
                }
            }
            if 2 * lines.len() <= stashed_lines {
                continue;
            }
            by_entry.entry(entry).or_default().push(path.clone());
            let others = lines
                .iter()
                .filter(|(_, author)| call.is_some_and(|call| !author.is(&call.agent.session)))
                .count();
            if others > 0 {
                files.push(LostFile {
                    path,
                    is_deleted: current.is_none(),
                    lines: Some(others),
                    entry: Ok(entry),
                    is_excused: false,
                });
            }
        }
        for (entry, paths) in by_entry {
            if self.store.mark_discarded(entry, &paths).is_err() {
                for file in files.iter_mut().filter(|file| file.entry == Ok(entry)) {
                    file.entry = Err(NotKept::Unwritable);
                }
            }
        }
        if let Some(call) = call.filter(|_| !files.is_empty()) {
            let finding = Finding::Loss { is_sure: call.text.contains("stash"), files };
            self.reports.push(Report { to: call.agent.clone(), finding });
        }
    }

    /// Tells a call that has committed which of those files others had changed during its session.
    pub fn check_commit(&mut self, call: &Call, end: &CallEnd, rebased: Vec<RebasedWork>) {
        if !call.text.contains("commit") {
            return;
        }
        let session = &call.agent.session;
        let mut contents = self.store.history.contents();
        let mut paths = Vec::new();
        for RebasedWork { record, old_base } in rebased {
            let path = record.path.clone();
            if !record.others_changed_it_since(session, end.session_started) || paths.contains(&path) {
                continue;
            }
            let new_base = self
                .checkouts
                .around(&path)
                .and_then(|found| Some(version_of(found.top, found.checkout.committed(found.path)?)));
            let work = read_lines(record.current.as_ref(), old_base.as_ref(), &mut contents);
            let left = read_lines(record.current.as_ref(), new_base.as_ref(), &mut contents);
            if missing_from(&work, &left).iter().any(|line| !record.authors.of(line.key).is(session)) {
                paths.push(path);
            }
        }
        if !paths.is_empty() {
            paths.sort_unstable();
            self.reports.push(Report { to: call.agent.clone(), finding: Finding::Committed(paths) });
        }
    }
}
