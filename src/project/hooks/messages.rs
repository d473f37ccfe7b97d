//! What hooks ask of the news actor. Each handler gives the state to a function that decides.

use std::{
    collections::{HashMap, HashSet},
    time::SystemTime,
};

use actix::{Context, Handler, Message, MessageResult};

use super::{
    activity::NamedFile,
    block::Block,
    event::HOOK_TIME,
    guard::{self, Findings, Secrets},
    own_work::{self, EndedCall, TakenIn},
};
use crate::{
    news::{
        actor::NewsActor,
        content::{Content, Key},
        reader::ReaderId,
        snapshot::FileSnapshot,
    },
    project::work::AtRisk,
    roots::RelPath,
};

#[derive(Message)]
#[rtype("Findings")]
pub struct Guard {
    pub reader: ReaderId,
    pub files: Vec<NamedFile>,
    pub snapshots: HashMap<Key, FileSnapshot>,
    pub at_risk: Vec<AtRisk>,
    pub harmless: HashSet<RelPath>,
    pub secrets: Secrets,
}

impl Handler<Guard> for NewsActor {
    type Result = MessageResult<Guard>;

    fn handle(
        &mut self,
        Guard { reader, mut files, snapshots, at_risk, harmless, secrets }: Guard,
        _: &mut Context<Self>,
    ) -> Self::Result {
        files.retain(|file| !file.key.path().is_some_and(|path| harmless.contains(path)));
        let findings = guard::check(&self.state, &reader, &files, &snapshots, at_risk, &secrets);
        if findings.files.is_empty()
            && let Some(reader) = self.state.readers.get_mut(&reader)
        {
            reader.recent.note_repeated(&findings.excused);
        }
        MessageResult(findings)
    }
}

/// The agent has been given the reason why its call was stopped.
#[derive(Message)]
#[rtype("()")]
pub struct BlockDelivered {
    pub reader: ReaderId,
    pub block: Block,
    /// The call, as people may be shown it.
    pub title: Option<String>,
}

impl Handler<BlockDelivered> for NewsActor {
    type Result = ();

    fn handle(&mut self, BlockDelivered { reader, block, title }: BlockDelivered, _: &mut Context<Self>) {
        block.note_delivered(title, &mut self.state, &reader);
        self.write_log();
    }
}

/// The model has read that these contents stopped a call, so they stop no other.
#[derive(Message)]
#[rtype("()")]
pub struct BlocksRead(pub ReaderId, pub Vec<(Key, Content)>);

impl Handler<BlocksRead> for NewsActor {
    type Result = ();

    fn handle(&mut self, BlocksRead(reader, files): BlocksRead, _: &mut Context<Self>) {
        self.state.edit(&reader, |reader, _, _| {
            for (key, content) in files {
                reader.note_blocked(&key, content);
            }
        });
    }
}

#[derive(Message)]
#[rtype("TakenIn")]
pub struct TakeInCall(pub ReaderId, pub EndedCall);

impl Handler<TakeInCall> for NewsActor {
    type Result = MessageResult<TakeInCall>;

    fn handle(&mut self, TakeInCall(reader, call): TakeInCall, _: &mut Context<Self>) -> Self::Result {
        let taken_in = own_work::take_in(&mut self.state, &reader, &call);
        super::own_results::take_in(&mut self.state, &self.values, &reader, &call);
        self.write_log();
        MessageResult(taken_in)
    }
}

/// Asks which of these files the reader has been shown any of.
#[derive(Message)]
#[rtype("HashSet<RelPath>")]
pub struct ChooseRead(pub ReaderId, pub Vec<RelPath>);

impl Handler<ChooseRead> for NewsActor {
    type Result = MessageResult<ChooseRead>;

    fn handle(&mut self, ChooseRead(id, paths): ChooseRead, _: &mut Context<Self>) -> Self::Result {
        let reader = self.state.readers.get(&id);
        let is_read =
            |path: &RelPath| reader.is_some_and(|reader| reader.seen.contains(&Key::File(0, path.clone())));
        MessageResult(paths.into_iter().filter(is_read).collect())
    }
}

/// The session ended at this time. That can be long ago, if no server ran then.
#[derive(Message)]
#[rtype("()")]
pub struct EndSession(pub ReaderId, pub SystemTime);

impl Handler<EndSession> for NewsActor {
    type Result = ();

    fn handle(&mut self, EndSession(id, at): EndSession, _: &mut Context<Self>) {
        // A session's subagents end with it.
        let prefix = format!("{}:", id.1);
        let is_ending =
            |other: &&ReaderId| **other == id || (other.0 == id.0 && other.1.starts_with(&prefix));
        for id in Vec::from_iter(self.state.readers.keys().filter(is_ending).cloned()) {
            self.state.edit(&id, |reader, _, _| {
                // The session may have been resumed since.
                if reader.last_call <= at + HOOK_TIME {
                    reader.times.ended.get_or_insert(at);
                }
            });
        }
    }
}
