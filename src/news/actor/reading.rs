//! The messages of a reader's request.

use std::{collections::HashMap, time::SystemTime};

use actix::{Context, Handler, Message, MessageResult};

use super::{
    news_actor::{NewsActor, covers},
    turns::LedgerPin,
};
use crate::{
    access::{OverShare, Principal},
    common::{limits::DIFFED_FILE_BYTES, report::Timestamp, run_result::RunState},
    news::{
        answer::NewsKind,
        authors::AgentId,
        content::{Content, Key, Observed},
        draft::{Candidate, Draft},
        ledger::Sequence,
        notices::{FileNotice, Presence},
        reader::{Knowledge, ReaderId},
        snapshot::{Depth, FileSnapshot, SnapshotRequest},
        state::Lesson,
        visibility::Visibility,
    },
};

/// So many of the files that a reader has seen last are checked for a change that raised no event.
const MAX_RECHECKED: usize = 500;

/// With more changes that a token does not show, they are no longer gone through with each call.
const MAX_HIDDEN_CANDIDATES: usize = 256;

#[derive(Message)]
#[rtype("bool")]
pub struct HasReader(pub ReaderId);

impl Handler<HasReader> for NewsActor {
    type Result = bool;

    fn handle(&mut self, HasReader(reader): HasReader, _: &mut Context<Self>) -> bool {
        self.state.readers.contains_key(&reader)
    }
}

/// Notes a call.
#[derive(Message)]
#[rtype("Greeting")]
pub struct Greet {
    pub reader: ReaderId,
    pub principal: Principal,
    /// A coding agent's reader also keeps what the guard needs.
    pub agent: Option<AgentId>,
    /// It has spoken to another replica since, so what is known of it here no longer holds.
    pub is_outdated: bool,
}

pub struct Greeting {
    /// The reader had to be made, with now as its baseline.
    pub is_fresh: bool,
    pub started: SystemTime,
}

impl Handler<Greet> for NewsActor {
    type Result = MessageResult<Greet>;

    fn handle(
        &mut self,
        Greet { reader, principal, agent, is_outdated }: Greet,
        _: &mut Context<Self>,
    ) -> Self::Result {
        if is_outdated {
            self.state.forget(&reader);
        }
        let is_agent = agent.is_some();
        let is_fresh = match agent {
            Some(agent) => self.state.greet_agent(&reader, agent),
            None => self.state.greet(&reader),
        };
        if is_fresh && is_agent {
            // A new session has yet to hear of the results that stand failed.
            for (name, _) in self.values.results().filter(|(_, result)| result.state == RunState::Failed) {
                let key = Key::Resource(name.clone());
                self.state.edit(&reader, |reader, _, _| reader.overrides.insert(key, Content::Absent));
            }
        }
        let mut started = SystemTime::now();
        if let Some(reader) = self.state.readers.get_mut(&reader) {
            reader.recent.principal = Some(principal);
            started = reader.times.started;
        }
        MessageResult(Greeting { is_fresh, started })
    }
}

/// Asks which of these files the reader follows, or would if it has moved them.
#[derive(Message)]
#[rtype("Vec<Key>")]
pub struct ChooseSeen(pub ReaderId, pub Vec<Key>);

impl Handler<ChooseSeen> for NewsActor {
    type Result = Vec<Key>;

    fn handle(&mut self, ChooseSeen(reader, mut keys): ChooseSeen, _: &mut Context<Self>) -> Vec<Key> {
        let Some(reader) = self.state.readers.get(&reader) else { return Vec::new() };
        let has_text = |key: &Key| {
            self.state
                .ledger
                .observed(key)
                .content
                .hash()
                .is_some_and(|hash| self.state.texts.get(hash).is_some())
        };
        keys.retain(|key| reader.seen.contains(key) || has_text(key));
        keys
    }
}

/// Asks for the seen files that the ledger holds, each with the digest of the stamp that it has there.
#[derive(Message)]
#[rtype("Vec<(SnapshotRequest, u64)>")]
pub struct ListSeenStamps(pub ReaderId);

impl Handler<ListSeenStamps> for NewsActor {
    type Result = Vec<(SnapshotRequest, u64)>;

    fn handle(&mut self, ListSeenStamps(reader): ListSeenStamps, _: &mut Context<Self>) -> Self::Result {
        let seen = self.state.readers.get(&reader).into_iter().flat_map(|reader| reader.seen.iter().rev());
        let mut files = Vec::new();
        for key in seen.take(MAX_RECHECKED) {
            let observed = self.state.ledger.observed(key);
            if let Key::File(root, path) = key.clone()
                && !observed.content.is_nothing()
            {
                files.push((SnapshotRequest::presence(root, path), observed.digest));
            }
        }
        files
    }
}

