//! The messages of results. A run's baseline is a reader that belongs to nobody, and is never told anything.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use actix::{Context, Handler, Message, MessageResult};

use super::news_actor::NewsActor;
use crate::{
    access::Owner,
    news::{
        content::{Content, Key},
        ledger::Sequence,
        reader::ReaderId,
    },
    watch::RootFilter,
};

fn reader_of(name: Arc<str>) -> ReaderId {
    (Owner::Nobody, name)
}

/// Keeps the files as they are now. The answer has those of `written` whose content is still the one given.
#[derive(Message)]
#[rtype("HashSet<Key>")]
pub struct SetBaseline {
    pub name: Arc<str>,
    pub written: HashMap<Key, Content>,
}

impl Handler<SetBaseline> for NewsActor {
    type Result = MessageResult<SetBaseline>;

    fn handle(
        &mut self,
        SetBaseline { name, mut written }: SetBaseline,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.state.greet(&reader_of(name));
        written.retain(|key, content| content.is_same_as(&self.state.ledger.observed(key)));
        MessageResult(written.into_keys().collect())
    }
}

/// These contents do not count as differences.
#[derive(Message)]
#[rtype("()")]
pub struct Excuse {
    pub name: Arc<str>,
    pub files: Vec<(Key, Content)>,
}

impl Handler<Excuse> for NewsActor {
    type Result = ();

    fn handle(&mut self, Excuse { name, files }: Excuse, _: &mut Context<Self>) {
        self.state.edit(&reader_of(name), |reader, _, _| reader.overrides.extend(files));
    }
}

#[derive(Message)]
#[rtype("()")]
pub struct DropBaseline(pub Arc<str>);

impl Handler<DropBaseline> for NewsActor {
    type Result = ();

    fn handle(&mut self, DropBaseline(name): DropBaseline, _: &mut Context<Self>) {
        self.state.forget(&reader_of(name));
    }
}

/// Asks for the files that differ from a baseline, the newest change first. `None` if it is lost.
#[derive(Message)]
#[rtype("Option<Vec<Difference>>")]
pub struct Compare {
    pub name: Arc<str>,
    pub filter: Arc<RootFilter>,
    pub limit: usize,
}

pub struct Difference {
    pub key: Key,
    pub now: Content,
    pub is_tracked: bool,
    pub sequence: Sequence,
}

impl Handler<Compare> for NewsActor {
    type Result = Option<Vec<Difference>>;

    fn handle(&mut self, Compare { name, filter, limit }: Compare, _: &mut Context<Self>) -> Self::Result {
        let id = reader_of(name);
        self.state.note_call(&id)?;
        let reader = self.state.readers.get(&id)?;
        let ledger = &self.state.ledger;
        let mut differences = Vec::new();
        for (sequence, key) in ledger.changes_since(reader.baseline).rev() {
            let Key::File(root, path) = key else { continue };
            let now = ledger.observed(key);
            let is_as_before = ledger.at(key, reader.baseline).is_same_as(&now)
                || reader.overrides.get(key).is_some_and(|excused| excused.is_same_as(&now));
            if is_as_before || now.content == Content::Ignored || !filter.passes(*root, path) {
                continue;
            }
            let is_tracked = self.rules[*root].tracks(path);
            differences.push(Difference { key: key.clone(), now: now.content, is_tracked, sequence });
            if differences.len() == limit {
                break;
            }
        }
        Some(differences)
    }
}
