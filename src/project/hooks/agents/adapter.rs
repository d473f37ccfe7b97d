//! What differs between agents.

use std::path::PathBuf;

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

/// How an agent is to run the hook.
pub struct Invocation {
    /// Where to look for `tidings` after the `PATH`. `$HOME` stands for the home folder.
    pub folders: Vec<String>,
    pub has_guard: bool,
}

impl Invocation {
    /// Without Tidings it does nothing, and says nothing.
    pub fn shell_command(&self, agent: &str, is_before_tool: bool) -> String {
        let in_quotes = |folder: &String| match folder.strip_prefix("$HOME") {
            Some(inside) => format!("$HOME{inside}"),
            None => folder.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$").replace('`', "\\`"),
        };
        let folders = Vec::from_iter(self.folders.iter().map(in_quotes)).join(":");
        // Codex asks again about each hook that changes, so only the one that guards has the flag.
        let flag = if is_before_tool && !self.has_guard { " --no-guard" } else { "" };
        format!("PATH=\"$PATH:{folders}\" tidings hook {agent}{flag} 2>/dev/null || true")
    }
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
