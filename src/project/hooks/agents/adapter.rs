//! What differs between agents.

use std::path::PathBuf;

use super::Invocation;
use crate::project::hooks::event::{Step, Verdict};

pub struct Adapter {
    /// Also its program's.
    pub name: &'static str,
    /// Where its hooks go, from the top of a project.
    pub project_file: &'static str,
    /// Its folder in the home, and where the hooks go in that.
    pub user_file: (&'static str, &'static str),
    /// The variable that moves that folder, and the way from its value to there.
    pub user_variable: (&'static str, &'static str),
    /// What a project has if it is set up for this agent.
    pub project_marker: &'static str,
    pub setup: Setup,
    /// What the user still has to do after `init`.
    pub trust_step: Option<&'static str>,
    /// The variable that holds the folder that the agent started in.
    pub start_variable: Option<&'static str>,
    /// Whether an event says when the model has been given the results of a batch of calls.
    pub has_batches: bool,
    /// `None` for an event that is of no concern, or comes from another program.
    pub parse: fn(&str) -> serde_json::Result<Option<Parsed>>,
    /// What the hook prints, given the event's name.
    pub render: fn(&str, Verdict) -> serde_json::Result<String>,
}

pub enum Setup {
    /// The hooks go among the user's other settings.
    Settings {
        /// Each comes with the tools that it is for, unless it is for all.
        events: &'static [(&'static str, Option<&'static str>)],
        /// Five seconds, in the agent's unit.
        timeout: u32,
    },
    /// The file is Tidings' own.
    OwnFile(fn(&Invocation) -> String),
}

/// One event of an agent's.
pub struct Parsed {
    pub event_name: String,
    pub session: String,
    pub subagent: Option<String>,
    pub cwd: PathBuf,
    pub step: Step,
    /// The whole prompt, if one comes with the step.
    pub prompt: Option<String>,
}
