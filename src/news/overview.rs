//! The readers, for the status.

use std::cmp::Reverse;

use super::{
    content::Key,
    ledger::Ledger,
    newsroom::Newsroom,
    reader::{Reader, ReaderId},
    text,
};
use crate::{
    access::{Owner, Principal},
    limits::SEEN_FILES,
    report::{self, Moment, ReaderReport, Sample},
};

const MOST_READERS: usize = 100;
/// Counting stops here, so that an old reader of a large tree cannot hold up the others' news.
const MOST_BEHIND: usize = 10_000;

impl Newsroom {
    pub fn shown(&self, key: &Key) -> String {
        String::from_utf8_lossy(&text::path_of(&self.roots, key)).into()
    }

    pub fn readers(&self) -> Sample<ReaderReport> {
        let book = self.book.borrow();
        let mut readers = Vec::from_iter(&book.readers);
        readers.sort_unstable_by_key(|(_, reader)| Reverse(reader.last_call));
        let latest = readers.iter().take(MOST_READERS);
        Sample {
            total: readers.len(),
            items: latest.map(|(id, reader)| self.describe(&book.ledger, id, reader)).collect(),
        }
    }

    fn describe(&self, ledger: &Ledger, (owner, name): &ReaderId, reader: &Reader) -> ReaderReport {
        // An ignored file is looked at only for an answer, so nothing is known of it here.
        let is_known = |key: &&Key| ledger.get(key).is_some() || self.covers(key);
        let is_news = |key: &&Key| !reader.known(ledger, key).is_same_as(&ledger.observed(key));
        let principal =
            reader.history.principal.as_ref().or((*owner == Owner::Shared).then_some(&Principal::Agent));
        let behind = principal.map(|principal| {
            let may_know = self.knowledge_of(principal);
            let changed =
                ledger.changed_since(reader.baseline).filter(|key| !reader.overrides.contains_key(key));
            let changed = reader.overrides.keys().chain(changed).filter(|key| may_know(key));
            changed.filter(is_news).filter(is_known).take(MOST_BEHIND).count()
        });
        let is_stale = |key: &&Key| match reader.began {
            Some(_) => !reader.last_read(ledger, key).is_same_as(&ledger.observed(key)),
            None => is_news(key),
        };
        let written = reader.read.keys().rev().take(SEEN_FILES).filter(|key| !reader.seen.contains(*key));
        let stale = reader.seen.iter().rev().chain(written).filter(is_stale).filter(is_known);
        ReaderReport {
            name: name.clone(),
            subject: report::subject(owner),
            last_heard: Moment(reader.last_call),
            follows: Sample::of(reader.seen.iter().rev(), |key| self.shown(key)),
            behind,
            stale: Sample::of(stale, |key| self.shown(key)),
            last_told: reader.history.last_told.clone(),
            blocked: reader.history.blocked.iter().cloned().collect(),
        }
    }
}
