//! Watches whose path leads through links, which may come to lead elsewhere.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::roots::RelPath;

/// Many links are followed less often, to stay under a tenth of a core.
const REST_FACTOR: u32 = 10;
const FREE_TIME: Duration = Duration::from_millis(1);

/// Where in the tree's root a path leads now, if it does.
pub type Resolver = Box<dyn Fn() -> Option<RelPath> + Send>;

#[derive(Default)]
pub struct Links {
    by_watcher: HashMap<u64, (Resolver, RelPath)>,
    rested_at: Option<Instant>,
}

impl Links {
    pub fn insert(&mut self, watcher: u64, resolver: Resolver, base: RelPath) {
        self.by_watcher.insert(watcher, (resolver, base));
    }

    pub fn remove(&mut self, watcher: u64) {
        self.by_watcher.remove(&watcher);
    }

    /// The watchers whose path leads somewhere new, each with that place.
    pub fn moved(&mut self) -> Vec<(u64, RelPath)> {
        if self.by_watcher.is_empty() || self.rested_at > Some(Instant::now()) {
            return Vec::new();
        }
        let (started, mut moved) = (Instant::now(), Vec::new());
        for (watcher, (resolve, base)) in &mut self.by_watcher {
            // No name holds a NUL, so a watch there has nothing to report.
            let now = resolve().unwrap_or_else(|| "\0".into());
            moved.extend((std::mem::replace(base, now) != *base).then(|| (*watcher, base.clone())));
        }
        self.rested_at = Some(Instant::now() + started.elapsed().saturating_sub(FREE_TIME) * REST_FACTOR);
        moved
    }
}
