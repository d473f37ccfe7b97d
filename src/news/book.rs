//! All that news knows: the ledger, the readers, and the texts that they have seen.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
    time::{Duration, SystemTime},
};

use super::{
    content::{Content, Key},
    ledger::{Ledger, Sequence},
    reader::{Reader, ReaderId},
    texts::Texts,
};
use crate::{
    access::Owner,
    limits::{KEPT_VERSIONS, READER_LIFETIME, READERS, READERS_A_SUBJECT},
};

/// A call with no news is not worth a write to the disk more often than this.
const LAST_CALL_PRECISION: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Book {
    pub ledger: Ledger,
    pub readers: HashMap<ReaderId, Reader>,
    pub texts: Texts,
    /// Changed or forgotten since they were last stored. `None` if nothing is stored.
    pub unsaved_readers: Option<HashSet<ReaderId>>,
    shrinkable_after_sweep: usize,
}

/// Keeps the ledger's versions at one sequence, until it is dropped.
pub struct Pin {
    book: Rc<RefCell<Book>>,
    pub sequence: Sequence,
}

impl Pin {
    pub fn now(book: &Rc<RefCell<Book>>) -> Self {
        let ledger = &mut book.borrow_mut().ledger;
        ledger.pin(ledger.sequence());
        Self { book: book.clone(), sequence: ledger.sequence() }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.book.borrow_mut().ledger.unpin(self.sequence);
    }
}

impl Book {
    pub fn insert(&mut self, id: ReaderId, reader: Reader) {
        self.forget(&id);
        reader.pins().for_each(|pin| self.ledger.pin(pin));
        self.readers.insert(id, reader);
    }

    /// Notes a call. True if the reader had to be made, with now as its baseline.
    pub fn greet(&mut self, id: &ReaderId) -> bool {
        let now = SystemTime::now();
        if let Some(reader) = self.readers.get_mut(id).filter(|reader| !has_expired(reader)) {
            let period = |time: SystemTime| {
                time.duration_since(SystemTime::UNIX_EPOCH)
                    .map(|age| age.as_secs() / LAST_CALL_PRECISION.as_secs())
                    .ok()
            };
            if period(std::mem::replace(&mut reader.last_call, now)) != period(now) {
                self.note_unsaved(id);
            }
            return false;
        }
        if id.0 != Owner::Shared
            && self.readers.keys().filter(|(owner, _)| *owner == id.0).count() >= READERS_A_SUBJECT
        {
            self.forget_idlest(|owner| *owner == id.0);
        } else if self.readers.len() >= READERS {
            self.forget_idlest(|_| true);
        }
        self.insert(id.clone(), Reader::new(self.ledger.sequence()));
        true
    }

    /// As `greet`, for a reader that has a guard.
    pub fn greet_agent(&mut self, id: &ReaderId) -> bool {
        let is_fresh = self.greet(id);
        if self.readers.get(id).is_some_and(|reader| reader.began.is_none()) {
            self.edit(id, |reader, _, _| reader.began = Some(reader.baseline));
        }
        is_fresh
    }

    pub fn forget(&mut self, id: &ReaderId) -> bool {
        self.note_unsaved(id);
        self.readers.remove(id).map(|reader| reader.pins().for_each(|pin| self.ledger.unpin(pin))).is_some()
    }

    fn forget_idlest(&mut self, is_eligible: impl Fn(&Owner) -> bool) -> bool {
        let eligible = self.readers.iter().filter(|((owner, _), _)| is_eligible(owner));
        let idlest = eligible.min_by_key(|(_, reader)| reader.last_call).map(|(id, _)| id.clone());
        idlest.is_some_and(|id| self.forget(&id))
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
        reader.pins().for_each(|pin| self.ledger.pin(pin));
        before.for_each(|pin| self.ledger.unpin(pin));
        self.note_unsaved(id);
        Some(outcome)
    }

    /// `known` is what the reader now knows of all that changed up to `sequence`. It keeps whichever
    /// baseline takes the fewer overrides, so a narrow filter costs what it told, and a wide one what
    /// it withheld.
    pub fn advance(&mut self, id: &ReaderId, sequence: Sequence, known: &[(Key, Content)]) {
        let Some(reader) = self.readers.get(id) else { return };
        let [moving, staying] = [sequence, reader.baseline]
            .map(|baseline| (baseline, reader.overrides_at(&self.ledger, baseline, known)));
        let (baseline, overrides) = if moving.1.len() <= staying.1.len() { moving } else { staying };
        if (baseline, &overrides) != (reader.baseline, &reader.overrides) {
            self.edit(id, |reader, _, _| (reader.baseline, reader.overrides) = (baseline, overrides));
        }
    }

    /// Frees what nobody needs, once there is enough of it or, if `is_thorough`, in any case.
    pub fn tidy(&mut self, is_thorough: bool) {
        if is_thorough {
            let expired = self.readers.iter().filter(|(_, reader)| has_expired(reader));
            expired.map(|(id, _)| id.clone()).collect::<Vec<_>>().iter().for_each(|id| _ = self.forget(id));
        }
        if is_thorough
            || self.ledger.shrinkable() > 2 * self.shrinkable_after_sweep + 1024
            || self.ledger.older_versions() > KEPT_VERSIONS
        {
            self.ledger.sweep();
            // The last reader stays: what one reader needs is bounded by the tree.
            while self.readers.len() > 1
                && self.ledger.older_versions() + self.readers.values().map(Reader::size).sum::<usize>()
                    > KEPT_VERSIONS
            {
                tracing::warn!(
                    "the idlest readers expire, because all together need over {KEPT_VERSIONS} old versions"
                );
                (0..self.readers.len().div_ceil(20)).for_each(|_| _ = self.forget_idlest(|_| true));
                self.ledger.sweep();
            }
            self.shrinkable_after_sweep = self.ledger.shrinkable();
        }
        if is_thorough || self.texts.has_grown() {
            let needed = self.readers.values().flat_map(|reader| reader.texts(&self.ledger));
            self.texts.sweep(&needed.filter_map(|content| content.hash().copied()).collect());
        }
    }

    fn note_unsaved(&mut self, id: &ReaderId) {
        self.unsaved_readers.as_mut().map(|unsaved| unsaved.insert(id.clone()));
    }
}

fn has_expired(reader: &Reader) -> bool {
    reader.last_call.elapsed().is_ok_and(|idle| idle > READER_LIFETIME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_expire_after_a_week_and_beyond_ten_thousand() {
        let (mut book, id) = (Book::default(), |number: usize| (Owner::Shared, number.to_string().into()));
        assert!((0..READERS).all(|number| book.greet(&id(number))));
        for (number, days) in [(1, 6), (2, 8)] {
            book.edit(&id(number), |reader, _, _| reader.last_call -= Duration::from_secs(days * 24 * 3600));
        }
        book.tidy(true);
        assert_eq!(book.readers.len(), READERS - 1);
        assert_eq!(
            [READERS, READERS + 1, 0, 1].map(|number| book.greet(&id(number))),
            [true, true, false, true]
        );
    }
}
