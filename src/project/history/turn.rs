//! A turn: all that an agent and its subagents do between two prompts. Its JSON is a stored format.

use serde::{Deserialize, Serialize};

use crate::{common::report::Timestamp, news::authors::SessionId};

/// A session's short name ends in so many characters of its id.
const SHORT_ID_CHARS: usize = 6;

/// A turn that has changed files. No other turn is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    /// The id of its first entry, or an id that no entry has.
    pub id: u64,
    pub(crate) session: SessionId,
    /// When its prompt came.
    pub at: Timestamp,
    /// The start of the prompt, with keys masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// What was checked out when it first changed a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) branch: Option<Branch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) moved_head: Option<HeadMove>,
    /// How many of its changes the history has dropped.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) dropped: usize,
}

/// What a work tree has checked out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Branch {
    /// The branch of this name.
    Named(String),
    /// A commit, on no branch.
    Detached,
}

/// HEAD has moved during one of a turn's commands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeadMove {
    /// The top of the work tree.
    pub repository: crate::roots::RelPath,
    /// The commit that HEAD was at before. `None` if there was none yet.
    pub from: Option<String>,
    /// What was checked out there when the turn began, if that is known.
    pub branch: Option<Branch>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Branch {
    /// `None` outside git, and where only the `git` program can tell, as with a reftable.
    pub(crate) fn of(head: Option<crate::git::GitHead>) -> Option<Self> {
        Some(head?.branch.map_or(Self::Detached, Self::Named))
    }
}

impl Turn {
    /// The session's name in `tidings status`.
    pub fn session_name(&self) -> String {
        format!("{}:{}", self.session.agent, self.session.id)
    }

    /// The agent, and the end of the session's id. The start of an id is a time for Codex and OpenCode.
    pub fn short_session_name(&self) -> String {
        let SessionId { agent, id } = &self.session;
        let start = id.char_indices().rev().nth(SHORT_ID_CHARS - 1).map_or(0, |(start, _)| start);
        format!("{agent}-{}", &id[start..])
    }

    /// Whether `name` is its session's name, short name or id, or its agent's name.
    pub fn is_of(&self, name: &str) -> bool {
        let SessionId { agent, id } = &self.session;
        name == &**agent || name == &**id || name == self.short_session_name() || name == self.session_name()
    }
}
