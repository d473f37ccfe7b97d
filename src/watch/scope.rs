//! What each watch covers, and so what a tree has to index.

use std::{collections::BTreeMap, sync::Arc};

use super::{Change, Filter};
use crate::roots::{
    RelPath,
    path::{ancestors, below},
};

#[derive(PartialEq)]
pub struct Scope {
    pub base: RelPath,
    pub recursive: bool,
    pub filter: Filter,
}

impl Scope {
    /// Whether this watch needs the entries of a folder. The folders above its base count: they
    /// are where the base is seen to come and go.
    pub fn enters(&self, folder: &[u8]) -> bool {
        match below(folder, &self.base) {
            Some(inside) => inside.is_empty() || (self.recursive && self.filter.enters(inside)),
            None => below(&self.base, folder).is_some(),
        }
    }

    /// The change as this watch reports it, if it does. No filter hides the base itself.
    fn view(&self, change: &Change) -> Option<Change> {
        let inside = below(&change.path, &self.base)?;
        let in_reach = self.recursive || !inside.contains(&b'/');
        (inside.is_empty() || (in_reach && self.filter.passes(inside))).then(|| Change {
            path: if self.base.is_empty() { change.path.clone() } else { inside.into() },
            kind: change.kind,
        })
    }
}

/// A tree's watches, with those of equal scope grouped so that they are filtered for once.
pub struct Scopes<W> {
    by_base: BTreeMap<RelPath, Vec<Group<W>>>,
}

struct Group<W> {
    scope: Arc<Scope>,
    watchers: BTreeMap<u64, W>,
}

impl<W> Default for Scopes<W> {
    fn default() -> Self {
        Self { by_base: BTreeMap::new() }
    }
}

impl<W> Scopes<W> {
    pub fn is_empty(&self) -> bool {
        self.by_base.is_empty()
    }

    pub fn contains(&self, scope: &Scope) -> bool {
        self.by_base.get(&scope.base).is_some_and(|groups| groups.iter().any(|group| *group.scope == *scope))
    }

    pub fn insert(&mut self, scope: &Arc<Scope>, id: u64, watcher: W) {
        let groups = self.by_base.entry(scope.base.clone()).or_default();
        match groups.iter_mut().find(|group| group.scope == *scope) {
            Some(group) => drop(group.watchers.insert(id, watcher)),
            None => groups.push(Group { scope: scope.clone(), watchers: [(id, watcher)].into() }),
        }
    }

    /// True if this was the last watcher with its scope.
    pub fn remove(&mut self, base: &RelPath, id: u64) -> bool {
        let Some(groups) = self.by_base.get_mut(base) else { return false };
        let before = groups.len();
        groups.retain_mut(|group| group.watchers.remove(&id).is_none() || !group.watchers.is_empty());
        let was_last = groups.len() < before;
        if groups.is_empty() {
            self.by_base.remove(base);
        }
        was_last
    }

    fn covering<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a Group<W>> {
        ancestors(path).filter_map(|base| self.by_base.get(base)).flatten()
    }

    pub fn any_enters(&self, folder: &RelPath) -> bool {
        self.covering(folder).any(|group| group.scope.enters(folder))
            || self.by_base.range(folder.descendants()).next().is_some()
    }

    /// Hands each watcher its view of the changes, if there is anything in it.
    pub fn distribute(&self, changes: &[Change], mut send: impl FnMut(&W, &Arc<[Change]>)) {
        let mut views = BTreeMap::new();
        for change in changes {
            for group in self.covering(&change.path) {
                if let Some(seen) = group.scope.view(change) {
                    let (_, view) = views.entry(Arc::as_ptr(&group.scope)).or_insert((group, Vec::new()));
                    view.push(seen);
                }
            }
        }
        for (group, view) in views.into_values() {
            let view = view.into();
            group.watchers.values().for_each(|watcher| send(watcher, &view));
        }
    }
}
