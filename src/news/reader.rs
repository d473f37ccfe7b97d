//! What one reader knows.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::{
    authors::AgentId,
    content::{Content, Key, Observed},
    ledger::{Ledger, Sequence},
    pages::Pages,
    recent::RecentCalls,
    visibility::Visibility,
};
use crate::{
    access::Owner,
    common::limits::{GUARDED_FILES, SEEN_FILES},
};

pub type ReaderId = (Owner, Arc<str>);

/// How a reader came to know a file. The order of the variants is part of the stored format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Knowledge {
    /// It is followed from now on.
    Followed,
    /// The reader has read or written it whole, so it is also fresh for the guard.
    ReadWhole,
    /// The reader's own work too, but not followed: it deleted the file, or has seen nothing of its text.
    Written,
    /// It has been told that much, and the file is not followed.
    Told,
}

/// When a reader began and, for a coding agent that says so, ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lifetime {
    pub started: SystemTime,
    pub ended: Option<SystemTime>,
}

pub struct Reader {
    pub baseline: Sequence,
    /// What it knows differently from its baseline. A seen file that the ledger does not hold is
    /// always here, because nothing else would make anyone look at it.
    pub overrides: HashMap<Key, Content>,
    /// The one that was seen longest ago comes first.
    pub seen: IndexSet<Key>,
    pub last_call: SystemTime,
    /// When it became an agent's reader. A file that is not in `read` is stale if it differs from then.
    /// A run's baseline has it until the run ends.
    pub began: Option<Sequence>,
    /// What it last read or wrote whole, with its own edits since. Oldest first.
    pub read: IndexMap<Key, Content>,
    /// The content that has blocked a call, and so blocks no other.
    pub blocked: IndexMap<Key, Content>,
    /// Seen files that the ledger does not hold, as they last were, to spare hashing them again.
    pub ignored: HashMap<Key, Observed>,
    pub times: Lifetime,
    /// Known from a coding agent's first call to this server.
    pub agent: Option<AgentId>,
    pub pages: Pages,
    pub recent: RecentCalls,
    /// While much changes that its token may not show, its baseline has to stay. It then knows all that
    /// this token shows up to this sequence, or has an override for it, so older changes need no look.
    pub caught_up: Option<(Visibility, Sequence)>,
}

impl Reader {
    pub fn new(baseline: Sequence) -> Self {
        Self {
            baseline,
            overrides: HashMap::new(),
            seen: IndexSet::new(),
            last_call: SystemTime::now(),
            began: None,
            read: IndexMap::new(),
            blocked: IndexMap::new(),
            ignored: HashMap::new(),
            times: Lifetime { started: SystemTime::now(), ended: None },
            agent: None,
            pages: Pages::default(),
            recent: RecentCalls::default(),
            caught_up: None,
        }
    }

    /// The sequences whose versions the ledger has to keep for it.
    pub fn pins(&self) -> impl Iterator<Item = Sequence> + use<> {
        [self.baseline].into_iter().chain(self.began)
    }

    pub fn known(&self, ledger: &Ledger, key: &Key) -> Content {
        self.overrides.get(key).cloned().unwrap_or_else(|| ledger.at(key, self.baseline))
    }

    /// All that it may know differently from how it is.
    pub fn candidates<'a>(&'a self, ledger: &'a Ledger) -> impl Iterator<Item = &'a Key> {
        self.candidates_since(ledger, self.baseline)
    }

    pub fn candidates_since<'a>(
        &'a self,
        ledger: &'a Ledger,
        since: Sequence,
    ) -> impl Iterator<Item = &'a Key> {
        let changed = ledger.changed_since(since).filter(|key| !self.overrides.contains_key(key));
        self.overrides.keys().chain(changed)
    }

    pub fn last_read(&self, ledger: &Ledger, key: &Key) -> Content {
        self.read.get(key).cloned().unwrap_or_else(|| ledger.at(key, self.began.unwrap_or(self.baseline)))
    }

    pub fn learn(&mut self, ledger: &Ledger, key: &Key, how: Knowledge, content: Content) {
        if matches!(how, Knowledge::ReadWhole | Knowledge::Written) {
            self.note_read(key, content.clone());
        }
        if matches!(how, Knowledge::Followed | Knowledge::ReadWhole) {
            return self.follow(ledger, key, content);
        }
        if content.is_nothing() {
            self.seen.shift_remove(key);
            self.read.shift_remove(key);
        }
        self.overrides.insert(key.clone(), content);
    }

    pub fn note_read(&mut self, key: &Key, content: Content) {
        insert_within_limit(&mut self.read, key, content);
    }

    pub fn note_blocked(&mut self, key: &Key, content: Content) {
        insert_within_limit(&mut self.blocked, key, content);
    }

    /// From now on the file is reported whatever the rules say, starting from `known`.
    fn follow(&mut self, ledger: &Ledger, key: &Key, known: Content) {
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
        self.seen
            .iter()
            .flat_map(|key| [Some(self.known(ledger, key)), self.read.get(key).cloned()])
            .flatten()
    }

    /// How much it remembers, in the units of `KEPT_VERSIONS`.
    pub fn size(&self) -> usize {
        self.overrides.len()
            + self.seen.iter().map(size_of_seen).sum::<usize>()
            + self.read.len()
            + self.blocked.len()
    }
}

/// A caller chooses these paths, so a long one counts for more.
pub fn size_of_seen(key: &Key) -> usize {
    1 + key.path().map_or(0, |path| path.len() / 64)
}

fn insert_within_limit(files: &mut IndexMap<Key, Content>, key: &Key, content: Content) {
    files.insert(key.clone(), content);
    if files.len() > GUARDED_FILES {
        files.drain(..GUARDED_FILES / 10);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key::Resource(number.to_string().into())
    }

    #[test]
    fn beyond_10_000_seen_files_the_one_seen_longest_ago_is_dropped() {
        let ledger = Ledger::default();
        let mut reader = Reader::new(ledger.sequence());
        for number in (0..10_000).chain([0, 10_000]) {
            reader.follow(&ledger, &key(number), Content::Unknown);
        }
        assert_eq!([0, 1, 2].map(|number| reader.seen.contains(&key(number))), [true, false, true]);
    }

    #[test]
    fn beyond_100_000_read_files_the_oldest_are_forgotten() {
        let mut reader = Reader::new(Ledger::default().sequence());
        for number in 0..100_000 {
            reader.note_read(&key(number), Content::Unknown);
        }
        assert!(reader.read.contains_key(&key(0)));
        reader.note_read(&key(100_000), Content::Unknown);
        assert_eq!([0, 100_000].map(|number| reader.read.contains_key(&key(number))), [false, true]);
    }
}
