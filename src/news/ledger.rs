//! The versions of everything, as far as some reader still needs them. It does no I/O.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    authors::{AgentChange, Authorship},
    content::{Content, Key, Mode, Observed},
};
use crate::roots::RelPath;

/// Counts the changes. What was there at the start has the number 0.
pub type Sequence = u64;

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    pub sequence: Sequence,
    pub content: Content,
    /// It is stored at the end of the row, so that the rows of older formats begin alike.
    #[serde(skip)]
    mode: Mode,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerEntry {
    newest: Version,
    /// Oldest first. Each is kept only while some baseline falls within it.
    older: Vec<Version>,
    /// Format 1 named an agent here, on weaker evidence. It is only there to keep the row's layout.
    _by: Option<Arc<str>>,
    digest: u64,
    size: u64,
    /// The file was hashed long enough after its last change that an equal stamp means equal content.
    is_trusted: bool,
}

impl LedgerEntry {
    pub fn observed(&self) -> Observed {
        let Version { content, mode, .. } = self.newest.clone();
        Observed { content, digest: self.digest, size: self.size, mode }
    }

    pub fn content(&self) -> &Content {
        &self.newest.content
    }

    pub fn needs_no_look(&self, digest: u64) -> bool {
        self.is_trusted && self.digest == digest && !self.content().is_nothing()
    }

    pub fn lacks_mode(&self) -> bool {
        self.newest.mode == Mode::Unknown
    }

    /// One for each version, the oldest first.
    pub fn modes(&self) -> Vec<Mode> {
        self.older.iter().chain([&self.newest]).map(|version| version.mode).collect()
    }

    pub fn set_modes(&mut self, modes: Vec<Mode>) {
        for (version, mode) in self.older.iter_mut().chain([&mut self.newest]).zip(modes) {
            version.mode = mode;
        }
    }

    fn version_at(&self, baseline: Sequence) -> Option<&Version> {
        self.older.iter().chain([&self.newest]).rfind(|version| version.sequence <= baseline)
    }

    /// Whether `now` is still the newest version. An equal stamp says so of a mode that is not known.
    fn is_still(&self, now: &Observed) -> bool {
        self.content().is_same_as(now) && (self.newest.mode == now.mode || self.digest == now.digest)
    }
}

/// What is known of a file beside its versions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileNotes {
    authorship: Option<Authorship>,
    was_ignored: bool,
}

impl FileNotes {
    pub fn is_blank(&self) -> bool {
        self.authorship.is_none() && !self.was_ignored
    }
}

#[derive(Default)]
pub struct Ledger {
    sequence: Sequence,
    entries: BTreeMap<Key, LedgerEntry>,
    pub notes: HashMap<Key, FileNotes>,
    /// Each key once, under its newest sequence, unless that is 0.
    by_sequence: BTreeMap<Sequence, Key>,
    /// How many readers and calls stand at each.
    baselines: BTreeMap<Sequence, usize>,
    /// The entries that have older versions, or are gone, and may get smaller.
    shrinkable: HashSet<Key>,
    older_versions: usize,
    /// Changed since they were last stored. `None` if nothing is stored.
    pub unsaved: Option<HashSet<Key>>,
}

impl Ledger {
    pub fn restore(sequence: Sequence, entries: BTreeMap<Key, LedgerEntry>) -> Self {
        let changed = entries.iter().filter(|(_, entry)| entry.newest.sequence > 0);
        let by_sequence: BTreeMap<_, _> =
            changed.map(|(key, entry)| (entry.newest.sequence, key.clone())).collect();
        let older_versions = entries.values().map(|entry| entry.older.len()).sum();
        Self {
            sequence,
            shrinkable: by_sequence.values().cloned().collect(),
            by_sequence,
            entries,
            older_versions,
            ..Self::default()
        }
    }

    pub fn sequence(&self) -> Sequence {
        self.sequence
    }

    pub fn older_versions(&self) -> usize {
        self.older_versions
    }

    pub fn get(&self, key: &Key) -> Option<&LedgerEntry> {
        self.entries.get(key)
    }

