//! Whose each line of a file's work is. It does no I/O.

use std::sync::Arc;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::lines::LineKey;
use crate::news::authors::{AgentId, SessionId};

const MAX_SHARES: usize = 64;
const MAX_LINES: usize = 50_000;

/// Who wrote a line, as far as that is known. Its JSON is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Author {
    /// The line came during a call, with no sign that the call wrote it.
    Unknown,
    #[serde(untagged)]
    Agent(Arc<Writer>),
    /// A person, or several authors together.
    #[default]
    #[serde(untagged)]
    Other,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writer {
    #[serde(flatten)]
    pub session: SessionId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<Arc<str>>,
    #[serde(default)]
    pub degree: Degree,
}

/// How good the evidence is that an agent wrote a line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Degree {
    #[default]
    Sure,
    /// The line is probably the agent's, and is only formatting. So little is lost if that is wrong.
    Formatting,
    Probable,
}

/// The agent that makes a call.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub agent: &'a AgentId,
    /// The sessions that its own has taken over from by `/clear`.
    pub cleared: &'a [SessionId],
}

/// Whose a line is, from a caller's point of view. The further down, the less it is the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership {
    /// For a session's main agent, that includes its subagents' work.
    Own(Degree),
    /// The caller is a subagent, and its parent or a sibling wrote the line.
    SameSession(Degree),
    BeforeClear(Degree),
    Unknown,
    Others,
}

impl Ownership {
    pub fn is_guarded(self, is_through_git: bool) -> bool {
        match self {
            Self::Own(_) => false,
            Self::SameSession(_) | Self::BeforeClear(_) => is_through_git,
            Self::Unknown | Self::Others => true,
        }
    }

    /// Whether the caller may discard the line without a word, even in the history.
    pub fn is_free(self) -> bool {
        matches!(self, Self::Own(Degree::Sure | Degree::Formatting))
    }
}

impl Author {
    pub fn of_agent(AgentId { session, subagent }: &AgentId, degree: Degree) -> Self {
        Self::Agent(Arc::new(Writer { session: session.clone(), subagent: subagent.clone(), degree }))
    }

    pub fn agent(&self) -> Option<AgentId> {
        let Self::Agent(writer) = self else { return None };
        Some(AgentId { session: writer.session.clone(), subagent: writer.subagent.clone() })
    }

    pub fn is(&self, session: &SessionId) -> bool {
        matches!(self, Self::Agent(writer) if writer.session == *session)
    }

    pub fn ownership(&self, Caller { agent, cleared }: Caller<'_>) -> Ownership {
        let writer = match self {
            Self::Agent(writer) => writer,
            Self::Unknown => return Ownership::Unknown,
            Self::Other => return Ownership::Others,
        };
        if writer.session == agent.session && (agent.subagent.is_none() || writer.subagent == agent.subagent)
        {
            Ownership::Own(writer.degree)
        } else if writer.session == agent.session {
            Ownership::SameSession(writer.degree)
        } else if cleared.contains(&writer.session) {
            Ownership::BeforeClear(writer.degree)
        } else {
            Ownership::Others
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Share {
    author: Author,
    lines: HashSet<LineKey>,
}

/// It remembers lines that have gone as well, so that they keep their author when they come back.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LineAuthors {
    /// Of the lines that are in no share. For a new file it is whoever made it.
    pub default: Author,
    /// The one that was added to longest ago comes first.
    shares: Vec<Share>,
}

impl LineAuthors {
    pub fn remembered(&self, line: LineKey) -> Option<&Author> {
        self.shares.iter().find(|share| share.lines.contains(&line)).map(|share| &share.author)
    }

    pub fn of(&self, line: LineKey) -> &Author {
        self.remembered(line).unwrap_or(&self.default)
    }

    /// Whether it says nothing that would not be assumed.
    pub fn is_blank(&self) -> bool {
        self.default == Author::Other && self.shares.is_empty()
    }

    /// Everyone who may have a line.
    pub fn all(&self) -> impl Iterator<Item = &Author> {
        self.shares.iter().map(|share| &share.author).chain([&self.default])
    }

    pub fn set(&mut self, line: LineKey, author: &Author) {
        if self.of(line) != author {
            self.remember(line, author);
        }
    }

    /// As `set`, and it holds even if the default changes.
    pub fn remember(&mut self, line: LineKey, author: &Author) {
        for share in &mut self.shares {
            share.lines.remove(&line);
        }
        let mut share = match self.shares.iter().position(|share| share.author == *author) {
            Some(index) => self.shares.remove(index),
            None => Share { author: author.clone(), lines: HashSet::default() },
        };
        share.lines.insert(line);
        self.shares.reserve_exact(1);
        self.shares.push(share);
    }

    /// Forgets what is beyond the limits, which errs towards lines being someone else's.
    pub fn trim(&mut self, present: &HashSet<LineKey>) {
        let count = |shares: &[Share]| shares.iter().map(|share| share.lines.len()).sum::<usize>();
        if count(&self.shares) > MAX_LINES {
            for share in &mut self.shares {
                share.lines.retain(|line| present.contains(line));
            }
        }
        self.shares.retain(|share| !share.lines.is_empty());
        while self.shares.len() > MAX_SHARES || count(&self.shares) > MAX_LINES {
            self.shares.remove(0);
            self.default = Author::Other;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_authors_that_release_0_3_stored_are_read() {
        let claude = Author::of_agent(&AgentId::main("claude", "s"), Degree::Sure);
        let stored: [Author; 2] = serde_json::from_str(r#"[null, {"agent": "claude", "id": "s"}]"#).unwrap();
        assert_eq!(stored, [Author::Other, claude]);
        let all =
            [Author::Other, Author::Unknown, Author::of_agent(&AgentId::main("a", "s"), Degree::Probable)];
        assert_eq!(serde_json::from_str::<[Author; 3]>(&serde_json::to_string(&all).unwrap()).unwrap(), all);
    }
}
