//! Which agent made a change, as far as that is known. It does no I/O.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::content::{Content, Observed};

/// So many of a file's latest changes are remembered.
const MAX_CHANGES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SessionId {
    /// The program, such as `claude`.
    pub agent: Arc<str>,
    pub id: Arc<str>,
}

/// A session's main agent, or one of its subagents. Each is a reader of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AgentId {
    pub session: SessionId,
    pub subagent: Option<Arc<str>>,
}

impl AgentId {
    #[cfg(test)]
    pub fn main(agent: &str, session: &str) -> Self {
        Self { session: SessionId { agent: agent.into(), id: session.into() }, subagent: None }
    }

    pub fn reader_name(&self) -> String {
        let SessionId { agent, id } = &self.session;
        match &self.subagent {
            Some(subagent) => format!("{agent}:{id}:{subagent}"),
            None => format!("{agent}:{id}"),
        }
    }
}

/// A file's latest changes, as far back as agents made them all.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authorship {
    /// Oldest first.
    changes: Vec<AgentChange>,
    result: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AgentChange {
    /// What the file held before.
    pub from: Content,
    pub by: AgentId,
    /// The agent brought back others' lines, or moved them here, so the content is not all its own.
    pub has_others_work: bool,
}

/// Who made all of a change, as one reader is told it.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribution {
    pub agent: Arc<str>,
    relation: Relation,
    /// As in `AgentChange`. The agent's name must then stand on no content.
    pub has_others_work: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Relation {
    Itself,
    OwnSession,
    SameProgram,
    Stranger,
}

impl Authorship {
    /// Adds a change to those before it, if it follows on from them.
    pub fn extended(earlier: Option<Self>, change: AgentChange, result: Content) -> Self {
        let mut changes = earlier
            .filter(|earlier| earlier.result == change.from)
            .map(|earlier| earlier.changes)
            .unwrap_or_default();
        changes.push(change);
        if changes.len() > MAX_CHANGES {
            // A version in the middle of one agent's run says the least.
            let inner = (1..changes.len()).find(|&index| changes[index].by == changes[index - 1].by);
            let removed = changes.remove(inner.unwrap_or(0));
            if let Some(index) = inner {
                changes[index - 1].has_others_work |= removed.has_others_work;
            }
        }
        Self { changes, result }
    }

    /// `None` unless one program made all of the change from `known` to `now`.
    pub fn attribute(
        &self,
        known: &Content,
        now: &Observed,
        reader: Option<&AgentId>,
    ) -> Option<Attribution> {
        let is_known = |content: &Content| {
            *content != Content::Unknown && (content == known || (content.is_nothing() && known.is_nothing()))
        };
        let start = self
            .changes
            .iter()
            .rposition(|change| is_known(&change.from))
            .filter(|_| self.result.is_same_as(now))?;
        let changes = &self.changes[start..];
        let authors = || changes.iter().map(|change| &change.by);
        let agent = &changes[0].by.session.agent;
        let relation = match reader {
            _ if authors().any(|author| author.session.agent != *agent) => return None,
            Some(reader) if authors().all(|author| author == reader) => Relation::Itself,
            Some(reader) if authors().all(|author| author.session == reader.session) => Relation::OwnSession,
            Some(reader) if authors().any(|author| author.session == reader.session) => return None,
            _ => Attribution::of_other_session(agent, reader).relation,
        };
        let has_others_work = changes.iter().any(|change| change.has_others_work);
        Some(Attribution { agent: agent.clone(), relation, has_others_work })
    }
}

impl Attribution {
    fn of_other_session(agent: &Arc<str>, reader: Option<&AgentId>) -> Self {
        let is_same_program = reader.is_some_and(|reader| reader.session.agent == *agent);
        Self {
            agent: agent.clone(),
            relation: if is_same_program { Relation::SameProgram } else { Relation::Stranger },
            has_others_work: false,
        }
    }

    pub fn of_other_agent(agent: &AgentId, reader: Option<&AgentId>) -> Self {
        let of_session = Self::of_other_session(&agent.session.agent, reader);
        if reader.is_some_and(|reader| reader.session == agent.session) {
            return Self { relation: Relation::OwnSession, ..of_session };
        }
        of_session
    }

    pub fn is_itself(&self) -> bool {
        self.relation == Relation::Itself
    }

    pub fn is_own_session(&self) -> bool {
        matches!(self.relation, Relation::Itself | Relation::OwnSession)
    }
}

/// An agent is never told its own name, since it would take the change for its own.
impl fmt::Display for Attribution {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let agent = self.agent.escape_default();
        match self.relation {
            Relation::Itself | Relation::OwnSession => write!(out, "another agent of this session"),
            Relation::SameProgram => write!(out, "another {agent} session"),
            Relation::Stranger => write!(out, "{agent}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_named_only_for_a_change_that_is_all_its_own() {
        let version = |number: u8| Content::of_bytes(&[number]);
        let codex = AgentId::main("codex", "s");
        let change = |from, by: &AgentId| AgentChange {
            from: version(from),
            by: by.clone(),
            has_others_work: from == 4,
        };
        let mut authorship = Authorship::extended(None, change(1, &AgentId::main("claude", "s")), version(2));
        for number in 2..20 {
            authorship = Authorship::extended(Some(authorship), change(number, &codex), version(number + 1));
        }
        let told = |known, now, reader: &AgentId| {
            authorship.attribute(&version(known), &version(now).into(), Some(reader))
        };
        let gemini = AgentId::main("gemini", "s");
        assert_eq!([told(0, 20, &gemini), told(1, 20, &gemini), told(2, 21, &gemini)], [None, None, None]);
        assert_eq!(told(2, 20, &gemini).unwrap().to_string(), "codex");
        assert_eq!(told(2, 20, &AgentId::main("codex", "t")).unwrap().to_string(), "another codex session");
        assert!(told(19, 20, &codex).unwrap().is_itself());
        assert_eq!([2, 19].map(|known| told(known, 20, &gemini).unwrap().has_others_work), [true, false]);
    }
}
