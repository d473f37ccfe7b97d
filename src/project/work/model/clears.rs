//! Which session has taken over from which by `/clear`. It does no I/O.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::news::authors::SessionId;

/// So many clears are remembered, and as many sessions that may be the next to be cleared.
const MAX_SESSIONS: usize = 64;

/// One half of a `/clear`. An agent reports the two apart, and neither names the other session.
pub enum Clear {
    Ended(SessionId),
    Began(SessionId),
}

/// Its JSON is a stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Clears {
    /// Each new session with the one that was cleared, newest first.
    successors: VecDeque<(SessionId, SessionId)>,
    /// The sessions that have ended by `/clear`, and have no successor yet.
    #[serde(skip)]
    ended: VecDeque<SessionId>,
    /// The sessions that have made calls, the latest first.
    #[serde(skip)]
    callers: VecDeque<SessionId>,
}

fn move_to_front(sessions: &mut VecDeque<SessionId>, session: &SessionId) {
    sessions.retain(|other| other != session);
    sessions.push_front(session.clone());
    sessions.truncate(MAX_SESSIONS);
}

impl Clears {
    pub fn note_call(&mut self, session: &SessionId) {
        move_to_front(&mut self.callers, session);
    }

    pub fn note(&mut self, clear: Clear) {
        let new = match clear {
            Clear::Ended(session) => return move_to_front(&mut self.ended, &session),
            Clear::Began(session) => session,
        };
        // Hooks that are set up twice report one start twice.
        if self.successors.iter().any(|(known, _)| *known == new) {
            return;
        }
        // Codex does not say which session it has cleared, so the one that made its latest call is taken.
        let mut candidates = self.ended.iter().chain(&self.callers);
        let Some(old) = candidates.find(|old| old.agent == new.agent && **old != new).cloned() else {
            return;
        };
        self.ended.retain(|session| *session != old);
        move_to_front(&mut self.callers, &new);
        self.successors.push_front((new, old));
        self.successors.truncate(MAX_SESSIONS);
    }

    /// The sessions that this one has taken over from, through any number of clears.
    pub fn before(&self, session: &SessionId) -> Vec<SessionId> {
        let mut cleared = Vec::new();
        let mut later = session;
        for (new, old) in &self.successors {
            if new == later {
                cleared.push(old.clone());
                later = old;
            }
        }
        cleared
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session(agent: &str, id: &str) -> SessionId {
        SessionId { agent: agent.into(), id: id.into() }
    }

    #[test]
    fn a_session_takes_over_from_the_one_that_was_cleared_and_from_no_other() {
        let [first, second, third, beside] = ["1", "2", "3", "beside"].map(|id| session("claude", id));
        let mut clears = Clears::default();
        for (old, new) in [(&first, &second), (&second, &third)] {
            clears.note(Clear::Ended(old.clone()));
            clears.note_call(&beside);
            clears.note(Clear::Began(new.clone()));
        }
        assert_eq!(clears.before(&third), [second, first]);
        assert_eq!(clears.before(&beside), []);

        clears.note_call(&session("codex", "old"));
        clears.note_call(&beside);
        clears.note(Clear::Began(session("codex", "new")));
        assert_eq!(clears.before(&session("codex", "new")), [session("codex", "old")]);
    }
}
