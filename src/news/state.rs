//! All that news knows: the ledger, the readers, and the texts that they have seen. It does no I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    authors::AgentId,
    content::{Content, Key},
    ledger::{Ledger, Sequence},
    reader::{Knowledge, Reader, ReaderId, size_of_seen},
    texts::Texts,
};
use crate::{
    access::{OverShare, Owner, Share},
    common::limits::{KEPT_VERSIONS, READER_LIFETIME, READERS, READERS_PER_SUBJECT},
};

/// A call with no news is not worth a write to the disk more often than this.
const LAST_CALL_PRECISION: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct NewsState {
    pub ledger: Ledger,
    pub readers: HashMap<ReaderId, Reader>,
    pub texts: Texts,
    /// Changed or forgotten since they were last stored. `None` if nothing is stored.
    pub unsaved_readers: Option<HashSet<ReaderId>>,
    /// What readers have learnt, and the delivery log has yet to hear of.
    pub unlogged: Vec<Lesson>,
    pub limits: ReaderLimits,
    shrinkable_after_sweep: usize,
}

/// What one subject may have.
pub struct ReaderLimits {
    readers: Share,
    remembered: Share,
}

impl ReaderLimits {
    pub fn with_share(percent: u8) -> Self {
        Self {
            readers: Share::new("readers", READERS, percent),
            remembered: Share::new("remembered paths", KEPT_VERSIONS, percent),
        }
    }
}

impl Default for ReaderLimits {
    fn default() -> Self {
        Self::with_share(100)
    }
}

/// Something that a reader has come to know.
pub struct Lesson {
    pub reader: ReaderId,
    /// `None` if it is about to be told, which may fail.
    pub how: Option<Knowledge>,
    pub known: Vec<(Key, Content)>,
    /// Of the only file, if no reader had it yet.
    pub text: Option<Arc<str>>,
}

impl NewsState {
    pub fn insert(&mut self, id: ReaderId, reader: Reader) {
        self.forget(&id);
        for pin in reader.pins() {
            self.ledger.pin(pin);
        }
        self.readers.insert(id, reader);
    }

    /// The reader knows this to be the file's content.
    pub fn learn(
        &mut self,
        id: &ReaderId,
        key: &Key,
        how: Knowledge,
        content: &Content,
        text: Option<&Arc<str>>,
    ) {
        let new_text = text.filter(|_| self.texts.of(content).is_none()).cloned();
        self.edit(id, |reader, ledger, texts| {
            reader.learn(ledger, key, how, content.clone());
            texts.keep(content, text);
        });
        let known = vec![(key.clone(), content.clone())];
        self.unlogged.push(Lesson { reader: id.clone(), how: Some(how), known, text: new_text });
    }

    /// Keeps a reader from expiring. `None` if there is no such reader.
    pub fn note_call(&mut self, id: &ReaderId) -> Option<()> {
        let reader = self.readers.get_mut(id).filter(|reader| !has_expired(reader))?;
        let before = std::mem::replace(&mut reader.last_call, SystemTime::now());
        if period_of(before) != period_of(reader.last_call) {
            self.note_unsaved(id);
        }
        Some(())
    }

    /// Notes a call. True if the reader had to be made, with now as its baseline.
    pub fn greet(&mut self, id: &ReaderId) -> bool {
        if self.note_call(id).is_some() {
            return false;
        }
        let (owner, _) = id;
        let own = || self.readers.keys().filter(|(other, _)| other == owner).count();
        let is_at_limit =
            |own: usize| own >= READERS_PER_SUBJECT || self.limits.readers.check(own + 1).is_err();
        if *owner != Owner::Shared && is_at_limit(own()) {
            self.forget_idlest(owner);
        } else if self.readers.len() >= READERS {
            self.forget_idlest(&self.heaviest_owner(|_| 1));
        }
        self.insert(id.clone(), Reader::new(self.ledger.sequence()));
        true
    }

