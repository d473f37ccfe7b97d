//! The shape of Claude Code's hooks, which Codex and Gemini CLI have taken over.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    adapter::Parsed,
    calls::{RawJson, Tool, typed},
};
use crate::project::hooks::event::{Step, Verdict};

#[derive(Deserialize)]
pub struct Input {
    pub hook_event_name: String,
    pub session_id: String,
    pub agent_id: Option<String>,
    pub cwd: PathBuf,
    source: Option<String>,
    reason: Option<String>,
    prompt: RawJson,
    #[serde(default)]
    pub tool_name: String,
    tool_use_id: Option<String>,
    tool_input: RawJson,
    pub tool_response: RawJson,
    pub error: RawJson,
    #[serde(default)]
    pub tool_calls: Vec<BatchedCall>,
    /// Codex only looks the call over, and asks again before it runs it.
    #[serde(default)]
    pub review_only: bool,
    /// Codex runs the call on another machine.
    #[serde(default)]
    pub tool_target_is_remote: bool,
}

#[derive(Deserialize)]
pub struct BatchedCall {
    pub tool_use_id: String,
}

impl Input {
    pub fn tool(&self) -> Tool<'_> {
        Tool {
            name: &self.tool_name,
            id: self.tool_use_id.as_deref(),
            arguments: &self.tool_input,
            cwd: &self.cwd,
        }
    }

    pub fn start(&self) -> Step {
        match self.source.as_deref() {
            Some("clear") => Step::StartAfterClear,
            source => Step::Start { has_context: !matches!(source, None | Some("startup")) },
        }
    }

    pub fn end(&self) -> Step {
        if self.reason.as_deref() == Some("clear") { Step::EndByClear } else { Step::End }
    }

    pub fn into_parsed(self, step: Option<Step>) -> Option<Parsed> {
        Some(Parsed {
            event_name: self.hook_event_name,
            session: self.session_id,
            subagent: self.agent_id,
            cwd: self.cwd,
            step: step?,
            prompt: typed(&self.prompt),
        })
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Output<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    hook_specific_output: Option<ForModel<'a>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    system_message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ForModel<'a> {
    hook_event_name: &'a str,
    additional_context: String,
}

#[derive(Serialize)]
struct Denial {
    decision: &'static str,
    reason: String,
}

pub fn render(hook_event_name: &str, verdict: Verdict) -> serde_json::Result<String> {
    match verdict {
        Verdict::Silence => Ok(String::new()),
        Verdict::Block(reason) => serde_json::to_string(&Denial { decision: "block", reason }),
        Verdict::Tell { for_model, for_person } => serde_json::to_string(&Output {
            hook_specific_output: (!for_model.is_empty())
                .then_some(ForModel { hook_event_name, additional_context: for_model }),
            system_message: for_person,
        }),
    }
}
