//! Changes, and how a run of them folds into one entry a path.

use std::collections::{HashMap, hash_map::Entry};

use serde::{Deserialize, Serialize};

use crate::roots::RelPath;

/// What happened to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It did not exist before.
    Added,
    /// It was written to or replaced, or its permissions or times were set.
    Updated,
    /// It no longer exists.
    Deleted,
}

impl ChangeKind {
    /// The net effect of this change and a later one to the same path.
    pub(crate) fn then(self, later: Self) -> Option<Self> {
        match (self, later) {
            (Self::Added, Self::Deleted) => None,
            (Self::Added, _) => Some(Self::Added),
            (_, Self::Deleted) => Some(Self::Deleted),
            _ => Some(Self::Updated),
        }
    }
}

impl std::fmt::Display for ChangeKind {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(match self {
            Self::Added => "added",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
        })
    }
}

/// A change as agents see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct FileChange {
    /// The file or folder that changed.
    pub uri: String,
    /// What happened to it.
    #[serde(rename = "type")]
    pub kind: ChangeKind,
    #[serde(skip)]
    is_folder: Option<bool>,
}

impl FileChange {
    pub(crate) fn new<P>(uri: String, change: &Change<P>) -> Self {
        Self { uri, kind: change.kind, is_folder: Some(change.is_folder) }
    }

    /// Whether the path is a folder now or, if it was deleted, was one last. `None` for a change
    /// that came over the wire, which does not say.
    pub fn is_folder(&self) -> Option<bool> {
        self.is_folder
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change<P = RelPath> {
    pub path: P,
    pub kind: ChangeKind,
    pub is_folder: bool,
}

impl<P> Change<P> {
    #[cfg(test)]
    pub fn file(path: P, kind: ChangeKind) -> Self {
        Self { path, kind, is_folder: false }
    }

    pub fn at<Q>(&self, path: Q) -> Change<Q> {
        Change { path, kind: self.kind, is_folder: self.is_folder }
    }
}

/// The net effect of a run of changes. It grows with the paths, not with the changes.
pub struct Fold<P = RelPath>(HashMap<P, (ChangeKind, bool)>);

impl<P> Default for Fold<P> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<P: Ord + std::hash::Hash> Fold<P> {
    pub fn push(&mut self, Change { path, kind, is_folder }: Change<P>) {
        match self.0.entry(path) {
            Entry::Vacant(first) => {
                first.insert((kind, is_folder));
            }
            Entry::Occupied(mut earlier) => match earlier.get().0.then(kind) {
                Some(net) => *earlier.get_mut() = (net, is_folder),
                None => {
                    earlier.remove();
                }
            },
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Deletes first, children before parents; then the rest, parents before children.
    pub fn into_ordered(self) -> Vec<Change<P>> {
        let mut changes: Vec<_> =
            self.0.into_iter().map(|(path, (kind, is_folder))| Change { path, kind, is_folder }).collect();
        changes.sort_unstable_by(|a, b| {
            match (a.kind == ChangeKind::Deleted, b.kind == ChangeKind::Deleted) {
                (true, true) => b.path.cmp(&a.path),
                (false, false) => a.path.cmp(&b.path),
                (a_is_delete, b_is_delete) => b_is_delete.cmp(&a_is_delete),
            }
        });
        changes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{ChangeKind::*, *};

    fn fold<'a>(changes: &[(ChangeKind, &'a str)]) -> Vec<(ChangeKind, &'a str)> {
        let mut fold = Fold::default();
        for &(kind, path) in changes {
            fold.push(Change::file(path, kind));
        }
        fold.into_ordered().into_iter().map(|change| (change.kind, change.path)).collect()
    }

    #[test]
    fn one_entry_a_path() {
        assert_eq!(fold(&[(Added, "f"), (Deleted, "f")]), []);
        assert_eq!(fold(&[(Deleted, "f"), (Added, "f")]), [(Updated, "f")]);
        assert_eq!(fold(&[(Added, "f"), (Updated, "f")]), [(Added, "f")]);
        assert_eq!(fold(&[(Updated, "f"), (Deleted, "f")]), [(Deleted, "f")]);
    }

    #[test]
    fn deletes_come_first_and_parents_enclose_their_children() {
        assert_eq!(
            fold(&[(Added, "b/f"), (Deleted, "z"), (Added, "b"), (Deleted, "z/f")]),
            [(Deleted, "z/f"), (Deleted, "z"), (Added, "b"), (Added, "b/f")]
        );
    }

    /// The paths that exist, and those of them that a client knows it must read again.
    #[derive(Clone, Debug, PartialEq)]
    struct Mirror {
        present: BTreeSet<&'static str>,
        stale: BTreeSet<&'static str>,
    }

    impl Mirror {
        fn apply(&mut self, kind: ChangeKind, path: &'static str) {
            assert_eq!(self.present.contains(path), kind != Added, "{kind} {path}");
            for set in [&mut self.present, &mut self.stale] {
                let _ = if kind == Deleted { set.remove(path) } else { set.insert(path) };
            }
        }
    }

    #[test]
    fn applying_the_fold_equals_applying_the_changes_one_by_one() {
        const PATHS: [&str; 6] = ["a", "a/b", "a/b/c", "a.b", "d", "d/e"];
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let present = PATHS.into_iter().filter(|_| random.bool()).collect();
            let mut one_by_one = Mirror { present, stale: BTreeSet::new() };
            let mut at_once = one_by_one.clone();
            let mut changes = Vec::new();
            for _ in 0..random.usize(..40) {
                let path = PATHS[random.usize(..PATHS.len())];
                let kind = match (one_by_one.present.contains(path), random.bool()) {
                    (false, _) => Added,
                    (true, true) => Updated,
                    (true, false) => Deleted,
                };
                one_by_one.apply(kind, path);
                changes.push((kind, path));
            }
            for (kind, path) in fold(&changes) {
                at_once.apply(kind, path);
            }
            assert_eq!(at_once, one_by_one, "seed {seed}");
        }
    }
}