/// These files have changed with no event, as when they are written through another hard link.
#[derive(Message)]
#[rtype("()")]
pub struct NoteSilentChanges(pub Vec<Key>);

impl Handler<NoteSilentChanges> for NewsActor {
    type Result = ();

    fn handle(&mut self, NoteSilentChanges(mut keys): NoteSilentChanges, _: &mut Context<Self>) {
        keys.retain(|key| covers(&mut self.rules, key));
        if let Some(history) = &self.history {
            let paths = keys.iter().filter_map(Key::path);
            history.do_send(FileNotice::Changed {
                files: paths.map(|path| (path.clone(), Presence::Present)).collect(),
                heard: Timestamp::now(),
            });
        }
    }
}

/// The answer is false if there was no such reader.
#[derive(Message)]
#[rtype("bool")]
pub struct Forget(pub ReaderId);

impl Handler<Forget> for NewsActor {
    type Result = bool;

    fn handle(&mut self, Forget(reader): Forget, _: &mut Context<Self>) -> bool {
        let existed = self.state.forget(&reader);
        self.state.tidy_fully();
        existed
    }
}

#[derive(Message)]
#[rtype("Visibility")]
pub struct AskVisibility(pub Principal);

impl Handler<AskVisibility> for NewsActor {
    type Result = MessageResult<AskVisibility>;

    fn handle(&mut self, AskVisibility(principal): AskVisibility, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.visibility(principal))
    }
}

/// Asks how closely to look at files for a reader.
#[derive(Message)]
#[rtype("Vec<SnapshotRequest>")]
pub struct PlanSnapshots {
    pub reader: ReaderId,
    pub keys: Vec<Key>,
    /// Otherwise the text of a file that may hold secrets is not taken.
    pub needs_all_texts: bool,
}

impl Handler<PlanSnapshots> for NewsActor {
    type Result = Vec<SnapshotRequest>;

    fn handle(
        &mut self,
        PlanSnapshots { reader, keys, needs_all_texts }: PlanSnapshots,
        _: &mut Context<Self>,
    ) -> Self::Result {
        let mut requests = Vec::new();
        for key in keys {
            let is_covered = self.covers(&key);
            let is_quotable = is_covered && self.is_quotable(&key);
            let depth = match self.state.readers.get(&reader).and_then(|reader| reader.ignored.get(&key)) {
                Some(last) if !is_covered && (!needs_all_texts || last.size > DIFFED_FILE_BYTES) => {
                    Depth::HashUnless(last.clone())
                }
                _ if is_quotable || needs_all_texts => Depth::Text,
                _ => Depth::Hash,
            };
            let is_thought_gone = self.state.ledger.observed(&key).content == Content::Absent;
            if let Key::File(root, path) = key {
                requests.push(SnapshotRequest {
                    root,
                    path,
                    depth,
                    is_covered,
                    is_quotable,
                    is_thought_gone,
                });
            }
        }
        requests
    }
}

/// Keeps the hashes of ignored files, which the ledger does not hold, to spare hashing them again.
#[derive(Message)]
#[rtype("()")]
pub struct RememberIgnored {
    pub reader: ReaderId,
    pub files: Vec<(Key, Observed)>,
}

impl Handler<RememberIgnored> for NewsActor {
    type Result = ();

    fn handle(&mut self, RememberIgnored { reader, files }: RememberIgnored, _: &mut Context<Self>) {
        if let Some(reader) = self.state.readers.get_mut(&reader) {
            reader.ignored.extend(files);
        }
    }
}

/// The reader knows these files as they are, and follows them from now on.
#[derive(Message)]
#[rtype("Result<(), OverShare>")]
pub struct Follow {
    pub reader: ReaderId,
    pub files: HashMap<Key, FileSnapshot>,
}

impl Handler<Follow> for NewsActor {
    type Result = Result<(), OverShare>;

    fn handle(&mut self, Follow { reader, files }: Follow, _: &mut Context<Self>) -> Self::Result {
        self.state.check_room_to_follow(&reader, files.keys())?;
        for (key, FileSnapshot { observed, text, .. }) in files {
            self.state.learn(&reader, &key, Knowledge::Followed, &observed.content, text.as_ref());
        }
        self.write_log();
        Ok(())
    }
}

/// Asks for all that a reader may know differently from how it is. `None` if it has been forgotten.
#[derive(Message)]
#[rtype("Option<Candidates>")]
pub struct ListCandidates(pub ReaderId, pub Principal);