    pub fn observed(&self, key: &Key) -> Observed {
        self.get(key).map_or(Content::Absent.into(), LedgerEntry::observed)
    }

    pub fn at(&self, key: &Key, baseline: Sequence) -> Content {
        let version = self.get(key).and_then(|entry| entry.version_at(baseline));
        version.map_or(Content::Absent, |version| version.content.clone())
    }

    /// Whether a file has the content and the mode that it had at a baseline.
    pub fn is_as_at(&self, key: &Key, baseline: Sequence) -> bool {
        let now = self.observed(key);
        match self.get(key).and_then(|entry| entry.version_at(baseline)) {
            Some(then) => then.content.is_same_as(&now) && then.mode == now.mode,
            None => now.content.is_nothing(),
        }
    }

    pub fn changed_since(&self, baseline: Sequence) -> impl Iterator<Item = &Key> {
        self.changes_since(baseline).map(|(_, key)| key)
    }

    /// Each key once, with its newest sequence, the oldest first.
    pub fn changes_since(&self, baseline: Sequence) -> impl DoubleEndedIterator<Item = (Sequence, &Key)> {
        self.by_sequence.range(baseline + 1..).map(|(sequence, key)| (*sequence, key))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.entries.keys()
    }

    /// The files that exist at and below a path.
    pub fn files_within<'a>(&'a self, root: usize, base: &'a RelPath) -> impl Iterator<Item = &'a Key> {
        let (start, end) = base.descendants();
        let end = match end {
            Bound::Unbounded => Bound::Excluded(Key::File(root + 1, RelPath::default())),
            end => end.map(|path| Key::File(root, path)),
        };
        let own = self.entries.get_key_value(&Key::File(root, base.clone()));
        let within =
            own.into_iter().chain(self.entries.range((start.map(|path| Key::File(root, path)), end)));
        within.filter(|(_, entry)| !entry.content().is_nothing()).map(|(key, _)| key)
    }

    pub fn pin(&mut self, baseline: Sequence) {
        *self.baselines.entry(baseline).or_default() += 1;
    }

    pub fn unpin(&mut self, baseline: Sequence) {
        if let std::collections::btree_map::Entry::Occupied(mut pins) = self.baselines.entry(baseline) {
            *pins.get_mut() -= 1;
            if *pins.get() == 0 {
                pins.remove();
            }
        }
    }

    /// Says what was there from the start, in place of whatever was assumed.
    pub fn assume(&mut self, key: Key, Observed { content, digest, size, mode }: Observed) {
        if self.get(&key).is_none_or(|entry| entry.newest.sequence == 0) {
            let newest = Version { sequence: 0, content, mode };
            self.note_unsaved(&key);
            self.entries.insert(
                key,
                LedgerEntry { newest, older: Vec::new(), _by: None, digest, size, is_trusted: false },
            );
        }
    }

    /// Says what is there now. True if that is a new version.
    pub fn record(&mut self, key: &Key, now: Observed, is_trusted: bool) -> bool {
        let before = self.entries.get_mut(key);
        let next = self.sequence + 1;
        if before.is_none() && now.content.is_nothing() {
            return false;
        }
        if let Some(entry) = before.filter(|entry| entry.is_still(&now)) {
            let was = (entry.observed(), entry.is_trusted);
            // A stamp becomes a hash where it stands, and a file that was ignored stays out of sight.
            if !now.content.is_nothing() {
                entry.newest.content = now.content;
                entry.newest.mode = now.mode;
                entry.digest = now.digest;
                entry.size = now.size;
                entry.is_trusted = is_trusted;
            }
            if was != (entry.observed(), entry.is_trusted) {
                self.note_unsaved(key);
            }
            return false;
        }
        let Observed { content, digest, size, mode } = now;
        let mut entry = LedgerEntry {
            newest: Version { sequence: next, content, mode },
            older: Vec::new(),
            _by: None,
            digest,
            size,
            is_trusted,
        };
        if let Some(LedgerEntry { newest, older, .. }) = self.entries.remove(key) {
            self.by_sequence.remove(&newest.sequence);
            entry.older = older;
            entry.older.push(newest);
            self.older_versions += 1;
        }
        self.sequence = next;
        self.by_sequence.insert(next, key.clone());
        self.entries.insert(key.clone(), entry);
        self.note_unsaved(key);
        self.shrink(key);
        true
    }

