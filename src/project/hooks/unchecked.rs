//! What happens to a call that the guard could not check in full. It is never passed in silence.

use std::collections::HashMap;

use actix::Addr;

use super::{
    activity::{Handling, UnreadBlock},
    actor::{AgentEvent, AskUnchecked, HooksActor, Note},
    block::{Block, Intent},
    event::{Call, Verdict},
    guard::GuardedFile,
};
use crate::{
    news::{
        Unavailable,
        authors::{AgentId, Attribution},
        content::Key,
    },
    project::{
        history::History,
        work::{Assessment, AtRisk, Doubt, Target, Threat},
    },
    supervise::blocking,
};

const STOPPED: &str = "Tidings stopped this call: it could not check in time whether the call would destroy changes that are not yours. \
    It is still reading the project, or waiting for git.\n\
    Nothing was run. Look at `git status` and `git diff` for changes that you did not make. To go ahead, repeat the call.";
const LATE: &str = "the check was not finished in time";

pub struct UncheckedCall<'a> {
    pub agent: &'a AgentId,
    pub call: &'a Call,
    pub targets: Vec<Target>,
    pub agents: &'a Addr<HooksActor>,
    pub history: &'a History,
}

impl UncheckedCall<'_> {
    /// `early` is what the history said of the call before news had listed the project.
    pub async fn verdict(self, doubt: Doubt, early: Option<Assessment>) -> Result<Verdict, Unavailable> {
        let mut early =
            early.unwrap_or(Assessment { doubt: Some(Doubt::Unfinished), ..Assessment::default() });
        let doubt = if doubt == Doubt::Unfinished { early.doubt.take() } else { Some(doubt) };
        // Only the full check looks for ignored secrets among what git would delete.
        let is_cleared = doubt.is_none() && early.at_risk.is_empty() && early.deleted_whole.is_empty();
        // Only news knows whether the session has read a file, which would excuse replacing it.
        early.at_risk.retain(|file| !file.is_replaced);
        let (cause, may_stop) = match doubt {
            // Waiting would not help, and stopping every call would make the agent useless.
            Some(Doubt::Git(cause)) => (cause.to_string(), false),
            _ if is_cleared || self.targets.is_empty() => return Ok(Verdict::Silence),
            None => (LATE.into(), !early.at_risk.is_empty() || !early.deleted_whole.is_empty()),
            Some(Doubt::Unfinished) => {
                (LATE.into(), self.targets.iter().any(|target| !matches!(target.threat, Threat::Replace(_))))
            }
        };
        let question = AskUnchecked {
            agent: self.agent.clone(),
            id: self.call.id.clone(),
            fingerprint: self.call.fingerprint.clone(),
            may_stop,
            cause: cause.clone(),
        };
        match self.agents.send(question).await? {
            Handling::Stop if early.at_risk.is_empty() => Ok(Verdict::Block(STOPPED.into())),
            Handling::Stop => Ok(self.block_for(early)),
            Handling::Pass { tells_person } => Ok(self.pass(cause, tells_person).await),
        }
    }

    /// A block without what news would add to it, which is the diffs.
    fn block_for(&self, Assessment { at_risk, own_files, .. }: Assessment) -> Verdict {
        let mut files = Vec::new();
        for AtRisk { path, content, is_new, lines, by, ownership, .. } in at_risk {
            let by = by.map(|agent| Attribution::of_other_agent(&agent, Some(self.agent)));
            let key = Key::File(0, path);
            files.push(GuardedFile {
                key,
                content,
                is_new,
                lines,
                by,
                ownership,
                is_lone_secret: false,
                last_read_text: None,
                is_seen: false,
            });
        }
        let is_discard = self.targets.iter().any(|target| matches!(target.threat, Threat::Discard(_)));
        let intent = if is_discard { Intent::Discard(own_files) } else { Intent::Write };
        let block = Block::new(files, HashMap::new(), &intent);
        let unread = UnreadBlock {
            call_id: self.call.id.clone(),
            fingerprint: self.call.fingerprint.clone(),
            files: block.contents(),
        };
        self.agents.do_send(Note(self.agent.clone(), AgentEvent::Blocked(unread)));
        Verdict::Block(block.reason)
    }

    async fn pass(&self, cause: String, tells_person: bool) -> Verdict {
        let for_person = unguarded_line(&self.agent.session.agent, &cause);
        let history = self.history.clone();
        if let Err(cause) = blocking(move || history.note_unguarded_call(&cause)).await {
            tracing::warn!(cause = cause.to_string(), "an unguarded call cannot be counted");
        }
        if tells_person { Verdict::Tell { for_model: String::new(), for_person } } else { Verdict::Silence }
    }
}

/// What the person is told of a call that goes ahead unchecked.
pub fn unguarded_line(agent: &str, cause: &str) -> String {
    let cause = String::from_iter(cause.chars().filter(|character| !character.is_control()).take(300));
    format!(
        "Tidings could not check a call of {agent}'s, so it goes ahead unguarded ({cause}). See `tidings status -p`."
    )
}