pub struct Candidates {
    pub pin: LedgerPin,
    pub list: Vec<Candidate>,
    /// Present if the list has only what this shows.
    pub limited_to: Option<Visibility>,
    /// Who the reader is, if it is a coding agent.
    pub agent: Option<AgentId>,
}

impl Handler<ListCandidates> for NewsActor {
    type Result = Option<Candidates>;

    fn handle(
        &mut self,
        ListCandidates(reader, principal): ListCandidates,
        ctx: &mut Context<Self>,
    ) -> Self::Result {
        let visibility = self.visibility(principal);
        let reader = self.state.readers.get_mut(&reader)?;
        reader.ignored.retain(|key, _| reader.seen.contains(key));
        let ledger = &self.state.ledger;
        let mut candidates = Vec::new();
        let caught_up = reader.caught_up.as_ref().filter(|(earlier, _)| visibility.lies_within(earlier));
        let since = caught_up.map_or(reader.baseline, |(_, sequence)| *sequence);
        let hides_many = || {
            reader
                .candidates(ledger)
                .filter(|key| !visibility.allows(key))
                .nth(MAX_HIDDEN_CANDIDATES)
                .is_some()
        };
        let is_limited = caught_up.is_some() || (!visibility.principal.reads_everything() && hides_many());
        for key in reader.candidates_since(ledger, since).filter(|key| !is_limited || visibility.allows(key))
        {
            let known = reader.known(ledger, key);
            let is_seen = reader.seen.contains(key);
            let value = if let Key::Resource(name) = key { self.values.get(name).cloned() } else { None };
            let mut candidate = Candidate {
                authorship: ledger.authorship(key).cloned(),
                known_text: if is_seen { self.state.texts.of(&known) } else { None },
                known_value: value
                    .as_ref()
                    .filter(|value| value.is_large())
                    .and_then(|_| self.values.replaced(&known)),
                value,
                is_seen,
                ..Candidate::new(key.clone(), known, ledger.observed(key))
            };
            // The ledger hears nothing of a file that comes or goes while it is ignored.
            if candidate.now.content == Content::Ignored && covers(&mut self.rules, key) {
                candidate.now = Content::Absent.into();
            } else if !is_seen && candidate.kind() == Some(NewsKind::Deleted) {
                candidate.may_be_ignored = !covers(&mut self.rules, key);
            }
            candidates.push(candidate);
        }
        let agent = reader.agent.clone();
        Some(Candidates {
            pin: self.pin(ctx),
            list: candidates,
            limited_to: is_limited.then_some(visibility),
            agent,
        })
    }
}

/// Logs what a reader is about to be told. The log keeps it until the reader's turn has ended.
#[derive(Message)]
#[rtype("()")]
pub struct LogAnswer {
    pub reader: ReaderId,
    pub told: Vec<(Key, Content)>,
}

impl Handler<LogAnswer> for NewsActor {
    type Result = ();

    fn handle(&mut self, LogAnswer { reader, told }: LogAnswer, _: &mut Context<Self>) {
        if let Some(storage) = &mut self.storage {
            storage.append(Lesson { reader: reader.clone(), how: None, known: told, text: None });
            storage.hold(reader);
        }
    }
}

/// The answer has arrived, so the reader moves on.
#[derive(Message)]
#[rtype("()")]
pub struct ConfirmAnswer {
    pub reader: ReaderId,
    pub sequence: Sequence,
    pub draft: Draft,
    pub limited_to: Option<Visibility>,
    pub text: String,
}

impl Handler<ConfirmAnswer> for NewsActor {
    type Result = ();

    fn handle(
        &mut self,
        ConfirmAnswer { reader, sequence, draft, limited_to, text }: ConfirmAnswer,
        _: &mut Context<Self>,
    ) {
        for item in draft.items.iter().filter(|item| item.kind == NewsKind::Moved && item.is_seen) {
            self.state.edit(&reader, |reader, ledger, _| {
                reader.learn(ledger, &item.key, Knowledge::Followed, item.now.content.clone());
            });
        }
        if limited_to.is_some() {
            self.state.note_known(&reader, &draft.known);
        } else {
            self.state.advance(&reader, sequence, &draft.known);
        }
        for (content, text) in &draft.texts {
            self.state.texts.keep(content, Some(text));
        }
        if let Some(reader) = self.state.readers.get_mut(&reader) {
            reader.recent.note_told(&text);
            if limited_to.is_none() || draft.held_back.is_empty() {
                reader.caught_up = limited_to.map(|visibility| (visibility, sequence));
            }
        }
    }
}