    pub fn attribute(&mut self, key: &Key, change: AgentChange, result: Content) {
        let notes = self.notes.entry(key.clone()).or_default();
        notes.authorship = Some(Authorship::extended(notes.authorship.take(), change, result));
        self.note_unsaved(key);
    }

    pub fn authorship(&self, key: &Key) -> Option<&Authorship> {
        self.notes.get(key)?.authorship.as_ref()
    }

    pub fn note_was_ignored(&mut self, key: Key) {
        self.notes.entry(key).or_default().was_ignored = true;
    }

    pub fn was_ignored(&self, key: &Key) -> bool {
        self.notes.get(key).is_some_and(|notes| notes.was_ignored)
    }

    /// Drops the versions that no baseline needs any more.
    pub fn sweep(&mut self) {
        for key in &std::mem::take(&mut self.shrinkable) {
            self.shrink(key);
        }
    }

    pub fn shrinkable(&self) -> usize {
        self.shrinkable.len()
    }

    fn shrink(&mut self, key: &Key) {
        let Some(LedgerEntry { newest, older, .. }) = self.entries.get_mut(key) else { return };
        let count = older.len();
        let mut ends =
            Vec::from_iter(older.iter().skip(1).chain([&*newest]).map(|next| next.sequence)).into_iter();
        older.retain(|version| {
            ends.next().is_some_and(|end| self.baselines.range(version.sequence..end).next().is_some())
        });
        // Before its first version a key counts as absent anyway.
        older.drain(..older.iter().take_while(|version| version.content.is_nothing()).count());
        older.shrink_to_fit();
        let dropped = count - older.len();
        let is_gone = older.is_empty() && newest.content.is_nothing();
        self.older_versions -= dropped;
        if !older.is_empty() {
            self.shrinkable.insert(key.clone());
        } else if is_gone {
            self.by_sequence.remove(&newest.sequence);
            self.shrinkable.remove(key);
            self.entries.remove(key);
            self.notes.remove(key);
        }
        if dropped > 0 || is_gone {
            self.note_unsaved(key);
        }
    }

    fn note_unsaved(&mut self, key: &Key) {
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.insert(key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_baseline_keeps_its_view_and_nothing_else_is_kept() {
        let keys = ["a", "b", "c"].map(|name| Key::Resource(name.into()));
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ledger = Ledger::default();
            let mut now = vec![Content::Absent; 3];
            let mut views = Vec::new();
            for _ in 0..200 {
                let index = random.usize(..3);
                match random.u8(..10) {
                    0 => {
                        ledger.pin(ledger.sequence());
                        views.push((ledger.sequence(), now.clone()));
                    }
                    1 if !views.is_empty() => ledger.unpin(views.swap_remove(random.usize(..views.len())).0),
                    2 => ledger.sweep(),
                    choice => {
                        now[index] =
                            if choice < 5 { Content::Absent } else { Content::of_bytes(&[random.u8(..3)]) };
                        ledger.record(&keys[index], now[index].clone().into(), true);
                    }
                }
                for ((baseline, view), index) in
                    views.iter().flat_map(|view| (0..3).map(move |index| (view, index)))
                {
                    assert_eq!(ledger.at(&keys[index], *baseline), view[index], "seed {seed}");
                    assert!(
                        view[index] == now[index]
                            || ledger.changed_since(*baseline).any(|key| *key == keys[index])
                    );
                }
            }
            for (baseline, _) in views {
                ledger.unpin(baseline);
            }
            ledger.sweep();
            let present = now.iter().filter(|content| !content.is_nothing()).count();
            assert_eq!((ledger.older_versions(), ledger.keys().count()), (0, present), "seed {seed}");
        }
    }
}
