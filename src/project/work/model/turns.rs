//! Which turn each session is in, and giving each entry its turn.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Effect, Model, call::Call};
use crate::{
    common::{limits::HISTORY_LIFETIME, report::Timestamp},
    news::authors::SessionId,
    project::history::{Branch, HeadMove, IndexRow, Turn},
    roots::RelPath,
};

/// So many turns are remembered, over all sessions.
const MAX_TURNS: usize = 1000;
/// A session's last call may still be judged after its next prompt, so its turn before is remembered too.
const TURNS_PER_SESSION: usize = 2;

/// What begins a turn.
pub struct Prompt {
    pub session: SessionId,
    pub text: Option<String>,
}

/// A turn in which files may still change. Its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenTurn {
    session: SessionId,
    at: Timestamp,
    prompt: Option<String>,
    /// What was checked out at its prompt, if that is known.
    branch: Option<Branch>,
    /// `None` until the turn has changed a file, and so is in the index.
    id: Option<u64>,
    moved_head: Option<HeadMove>,
}

/// Oldest first.
#[derive(Default)]
pub struct Turns(pub Vec<OpenTurn>);

impl Turns {
    /// Adds a turn, or replaces what was known of it.
    pub fn put(&mut self, turn: OpenTurn) {
        if let Some(known) = self.find(&turn.session, turn.at) {
            *known = turn;
            return;
        }
        let is_of_session = |other: &OpenTurn| other.session == turn.session;
        if self.0.iter().filter(|other| is_of_session(other)).count() >= TURNS_PER_SESSION
            && let Some(oldest) = self.0.iter().position(is_of_session)
        {
            self.0.remove(oldest);
        }
        if self.0.len() >= MAX_TURNS {
            self.0.remove(0);
        }
        self.0.push(turn);
    }

    /// A prompt is kept no longer than the history.
    pub fn forget_old(&mut self, now: Timestamp) {
        self.0.retain(|turn| now.since(turn.at) < HISTORY_LIFETIME);
    }

    fn find(&mut self, session: &SessionId, at: Timestamp) -> Option<&mut OpenTurn> {
        self.0.iter_mut().rfind(|turn| turn.at == at && turn.session == *session)
    }
}

impl Model {
    pub(super) fn begin_turn(
        &mut self,
        Prompt { session, text }: Prompt,
        branch: Option<Branch>,
        now: Timestamp,
    ) -> Timestamp {
        // The time tells a session's turns apart, so it has to be the same after a restart.
        let at = now.as_stored();
        self.save_turn(OpenTurn { session, at, prompt: text, branch, id: None, moved_head: None });
        at
    }

    /// When the session's present turn began. A call that follows no known prompt begins a turn itself.
    pub(super) fn present_turn(&mut self, session: &SessionId, now: Timestamp) -> Timestamp {
        match self.turns.0.iter().rfind(|turn| turn.session == *session) {
            Some(turn) => turn.at,
            None => self.begin_turn(Prompt { session: session.clone(), text: None }, None, now),
        }
    }

    fn save_turn(&mut self, turn: OpenTurn) {
        self.unsaved.turns.push(turn.clone());
        self.turns.put(turn);
    }

    fn turn_of(&mut self, call: &Call) -> Option<OpenTurn> {
        self.turns.find(&call.agent.session, call.turn?).cloned()
    }

    /// The id of the call's turn. A turn's first entry gives it that id, and puts it in the index.
    pub(super) fn turn_for_entry(&mut self, call: &Call, entry: u64) -> Option<u64> {
        let turn = self.turn_of(call)?;
        if turn.id.is_none() {
            self.store_turn(OpenTurn { id: Some(entry), ..turn.clone() });
        }
        turn.id.or(Some(entry))
    }

    /// Puts the changes since the call began in its turn, though not down to it, so that `undo` names them.
    pub(super) fn note_unfinished(&mut self, call: &Arc<Call>) {
        for path in &self.undecided {
            let steps = self.records.get_mut(path).map(|record| record.open_steps()).unwrap_or_default();
            for step in
                steps.iter_mut().filter(|step| step.written.last >= call.started && step.restore.is_none())
            {
                step.unfinished_call = Some(call.clone());
            }
        }
    }

    /// `first_heads` has the commits that HEADs were at before they moved during the call.
    pub(super) fn note_head_moves(
        &mut self,
        call: &Call,
        first_heads: &BTreeMap<RelPath, Option<String>>,
        has_changed_files: bool,
    ) {
        let has_moved = |(top, from): &(&RelPath, &Option<String>)| {
            let now = self.repositories.0.get(*top).and_then(|repository| repository.commit());
            // A HEAD also appears when git works again, or when a repository is cloned into the project.
            let is_move = from.is_some() || (top.is_empty() && call.runs_git());
            is_move && now.is_some() && now != from.as_deref()
        };
        let Some((top, from)) = first_heads.iter().find(has_moved) else { return };
        let Some(mut turn) = self.turn_of(call) else { return };
        let branch = if top.is_empty() { turn.branch.clone() } else { None };
        turn.moved_head.get_or_insert(HeadMove { repository: top.clone(), from: from.clone(), branch });
        // A change from one commit to another makes no entry, but `undo` must not pass over its turn.
        if turn.id.is_none() && has_changed_files {
            self.last_entry += 1;
            turn.id = Some(self.last_entry);
        }
        self.store_turn(turn);
    }

    fn store_turn(&mut self, turn: OpenTurn) {
        if let OpenTurn { id: Some(id), session, at, prompt, moved_head, .. } = turn.clone() {
            let row = Turn { id, session, at, prompt, branch: None, moved_head, dropped: 0 };
            self.effects.push(Effect::Append(IndexRow::Turn(row)));
        }
        self.save_turn(turn);
    }
}
