//! What one reader knows.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use indexmap::IndexSet;

use super::{
    content::{Content, Key, Observed},
    ledger::{Ledger, Sequence},
};
use crate::{access::Owner, limits::SEEN_FILES};

pub type ReaderId = (Owner, Arc<str>);

pub struct Reader {
    pub baseline: Sequence,
    /// What it knows differently from its baseline. A seen file that the ledger does not hold is
    /// always here, because nothing else would make anyone look at it.
    pub overrides: HashMap<Key, Content>,
    /// The one that was seen longest ago comes first.
    pub seen: IndexSet<Key>,
    pub last_call: SystemTime,
    /// Seen files that the ledger does not hold, as they last were, to spare hashing them again.
    pub ignored: HashMap<Key, Observed>,
}

impl Reader {
    pub fn new(baseline: Sequence) -> Self {
        Self {
            baseline,
            overrides: HashMap::new(),
            seen: IndexSet::new(),
            last_call: SystemTime::now(),
            ignored: HashMap::new(),
        }
    }

    /// The sequences whose versions the ledger has to keep for it.
    pub fn pins(&self) -> impl Iterator<Item = Sequence> + use<> {
        [self.baseline].into_iter()
    }

    pub fn known(&self, ledger: &Ledger, key: &Key) -> Content {
        self.overrides.get(key).cloned().unwrap_or_else(|| ledger.at(key, self.baseline))
    }

    /// All that it may know differently from how it is.
    pub fn candidates(&self, ledger: &Ledger) -> Vec<Key> {
        let changed = ledger.changed_since(self.baseline).filter(|key| !self.overrides.contains_key(key));
        self.overrides.keys().chain(changed).cloned().collect()
    }

    /// From now on the file is reported whatever the rules say, starting from `known`.
    pub fn follow(&mut self, ledger: &Ledger, key: &Key, known: Content) {
        self.seen.shift_remove(key);
        self.seen.insert(key.clone());
        self.overrides.insert(key.clone(), known);
        if self.seen.len() > SEEN_FILES
            && let Some(oldest) = self.seen.shift_remove_index(0)
            && ledger.get(&oldest).is_none()
        {
            self.overrides.remove(&oldest);
        }
    }

    /// What `known` takes beside a baseline.
    pub fn overrides_at(
        &self,
        ledger: &Ledger,
        baseline: Sequence,
        known: &[(Key, Content)],
    ) -> HashMap<Key, Content> {
        let is_needed = |(key, known): &&(Key, Content)| match ledger.at(key, baseline) {
            there if there.is_nothing() => !known.is_nothing() || self.seen.contains(key),
            there => there != *known,
        };
        known.iter().filter(is_needed).cloned().collect()
    }

    pub fn texts(&self, ledger: &Ledger) -> impl Iterator<Item = Content> {
        self.seen.iter().map(|key| self.known(ledger, key))
    }

    pub fn size(&self) -> usize {
        self.overrides.len() + self.seen.len()
    }
}
