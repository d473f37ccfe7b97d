//! Which changes go when a history is too old or too large. It does no I/O.

use std::collections::{HashMap, HashSet};

use super::{
    entry::{ChangedFile, Entry, ObjectId, Version},
    index::Index,
    timeline::{Change, Timeline},
};
use crate::{
    common::{
        limits::{HISTORY_LIFETIME, KIB},
        report::Timestamp,
    },
    roots::RelPath,
};

/// A file's changes beyond its newest so many are churn.
const CHANGES_BEFORE_CHURN: usize = 16;
/// Few files that people write by hand are larger than this.
const SMALL_BYTES: u64 = 64 * KIB as u64;

pub struct Limits {
    pub object_bytes: u64,
    /// The timeline's changes and the entries' files together.
    pub rows: usize,
}

/// What the running server needs of a tidying.
pub struct Needs<'a> {
    /// These copies stay. They count towards the limit.
    pub in_use: HashSet<ObjectId>,
    /// These copies stay until their changes are in entries. They take no room from others meanwhile, because
    /// they may then be the first to go.
    pub waiting: HashSet<ObjectId>,
    /// All versions of these files go.
    pub purged: &'a HashSet<RelPath>,
    pub is_tracked: &'a dyn Fn(&RelPath) -> bool,
}

/// What is left after a tidying.
pub struct Kept {
    pub objects: HashSet<ObjectId>,
    /// The files that the timeline still has rows for.
    pub paths: HashSet<RelPath>,
    pub rows: usize,
    pub has_changed: bool,
    /// A run has lost its baselines, so the server has to begin another.
    pub has_cut_runs: bool,
    /// Some copies have stayed only because they wait, so the history may still be over its limit.
    pub has_spared_waiting: bool,
}

/// When room runs out, the kinds of change go in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    LargeChurn,
    LargeUntracked,
    SmallChurn,
    Ordinary,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Place {
    Timeline(usize),
    Entry { entry: usize, file: usize },
}

/// A change that may be dropped. The fields are in the order that decides which goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    kind: Kind,
    is_discarded: bool,
    at: Timestamp,
    place: Place,
}

/// `sizes` has what each copy takes.
pub fn trim(
    index: &mut Index,
    timeline: &mut Timeline,
    sizes: &HashMap<ObjectId, u64>,
    needs: &Needs<'_>,
    limits: &Limits,
    now: Timestamp,
) -> Kept {
    let rows_before = count_rows(&index.entries, timeline);
    let turns_before = index.turns.len();
    drop_from_entries(index, |_, file| needs.purged.contains(&file.path));
    timeline.changes.retain(|change| !needs.purged.contains(&change.path));
    // Without its rows, a purged file would pass for one that was as committed.
    for baseline in timeline.runs.iter_mut().flat_map(|run| &mut run.baselines).flatten() {
        baseline.missing.extend(needs.purged.iter().cloned());
    }
    let present = present_versions(timeline);
    let dropped = choose(&index.entries, timeline, &present, sizes, needs, limits, now);
    drop_from_entries(index, |place, _| dropped.contains(&place));
    drop_unused_turns(index, now);
    let has_cleared_any = clear_expired_periods(timeline, now);
    let has_cut_runs = drop_from_timeline(timeline, &dropped);
    timeline.runs.retain(|run| run.until.is_none_or(|until| now.since(until) < HISTORY_LIFETIME));

    let mut objects = needs.in_use.clone();
    objects.extend(index.entries.iter().flat_map(|entry| &entry.files).flat_map(ChangedFile::objects));
    objects.extend(timeline.changes.iter().flat_map(Change::objects));
    let has_spared_waiting = !needs.waiting.is_subset(&objects);
    objects.extend(&needs.waiting);
    let rows = count_rows(&index.entries, timeline);
    let paths = timeline.changes.iter().map(|change| change.path.clone()).collect();
    let has_changed = rows != rows_before || index.turns.len() != turns_before || has_cleared_any;
    Kept { objects, paths, rows, has_changed, has_cut_runs, has_spared_waiting }
}

fn count_rows(entries: &[Entry], timeline: &Timeline) -> usize {
    timeline.changes.len() + entries.iter().map(|entry| entry.files.len()).sum::<usize>()
}

/// When the change was seen. A file's own time can be far older.
fn time_of(change: &Change) -> Timestamp {
    change.written.map_or(change.from, |written| written.last.max(change.from))
}

/// The positions of the changes that gave uncommitted files the versions that they still have. Those never go.
fn present_versions(timeline: &Timeline) -> HashSet<usize> {
    let mut seen = HashSet::new();
    let mut present = HashSet::new();
    for (position, change) in timeline.changes.iter().enumerate().rev() {
        let is_work = change.after.as_ref().is_some_and(|after| !after.is_in_git() && !after.is_ignored());
        if seen.insert(&change.path) && is_work {
            present.insert(position);
        }
    }
    present
}

