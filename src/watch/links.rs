//! Watches whose path leads through links, which may come to lead elsewhere.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    access::Principal,
    common::ids::WatcherId,
    roots::{Follow, RelPath, Roots, spelling::Speller},
};

/// Many links are followed less often, to stay under a tenth of a core.
const REST_FACTOR: u32 = 10;
const FREE_TIME: Duration = Duration::from_millis(1);
/// So few never cause a rest. On a busy machine even one can seem slow, and a link that is swapped
/// during a rest is reported as deleted first.
const FEW_LINKS: usize = 32;

/// A watched path as its creator gave it.
pub struct LinkedPath {
    pub roots: Arc<Roots>,
    pub root_index: usize,
    pub principal: Principal,
    pub uri: String,
}

impl LinkedPath {
    /// Where it leads now, if that is in its root.
    fn resolve(&self) -> Option<RelPath> {
        let found = self
            .roots
            .locate(&self.principal, &self.uri, Follow::Link)
            .ok()?
            .into_listed(&mut Speller::default());
        (found.root_index == self.root_index).then_some(found.path)
    }
}

#[derive(Default)]
pub struct Links {
    /// Each path with where it last led.
    by_watcher: HashMap<WatcherId, (LinkedPath, Option<RelPath>)>,
    rested_at: Option<Instant>,
}

impl Links {
    pub fn insert(&mut self, watcher: WatcherId, path: LinkedPath, base: Option<RelPath>) {
        self.by_watcher.insert(watcher, (path, base));
    }

    pub fn is_empty(&self) -> bool {
        self.by_watcher.is_empty()
    }

    pub fn remove(&mut self, watcher: WatcherId) {
        self.by_watcher.remove(&watcher);
    }

    /// The watchers whose path leads somewhere new, each with that place.
    pub fn moved(&mut self) -> Vec<(WatcherId, Option<RelPath>)> {
        let started = Instant::now();
        if self.by_watcher.len() > FEW_LINKS && self.rested_at > Some(started) {
            return Vec::new();
        }
        let mut moved = Vec::new();
        for (watcher, (path, base)) in &mut self.by_watcher {
            let now = path.resolve();
            if now != *base {
                moved.push((*watcher, now.clone()));
                *base = now;
            }
        }
        self.rested_at = Some(Instant::now() + started.elapsed().saturating_sub(FREE_TIME) * REST_FACTOR);
        moved
    }
}
