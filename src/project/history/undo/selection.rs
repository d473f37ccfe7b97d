//! Which entries an undo or a redo is of, and the reasons to refuse it.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use serde::Deserialize;

use super::{Direction, UndoError, files::changes_anything};
use crate::{
    common::{limits::LIVE_SESSION_TIME, report::Timestamp},
    git::checkout::head_of,
    news::authors::AgentId,
    project::history::{
        archive::{History, STATE},
        entry::Entry,
        listing::Listing,
        project_files::as_path,
        turn::{Branch, HeadMove, Turn},
        view::TurnSummary,
    },
};

/// Codex does not report a patch that has failed, so a file tool counts as running only for this long.
const FILE_TOOL_TIME: Duration = Duration::from_secs(10);

/// What the user has asked for.
#[derive(Clone, Copy)]
pub struct Selection {
    /// Whether it is an undo or a redo.
    pub direction: Direction,
    /// An entry or a turn. `None` means the newest turn that is not undone.
    pub id: Option<u64>,
    /// All turns of that turn's session are meant.
    pub is_whole_session: bool,
}

/// Why an undo or a redo is not done.
#[derive(Debug)]
pub enum Refusal {
    /// No turn has changed files, or all are undone.
    NoTurn,
    /// No entry or turn has this id.
    UnknownId(u64),
    /// This entry is a save, an undo, or from release 0.3.
    OutsideTurns(u64),
    /// The turn is undone already or, for a redo, is not undone.
    NothingToDo(TurnSummary),
    /// A session has changed files since another's turn began, so it is not clear which turn is meant.
    Ambiguous {
        /// The one that changed a file last.
        newest: TurnSummary,
        /// The other session's.
        other: TurnSummary,
    },
    /// One of the turn's calls has not reported back.
    CallRunning(TurnSummary),
    /// HEAD moved during the turn, and is not back where it was.
    MovedHead {
        /// The turn.
        turn: TurnSummary,
        /// The top of the work tree, relative to the project.
        repository: PathBuf,
        /// `None` if there was no commit before.
        from: Option<String>,
        /// What was checked out before the turn, if that is known.
        branch: Option<Branch>,
        /// The same is checked out now.
        is_same_branch: bool,
    },
    /// Something else is checked out now.
    BranchChanged {
        /// The turn.
        turn: TurnSummary,
        /// What was checked out then.
        branch: Branch,
    },
}

impl From<Refusal> for UndoError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

/// Both lists are oldest first.
pub struct Selected<'a> {
    pub turns: Vec<&'a Turn>,
    pub entries: Vec<&'a Entry>,
}

/// The entries of each turn that are to be changed.
type EntriesByTurn<'a> = HashMap<u64, Vec<&'a Entry>>;

impl Selection {
    pub(super) fn apply_to(self, listing: &Listing) -> Result<Selected<'_>, UndoError> {
        let Listing { index, undone } = listing;
        let is_wanted = |turn: u64, id: u64| undone.includes(turn, id) == (self.direction == Direction::Redo);
        let mut by_turn = EntriesByTurn::new();
        // A turn that has only moved HEAD has no entries.
        for turn in
            index.turns.values().filter(|turn| turn.moved_head.is_some() && is_wanted(turn.id, turn.id))
        {
            by_turn.entry(turn.id).or_default();
        }
        for entry in &index.entries {
            if let Some(turn) = index.turn_of(entry).filter(|turn| is_wanted(turn.id, entry.id)) {
                by_turn.entry(turn.id).or_default().push(entry);
            }
        }
        let named = match self.id {
            Some(id) => turn_with(id, listing)?,
            None => newest_turn(&by_turn, listing)?,
        };
        let goes_along = |turn: &Turn| match self.direction {
            Direction::Undo => self.is_whole_session && turn.session == named.session,
            Direction::Redo => undone.were_undone_together(turn.id, named.id),
        };
        let mut selected = Selected { turns: Vec::new(), entries: Vec::new() };
        for turn in index.turns.values().filter(|turn| turn.id == named.id || goes_along(turn)) {
            if let Some(entries) = by_turn.remove(&turn.id) {
                selected.turns.push(turn);
                selected.entries.extend(entries);
            }
        }
        if selected.turns.is_empty() {
            return Err(Refusal::NothingToDo(named.summary()).into());
        }
        selected.entries.sort_by_key(|entry| entry.id);
        Ok(selected)
    }
}