/// The changes that are too old, and then as many of the others as the limits call for.
fn choose(
    entries: &[Entry],
    timeline: &Timeline,
    present: &HashSet<usize>,
    sizes: &HashMap<ObjectId, u64>,
    needs: &Needs<'_>,
    limits: &Limits,
    now: Timestamp,
) -> HashSet<Place> {
    let objects_at = |place: Place| match place {
        Place::Timeline(position) => Vec::from_iter(timeline.changes[position].objects()),
        Place::Entry { entry, file } => Vec::from_iter(entries[entry].files[file].objects()),
    };
    let mut candidates = list_candidates(entries, timeline, present, needs);
    let expired = candidates.extract_if(.., |candidate| now.since(candidate.at) >= HISTORY_LIFETIME);
    let mut dropped = HashSet::from_iter(expired.map(|candidate| candidate.place));
    candidates.sort_unstable();

    let mut references = HashMap::<ObjectId, usize>::new();
    let staying = present.iter().map(|position| Place::Timeline(*position));
    let places = candidates.iter().map(|candidate| candidate.place).chain(staying);
    for id in places.flat_map(objects_at).chain(needs.in_use.iter().copied()) {
        *references.entry(id).or_default() += 1;
    }
    let size_of = |id: &ObjectId| sizes.get(id).copied().unwrap_or(0);
    let mut bytes: u64 = references.keys().map(size_of).sum();
    let mut rows = candidates.len();
    for candidate in &candidates {
        if bytes <= limits.object_bytes && rows <= limits.rows {
            break;
        }
        dropped.insert(candidate.place);
        rows -= 1;
        for id in objects_at(candidate.place) {
            let count = references.entry(id).or_insert(1);
            *count -= 1;
            if *count == 0 {
                bytes -= size_of(&id);
            }
        }
    }
    dropped
}

fn list_candidates(
    entries: &[Entry],
    timeline: &Timeline,
    present: &HashSet<usize>,
    needs: &Needs<'_>,
) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let mut newer_changes = HashMap::<_, usize>::new();
    for (position, change) in timeline.changes.iter().enumerate().rev() {
        let newer = newer_changes.entry(&change.path).or_default();
        *newer += 1;
        if !present.contains(&position) {
            let kind = kind_of(&change.path, change.versions(), *newer, needs);
            let place = Place::Timeline(position);
            candidates.push(Candidate { kind, is_discarded: false, at: time_of(change), place });
        }
    }
    let mut newer_changes = HashMap::<_, usize>::new();
    for (entry_position, entry) in entries.iter().enumerate().rev() {
        for (file_position, file) in entry.files.iter().enumerate() {
            let newer = newer_changes.entry((&file.path, file.discarded)).or_default();
            *newer += 1;
            let kind = kind_of(&file.path, file.before.iter().chain(&file.after), *newer, needs);
            let place = Place::Entry { entry: entry_position, file: file_position };
            candidates.push(Candidate { kind, is_discarded: file.discarded, at: entry.at, place });
        }
    }
    candidates
}

/// `rank` is 1 for the file's newest change.
fn kind_of<'a>(
    path: &RelPath,
    mut versions: impl Iterator<Item = &'a Version>,
    rank: usize,
    needs: &Needs<'_>,
) -> Kind {
    let is_large = versions.any(|version| version.size().is_some_and(|size| size > SMALL_BYTES));
    match (is_large, rank > CHANGES_BEFORE_CHURN) {
        (true, true) => Kind::LargeChurn,
        (true, false) if !(needs.is_tracked)(path) => Kind::LargeUntracked,
        (false, true) => Kind::SmallChurn,
        _ => Kind::Ordinary,
    }
}

/// Each turn counts the changes that it loses, so that `undo` can say that it is not whole.
fn drop_from_entries(index: &mut Index, is_dropped: impl Fn(Place, &ChangedFile) -> bool) {
    for (position, entry) in index.entries.iter_mut().enumerate() {
        for (file_position, file) in std::mem::take(&mut entry.files).into_iter().enumerate() {
            if !is_dropped(Place::Entry { entry: position, file: file_position }, &file) {
                entry.files.push(file);
            } else if let Some(turn) = entry.turn.and_then(|id| index.turns.get_mut(&id)) {
                turn.dropped += 1;
            }
        }
    }
    index.entries.retain(|entry| !entry.files.is_empty());
}

/// A young turn stays even without entries, since it may still get some, and `undo` must not pass over it.
fn drop_unused_turns(index: &mut Index, now: Timestamp) {
    let used = HashSet::<u64>::from_iter(index.entries.iter().filter_map(|entry| entry.turn));
    index.turns.retain(|id, turn| used.contains(id) || now.since(turn.at) < HISTORY_LIFETIME);
}

/// A row that stays for the sake of its present version must not keep the earlier one for ever.
fn clear_expired_periods(timeline: &mut Timeline, now: Timestamp) -> bool {
    let mut has_cleared_any = false;
    for change in &mut timeline.changes {
        if now.since(time_of(change)) >= HISTORY_LIFETIME {
            has_cleared_any |= change.before.take().is_some();
        }
    }
    has_cleared_any
}

