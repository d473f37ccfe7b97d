//! Which changes go when a history is too old or too large. It does no I/O.

use std::collections::{HashMap, HashSet};

use super::entry::{Entry, ObjectId};
use crate::{common::limits::HISTORY_LIFETIME, common::report::Timestamp};

/// A file's changes beyond its newest so many are churn.
const CHANGES_BEFORE_CHURN: usize = 16;

pub struct Limits {
    pub object_bytes: u64,
    pub changes: usize,
}

/// The first goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Churn,
    DiscardedChurn,
    Ordinary,
    Discarded,
}

/// `sizes` has what each object takes. Those `in_use` count towards the limit, and cannot be freed.
pub fn trim(
    entries: &mut Vec<Entry>,
    sizes: &HashMap<ObjectId, u64>,
    in_use: &HashSet<ObjectId>,
    limits: &Limits,
    now: Timestamp,
) {
    entries.retain(|entry| now.since(entry.at) < HISTORY_LIFETIME);
    let mut references: HashMap<ObjectId, usize> = in_use.iter().map(|id| (*id, 1)).collect();
    let mut newer_changes = HashMap::<_, usize>::new();
    let mut candidates = Vec::new();
    for (entry_index, entry) in entries.iter().enumerate().rev() {
        for (file_index, file) in entry.files.iter().enumerate() {
            for id in file.objects() {
                *references.entry(id).or_default() += 1;
            }
            let newer = newer_changes.entry((&file.path, file.discarded)).or_default();
            *newer += 1;
            let worth = match (*newer > CHANGES_BEFORE_CHURN, file.discarded) {
                (true, false) => Worth::Churn,
                (true, true) => Worth::DiscardedChurn,
                (false, false) => Worth::Ordinary,
                (false, true) => Worth::Discarded,
            };
            candidates.push((worth, entry_index, file_index));
        }
    }
    candidates.sort_unstable();
    let size_of = |id: &ObjectId| sizes.get(id).copied().unwrap_or(0);
    let mut bytes: u64 = references.keys().map(size_of).sum();
    let mut dropped = HashSet::new();
    for &(_, entry_index, file_index) in &candidates {
        if bytes <= limits.object_bytes && candidates.len() - dropped.len() <= limits.changes {
            break;
        }
        dropped.insert((entry_index, file_index));
        for id in entries[entry_index].files[file_index].objects() {
            let count = references.entry(id).or_insert(1);
            *count -= 1;
            if *count == 0 {
                bytes -= size_of(&id);
            }
        }
    }
    for (entry_index, entry) in entries.iter_mut().enumerate() {
        let files = std::mem::take(&mut entry.files).into_iter().enumerate();
        entry.files = files
            .filter(|(index, _)| !dropped.contains(&(entry_index, *index)))
            .map(|(_, file)| file)
            .collect();
    }
    entries.retain(|entry| !entry.files.is_empty());
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::project::history::{ChangedFile, Source, Version};

    /// Each change has a version of its own, of one byte. Returns the ids that are left.
    fn left_of(changes: &[(&str, bool, u64)], object_bytes: u64) -> Vec<u64> {
        let now = Timestamp::now();
        let mut sizes = HashMap::new();
        let mut entries = Vec::new();
        for (id, &(path, discarded, days_ago)) in (1u64..).zip(changes) {
            let hash = ObjectId::of(&id.to_le_bytes());
            sizes.insert(hash, 1);
            let before = Some(Version { mode: 0o100644, source: Source::History { hash, size: 1 } });
            let file = ChangedFile {
                path: path.into(),
                before,
                after: None,
                added: 0,
                removed: 1,
                discarded,
                private: false,
            };
            let at = Timestamp(now.0 - Duration::from_secs(days_ago * 24 * 3600));
            entries.push(Entry { id, at, by: None, call: None, files: vec![file] });
        }
        trim(&mut entries, &sizes, &HashSet::new(), &Limits { object_bytes, changes: 1000 }, now);
        entries.iter().map(|entry| entry.id).collect()
    }

    #[test]
    fn the_oldest_goes_first_and_discarded_work_last() {
        let changes = [("old", true, 15), ("a", true, 3), ("b", false, 2), ("c", false, 1)];
        assert_eq!([3, 2, 1].map(|room| left_of(&changes, room)), [vec![2, 3, 4], vec![2, 4], vec![2]]);
    }

    #[test]
    fn churn_in_one_file_pushes_out_no_others() {
        for is_discarded in [false, true] {
            let changes = [vec![("quiet", false, 2)], vec![("busy", is_discarded, 1); 500]].concat();
            let left = left_of(&changes, 20);
            assert_eq!((left.len(), left[0], left[19]), (20, 1, 501));
        }
    }
}