fn turn_with(id: u64, Listing { index, .. }: &Listing) -> Result<&Turn, UndoError> {
    match index.entry(id) {
        Some(entry) => index.turn_of(entry).ok_or(Refusal::OutsideTurns(id).into()),
        None => index.turns.get(&id).ok_or(Refusal::UnknownId(id).into()),
    }
}

fn newest_turn<'a>(
    by_turn: &EntriesByTurn<'a>,
    Listing { index, .. }: &'a Listing,
) -> Result<&'a Turn, UndoError> {
    let mut turns = Vec::new();
    for (id, entries) in by_turn {
        turns.extend(index.turns.get(id).map(|turn| (turn, entries)));
    }
    turns.sort_by_key(|(turn, entries)| entries.last().map_or(turn.id, |last| last.id));
    // A turn that has made a file and removed it again has changed nothing.
    let mut newest_first = turns
        .into_iter()
        .rev()
        .filter(|(turn, entries)| turn.moved_head.is_some() || changes_anything(entries));
    let (newest, _) = newest_first.next().ok_or(Refusal::NoTurn)?;
    let has_changed_since =
        |entries: &[&Entry]| entries.iter().any(|entry| entry.at >= newest.at && entry.by.is_some());
    let mut overlapping =
        newest_first.take_while(|(_, entries)| entries.last().is_none_or(|last| last.at >= newest.at));
    match overlapping.find(|(other, entries)| other.session != newest.session && has_changed_since(entries)) {
        Some((other, _)) => {
            Err(Refusal::Ambiguous { newest: newest.summary(), other: other.summary() }.into())
        }
        None => Ok(newest),
    }
}

/// The one kind of row of the server's state that is read here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum StateRow {
    Calls(Vec<RunningCall>),
}

#[derive(Deserialize)]
struct RunningCall {
    agent: AgentId,
    started: Timestamp,
    /// When its turn began.
    turn: Option<Timestamp>,
    kind: CallKind,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
enum CallKind {
    FileTool,
    #[serde(other)]
    Command,
}

impl RunningCall {
    fn has_failed(&self, entries: &[&Entry]) -> bool {
        let is_overtaken = entries.last().is_some_and(|last| last.at > self.started);
        self.kind == CallKind::FileTool
            && (is_overtaken || Timestamp::now().since(self.started) > FILE_TOOL_TIME)
    }
}

impl History {
    /// Fails if the session or the repository is in no state for an undo. True if a call never reported back.
    pub(super) fn check_state(&self, selected: &Selected<'_>, is_watched: bool) -> Result<bool, UndoError> {
        let mut calls = self.rows_of(STATE)?.pop().map_or(Vec::new(), |StateRow::Calls(calls)| calls);
        calls.retain(|call| !call.has_failed(&selected.entries));
        let branch_now = Branch::of(head_of(&self.root));
        let mut has_unfinished_call = false;
        let mut has_moved_head = false;
        for turn in &selected.turns {
            // Going back to before a session's first move of HEAD takes back its later moves too.
            let mut refusal =
                if has_moved_head { None } else { self.refusal_by_git(turn, branch_now.as_ref()) };
            has_moved_head |= turn.moved_head.is_some();
            for call in
                calls.iter().filter(|call| call.agent.session == turn.session && call.turn == Some(turn.at))
            {
                has_unfinished_call = true;
                if is_watched && Timestamp::now().since(call.started) < LIVE_SESSION_TIME {
                    refusal = Some(Refusal::CallRunning(turn.summary()));
                }
            }
            if let Some(refusal) = refusal {
                return Err(refusal.into());
            }
        }
        Ok(has_unfinished_call)
    }

    fn refusal_by_git(&self, turn: &Turn, branch_now: Option<&Branch>) -> Option<Refusal> {
        if let Some(HeadMove { repository, from, branch }) = turn.moved_head.clone() {
            let now = head_of(&self.absolute(&repository)).map(|head| head.commit);
            if now.is_some() && now == from {
                return None;
            }
            let is_same_branch = branch.is_some() && branch.as_ref() == branch_now;
            let repository = as_path(&repository).into();
            return Some(Refusal::MovedHead {
                turn: turn.summary(),
                repository,
                from,
                branch,
                is_same_branch,
            });
        }
        let branch = turn.branch.clone().filter(|then| Some(then) != branch_now)?;
        Some(Refusal::BranchChanged { turn: turn.summary(), branch })
    }
}