/// Leaves a timeline that knows less, and still says nothing false. True if a run has lost its baselines.
fn drop_from_timeline(timeline: &mut Timeline, dropped: &HashSet<Place>) -> bool {
    let mut is_last_dropped = HashMap::new();
    let mut newest_dropped = None;
    let mut left = Vec::new();
    for (position, change) in std::mem::take(&mut timeline.changes).into_iter().enumerate().rev() {
        let is_dropped = dropped.contains(&Place::Timeline(position));
        // Without a file's last row, an earlier one would pass for its present version.
        if *is_last_dropped.entry(change.path.clone()).or_insert(is_dropped) || is_dropped {
            newest_dropped = newest_dropped.max(Some(time_of(&change)));
        } else {
            left.push(change);
        }
    }
    left.reverse();
    timeline.changes = left;
    // A file that has lost its rows would otherwise pass for one that was as committed.
    let Some(horizon) = newest_dropped else { return false };
    timeline.runs.retain(|run| run.until.is_none_or(|until| until > horizon));
    let mut has_cut_runs = false;
    for run in timeline.runs.iter_mut().filter(|run| run.from <= horizon) {
        run.from = horizon;
        has_cut_runs |= run.baselines.take().is_some();
    }
    has_cut_runs
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::project::history::{Source, Turn};

    const LARGE: u64 = SMALL_BYTES + 1;

    /// Each change is a path, a size, whether it discarded work, and its age in days. Its version counts as
    /// one byte of the room. Only `tracked` is tracked. Returns the ids that are left.
    fn left_of(changes: &[(&str, u64, bool, u64)], object_bytes: u64) -> Vec<u64> {
        let now = Timestamp::now();
        let mut sizes = HashMap::new();
        let mut index = Index::default();
        for (id, &(path, size, discarded, days_ago)) in (1u64..).zip(changes) {
            let hash = ObjectId::of(&id.to_le_bytes());
            sizes.insert(hash, 1);
            let before = Some(Version::new(0o100644, Source::History { hash, size, blob: None }));
            let file = ChangedFile { discarded, ..ChangedFile::new(path.into(), before, None) };
            let at = Timestamp(now.0 - Duration::from_secs(days_ago * 24 * 3600));
            index.entries.push(Entry::new(id, at, vec![file]));
        }
        let is_tracked = |path: &RelPath| **path == *b"tracked";
        let needs = Needs {
            in_use: HashSet::new(),
            waiting: HashSet::new(),
            purged: &HashSet::new(),
            is_tracked: &is_tracked,
        };
        let limits = Limits { object_bytes, rows: 1000 };
        trim(&mut index, &mut Timeline::default(), &sizes, &needs, &limits, now);
        index.entries.iter().map(|entry| entry.id).collect()
    }

    #[test]
    fn the_oldest_goes_first_and_discarded_work_last() {
        let changes = [("old", 1, true, 15), ("a", 1, true, 3), ("b", 1, false, 2), ("c", 1, false, 1)];
        assert_eq!([3, 2, 1].map(|room| left_of(&changes, room)), [vec![2, 3, 4], vec![2, 4], vec![2]]);
    }

    #[test]
    fn a_turn_counts_the_changes_that_it_loses_and_goes_with_its_last() {
        let now = Timestamp::now();
        let long_ago = Timestamp(now.0 - HISTORY_LIFETIME);
        let mut index = Index::default();
        for (id, turn, at) in [(1, 1, long_ago), (2, 2, long_ago), (3, 2, now)] {
            let file = ChangedFile::new("a".into(), None, None);
            index.entries.push(Entry { turn: Some(turn), ..Entry::new(id, at, vec![file]) });
            let session = crate::news::authors::AgentId::main("claude", "s").session;
            let row = Turn {
                id: turn,
                session,
                at: long_ago,
                prompt: None,
                branch: None,
                moved_head: None,
                dropped: 0,
            };
            index.turns.insert(turn, row);
        }
        let needs = Needs {
            in_use: HashSet::new(),
            waiting: HashSet::new(),
            purged: &HashSet::new(),
            is_tracked: &|_| true,
        };
        let limits = Limits { object_bytes: 0, rows: 1000 };
        trim(&mut index, &mut Timeline::default(), &HashMap::new(), &needs, &limits, now);
        assert_eq!(Vec::from_iter(index.turns.values().map(|turn| (turn.id, turn.dropped))), [(2, 1)]);
    }

    #[test]
    fn churn_in_one_file_pushes_out_no_others() {
        for (size, is_discarded) in [(1, false), (1, true), (LARGE, false), (LARGE, true)] {
            let changes =
                [vec![("quiet", size, false, 2)], vec![("busy", size, is_discarded, 1); 500]].concat();
            let left = left_of(&changes, 20);
            assert_eq!((left.len(), left[0], left[19]), (20, 1, 501));
        }
    }

    #[test]
    fn large_untracked_files_go_before_older_edits_of_tracked_and_small_ones() {
        let changes = [("tracked", LARGE, false, 3), ("small", 1, false, 2), ("data", LARGE, true, 1)];
        assert_eq!(left_of(&changes, 2), [1, 2]);
    }
}
