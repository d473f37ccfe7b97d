//! The messages of results. A run's baseline is a reader that belongs to nobody, and is never told anything.
//!
//! Such a reader's `began` is set while the run goes on, and its `overrides` name the files that were
//! written in that time. Both are stored with the ledger, so they outlast a restart.

use std::sync::Arc;

use actix::{Context, Handler, Message};

use super::news_actor::NewsActor;
use crate::{
    access::Owner,
    news::{
        content::{Content, Key},
        ledger::Ledger,
        reader::{Reader, ReaderId},
        state::NewsState,
    },
    watch::RootFilter,
};

fn reader_of(run: Arc<str>) -> ReaderId {
    (Owner::Nobody, run)
}

/// Which runs a write counts against.
#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    Unfinished,
    All,
}

/// Makes runs stale for good, whatever these files hold by now.
///
/// Nobody can tell what a file held between a write and a look at it. A file that is new is judged
/// at the run's end instead, since a temporary file does not count.
pub fn note_writes<'a>(state: &mut NewsState, runs: Runs, keys: impl Iterator<Item = &'a Key> + Clone) {
    let mut concerned = Vec::new();
    for (id, reader) in &state.readers {
        if id.0 == Owner::Nobody && (runs == Runs::All || reader.began.is_some()) {
            concerned.push(id.clone());
        }
    }
    for id in concerned {
        state.edit(&id, |reader, ledger, _| {
            for key in keys.clone() {
                if !ledger.at(key, reader.baseline).is_nothing() {
                    reader.overrides.insert(key.clone(), Content::Unknown);
                }
            }
        });
    }
}

/// The files that are not as they were at the baseline, the newest change first.
fn differing<'a>(reader: &Reader, ledger: &'a Ledger) -> impl Iterator<Item = &'a Key> {
    let changed = ledger.changes_since(reader.baseline).rev().map(|(_, key)| key);
    changed.filter(|key| key.path().is_some() && !ledger.is_as_at(key, reader.baseline))
}

/// Keeps the files as they are now, and notes each write from now on.
#[derive(Message)]
#[rtype("()")]
pub struct BeginBaseline(pub Arc<str>);

impl Handler<BeginBaseline> for NewsActor {
    type Result = ();

    fn handle(&mut self, BeginBaseline(run): BeginBaseline, _: &mut Context<Self>) {
        let id = reader_of(run);
        self.state.greet(&id);
        self.state.edit(&id, |reader, _, _| reader.began = Some(reader.baseline));
    }
}

/// The run has ended. From now on only a file's content counts, so a change can be undone.
#[derive(Message)]
#[rtype("()")]
pub struct EndBaseline(pub Arc<str>);

impl Handler<EndBaseline> for NewsActor {
    type Result = ();

    fn handle(&mut self, EndBaseline(run): EndBaseline, _: &mut Context<Self>) {
        self.state.edit(&reader_of(run), |reader, ledger, _| {
            for key in Vec::from_iter(differing(reader, ledger)) {
                reader.overrides.insert(key.clone(), Content::Unknown);
            }
            reader.began = None;
        });
    }
}

#[derive(Message)]
#[rtype("()")]
pub struct DropBaseline(pub Arc<str>);

impl Handler<DropBaseline> for NewsActor {
    type Result = ();

    fn handle(&mut self, DropBaseline(run): DropBaseline, _: &mut Context<Self>) {
        self.state.forget(&reader_of(run));
    }
}

/// These files were written, and cannot be looked at.
#[derive(Message)]
#[rtype("()")]
pub struct NoteUnchecked(pub Vec<Key>);

impl Handler<NoteUnchecked> for NewsActor {
    type Result = ();

    fn handle(&mut self, NoteUnchecked(keys): NoteUnchecked, _: &mut Context<Self>) {
        note_writes(&mut self.state, Runs::All, keys.iter());
    }
}

/// Asks which of these files are no part of the project, so that the ledger knows nothing of them.
#[derive(Message)]
#[rtype("Vec<Key>")]
pub struct ChooseIgnored(pub Vec<Key>);

impl Handler<ChooseIgnored> for NewsActor {
    type Result = Vec<Key>;

    fn handle(&mut self, ChooseIgnored(mut keys): ChooseIgnored, _: &mut Context<Self>) -> Vec<Key> {
        keys.retain(|key| !self.covers(key));
        keys
    }
}

/// Asks what makes a run stale. The answer is `None` if its baseline is lost.
#[derive(Message)]
#[rtype("Option<Vec<Difference>>")]
pub struct Compare {
    pub run: Arc<str>,
    pub filter: Arc<RootFilter>,
}

/// A file that makes a run stale.
#[derive(Clone, PartialEq)]
pub struct Difference {
    pub key: Key,
    /// The digest of the file's stamp, which tells one write from the next.
    pub digest: u64,
    /// The run stays stale whatever becomes of the file.
    pub is_final: bool,
}

/// An answer has at most so many files that differ now, and as many that were written during the run.
const MAX_DIFFERENCES: usize = 1000;

impl Handler<Compare> for NewsActor {
    type Result = Option<Vec<Difference>>;

    fn handle(&mut self, Compare { run, filter }: Compare, _: &mut Context<Self>) -> Self::Result {
        let id = reader_of(run);
        self.state.note_call(&id)?;
        let reader = self.state.readers.get(&id)?;
        let ledger = &self.state.ledger;
        let counts = |key: &&Key| matches!(key, Key::File(root, path) if filter.passes(*root, path));
        let mut keys = Vec::from_iter(differing(reader, ledger).filter(counts).take(MAX_DIFFERENCES));
        keys.extend(reader.overrides.keys().filter(counts).take(MAX_DIFFERENCES));
        keys.sort_unstable();
        keys.dedup();
        let difference = |key: &Key| Difference {
            key: key.clone(),
            digest: ledger.observed(key).digest,
            is_final: reader.overrides.contains_key(key),
        };
        Some(keys.into_iter().map(difference).collect())
    }
}
