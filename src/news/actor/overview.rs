//! The readers, for the status.

use std::{cmp::Reverse, sync::Arc};

use actix::{Context, Handler, Message, MessageResult};

use super::news_actor::{NewsActor, covers};
use crate::{
    access::{Owner, Principal},
    common::{
        limits::SEEN_FILES,
        report::{ReaderReport, Sample, Timestamp},
    },
    news::{
        content::{Content, Key},
        reader::ReaderId,
        text,
    },
};

const MAX_READERS: usize = 100;
/// Counting stops here, so that an old reader of a large tree cannot hold up the others' news.
const MAX_BEHIND: usize = 10_000;

/// The answer comes with why they cannot be stored, if they cannot.
#[derive(Message)]
#[rtype("(Sample<ReaderReport>, Option<String>)")]
pub struct ReportReaders;

impl Handler<ReportReaders> for NewsActor {
    type Result = MessageResult<ReportReaders>;

    fn handle(&mut self, _: ReportReaders, _: &mut Context<Self>) -> Self::Result {
        let mut readers =
            Vec::from_iter(self.state.readers.iter().filter(|((owner, _), _)| *owner != Owner::Nobody));
        readers.sort_unstable_by_key(|(_, reader)| (reader.times.ended.is_some(), Reverse(reader.last_call)));
        let total = readers.len();
        let latest: Vec<_> = readers.into_iter().take(MAX_READERS).map(|(id, _)| id.clone()).collect();
        let items = latest.iter().filter_map(|id| self.describe(id)).collect();
        let failure = self
            .storage
            .as_ref()
            .and_then(|storage| storage.failure.clone())
            .or(self.storage_failure.clone());
        MessageResult((Sample { total, items }, failure))
    }
}

/// Asks for the readers that follow a file because they have seen it.
#[derive(Message)]
#[rtype("Vec<Arc<str>>")]
pub struct ListFollowers(pub Key);

impl Handler<ListFollowers> for NewsActor {
    type Result = Vec<Arc<str>>;

    fn handle(&mut self, ListFollowers(key): ListFollowers, _: &mut Context<Self>) -> Self::Result {
        let readers = self.state.readers.iter();
        let followers =
            readers.filter(|(_, reader)| reader.times.ended.is_none() && reader.seen.contains(&key));
        followers.map(|((_, name), _)| name.clone()).collect()
    }
}

impl NewsActor {
    fn describe(&mut self, id: &ReaderId) -> Option<ReaderReport> {
        let (owner, name) = id;
        let principal = match &self.state.readers.get(id)?.recent.principal {
            Some(principal) => Some(principal.clone()),
            None if *owner == Owner::Shared => Some(Principal::Agent),
            None => None,
        };
        let visibility = principal.map(|principal| self.visibility(principal));
        let reader = self.state.readers.get(id)?;
        let ledger = &self.state.ledger;
        // An ignored file is looked at only for an answer, so nothing is known of it here.
        let mut is_known = |key: &&Key| ledger.get(key).is_some() || covers(&mut self.rules, key);
        let differs = |key: &Key, known: Content| {
            let now = ledger.observed(key);
            let by = ledger.authorship(key).and_then(|by| by.attribute(&known, &now, reader.agent.as_ref()));
            !known.is_same_as(&now) && !by.is_some_and(|by| by.is_itself())
        };
        let is_news = |key: &&Key| differs(key, reader.known(ledger, key));
        let is_stale = |key: &&Key| match reader.began {
            Some(_) => differs(key, reader.last_read(ledger, key)),
            None => is_news(key),
        };
        let behind = visibility.map(|visibility| {
            let visible = reader.candidates(ledger).filter(|key| visibility.allows(key));
            visible.filter(is_news).filter(&mut is_known).take(MAX_BEHIND).count()
        });
        let written = reader.read.keys().rev().take(SEEN_FILES).filter(|key| !reader.seen.contains(*key));
        let stale = reader.seen.iter().rev().chain(written).filter(is_stale).filter(is_known);
        let shown = |key| text::lossy_path(&self.roots, key);
        Some(ReaderReport {
            name: name.clone(),
            subject: owner.subject(),
            last_heard: Timestamp(reader.last_call),
            started: Timestamp(reader.times.started),
            ended: reader.times.ended.map(Timestamp),
            follows: Sample::of(reader.seen.iter().rev(), shown),
            behind,
            stale: Sample::of(stale, shown),
            last_told: reader.recent.last_told.clone(),
            blocked: reader.recent.blocked.iter().cloned().collect(),
        })
    }
}