    /// As `greet`, for a reader that has a guard.
    pub fn greet_agent(&mut self, id: &ReaderId, agent: AgentId) -> bool {
        let is_fresh = self.greet(id);
        let Some(reader) = self.readers.get_mut(id) else { return is_fresh };
        reader.agent = Some(agent);
        if reader.began.is_none() || reader.times.ended.is_some() {
            self.edit(id, |reader, _, _| {
                reader.began.get_or_insert(reader.baseline);
                reader.times.ended = None;
            });
        }
        is_fresh
    }

    pub fn forget(&mut self, id: &ReaderId) -> bool {
        self.note_unsaved(id);
        let Some(reader) = self.readers.remove(id) else { return false };
        for pin in reader.pins() {
            self.ledger.unpin(pin);
        }
        true
    }

    /// Whether a reader may follow these files too.
    pub fn check_room_to_follow<'a>(
        &self,
        id: &ReaderId,
        keys: impl Iterator<Item = &'a Key>,
    ) -> Result<(), OverShare> {
        let (owner, _) = id;
        let new = keys.filter(|key| !self.readers.get(id).is_some_and(|reader| reader.seen.contains(*key)));
        let more: usize = new.map(|key| 1 + size_of_seen(key)).sum();
        if more == 0 || *owner == Owner::Shared {
            return Ok(());
        }
        let own = self.readers.iter().filter(|((other, _), _)| other == owner);
        self.limits.remembered.check(more + own.map(|(_, reader)| reader.size()).sum::<usize>())
    }

    /// When all together are over a limit, it is this one's readers that expire.
    fn heaviest_owner(&self, weight: impl Fn(&Reader) -> usize) -> Owner {
        let mut weights = HashMap::<&Owner, usize>::new();
        for ((owner, _), reader) in &self.readers {
            *weights.entry(owner).or_default() += weight(reader);
        }
        weights
            .into_iter()
            .max_by_key(|(_, weight)| *weight)
            .map_or(Owner::Shared, |(owner, _)| owner.clone())
    }

    /// Forgets the owner's reader that has not called for longest.
    fn forget_idlest(&mut self, owner: &Owner) {
        let eligible = self.readers.iter().filter(|((other, _), _)| other == owner);
        if let Some((id, _)) = eligible.min_by_key(|(_, reader)| reader.last_call) {
            self.forget(&id.clone());
        }
    }

    /// Changes a reader, unless it has been forgotten meanwhile.
    pub fn edit<T>(
        &mut self,
        id: &ReaderId,
        edit: impl FnOnce(&mut Reader, &mut Ledger, &mut Texts) -> T,
    ) -> Option<T> {
        let reader = self.readers.get_mut(id)?;
        let before = reader.pins();
        let outcome = edit(reader, &mut self.ledger, &mut self.texts);
        for pin in reader.pins() {
            self.ledger.pin(pin);
        }
        for pin in before {
            self.ledger.unpin(pin);
        }
        self.note_unsaved(id);
        Some(outcome)
    }

    /// `known` is what the reader now knows of all that changed up to `sequence`. It keeps whichever
    /// baseline takes the fewer overrides, so a narrow filter costs what it told, and a wide one what
    /// it withheld.
    pub fn advance(&mut self, id: &ReaderId, sequence: Sequence, known: &[(Key, Content)]) {
        let Some(reader) = self.readers.get(id) else { return };
        let if_moved = reader.overrides_at(&self.ledger, sequence, known);
        let if_kept = reader.overrides_at(&self.ledger, reader.baseline, known);
        let (baseline, overrides) =
            if if_moved.len() <= if_kept.len() { (sequence, if_moved) } else { (reader.baseline, if_kept) };
        if baseline != reader.baseline || overrides != reader.overrides {
            self.edit(id, |reader, _, _| {
                reader.baseline = baseline;
                reader.overrides = overrides;
            });
        }
    }

    /// As `advance`, where `known` has only what the reader's token shows. The baseline then has to stay.
    pub fn note_known(&mut self, id: &ReaderId, known: &[(Key, Content)]) {
        let Some(reader) = self.readers.get(id) else { return };
        let needed = reader.overrides_at(&self.ledger, reader.baseline, known);
        if known.iter().any(|(key, _)| reader.overrides.get(key) != needed.get(key)) {
            self.edit(id, |reader, _, _| {
                for (key, _) in known {
                    reader.overrides.remove(key);
                }
                reader.overrides.extend(needed);
            });
        }
    }

    /// Frees what nobody needs, once there is enough of it.
    pub fn tidy(&mut self) {
        let has_grown = self.ledger.shrinkable() > 2 * self.shrinkable_after_sweep + 1024;
        if has_grown || self.ledger.older_versions() > KEPT_VERSIONS {
            self.sweep_ledger();
        }
        if self.texts.has_grown() {
            self.sweep_texts();
        }
    }

    /// Forgets the readers that have expired, and frees all that nobody needs.
    pub fn tidy_fully(&mut self) {
        let expired = self.readers.iter().filter(|(_, reader)| has_expired(reader));
        for id in Vec::from_iter(expired.map(|(id, _)| id.clone())) {
            self.forget(&id);
        }
        self.sweep_ledger();
        self.sweep_texts();
    }

    fn sweep_ledger(&mut self) {
        self.ledger.sweep();
        // The last reader stays: what one reader needs is bounded by the tree.
        while self.readers.len() > 1 && self.kept_versions() > KEPT_VERSIONS {
            tracing::warn!(
                "the idlest readers expire, because all together need over {KEPT_VERSIONS} old versions"
            );
            // A reader needs at most one old version for each change since its baseline.
            let changes_since =
                |reader: &Reader| self.ledger.sequence().saturating_sub(reader.baseline) as usize;
            let owner = self
                .heaviest_owner(|reader| reader.size() + changes_since(reader).min(self.ledger.shrinkable()));
            for _ in 0..self.readers.keys().filter(|(other, _)| *other == owner).count().div_ceil(20) {
                self.forget_idlest(&owner);
            }
            self.ledger.sweep();
        }
        self.shrinkable_after_sweep = self.ledger.shrinkable();
    }

    fn kept_versions(&self) -> usize {
        self.ledger.older_versions() + self.readers.values().map(Reader::size).sum::<usize>()
    }

    fn sweep_texts(&mut self) {
        let needed = self.readers.values().flat_map(|reader| reader.texts(&self.ledger));
        self.texts.sweep(&needed.filter_map(|content| content.hash().copied()).collect());
    }

    fn note_unsaved(&mut self, id: &ReaderId) {
        if let Some(unsaved) = &mut self.unsaved_readers {
            unsaved.insert(id.clone());
        }
    }
}

fn period_of(time: SystemTime) -> Option<u64> {
    Some(time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs() / LAST_CALL_PRECISION.as_secs())
}

fn has_expired(reader: &Reader) -> bool {
    reader.last_call.elapsed().is_ok_and(|idle| idle > READER_LIFETIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_has_at_most_a_thousand_readers() {
        let mut state = NewsState::default();
        for number in 0..=1000 {
            state.greet(&(Owner::Subject("tenant".into()), number.to_string().into()));
        }
        assert_eq!(state.readers.len(), 1000);
    }

    #[test]
    fn readers_expire_after_a_week_and_beyond_ten_thousand() {
        let mut state = NewsState::default();
        let id = |number: usize| (Owner::Shared, number.to_string().into());
        assert!((0..READERS).all(|number| state.greet(&id(number))));
        for (number, days) in [(1, 6), (2, 8)] {
            state.edit(&id(number), |reader, _, _| reader.last_call -= Duration::from_secs(days * 24 * 3600));
        }
        state.tidy_fully();
        assert_eq!(state.readers.len(), READERS - 1);
        assert_eq!(
            [READERS, READERS + 1, 0, 1].map(|number| state.greet(&id(number))),
            [true, true, false, true]
        );
    }
}
