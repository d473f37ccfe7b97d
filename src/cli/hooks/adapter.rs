//! What differs between agents, and the part of their hooks' input that does not.

use std::path::{Path, PathBuf};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    claude, codex,
    event::{Call, Certainty, FileUse, Step, Use},
    gemini,
};

/// More of a call's output is not searched for the files that it read.
const OUTPUT_BYTES: usize = 1024 * 1024;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
}

impl Agent {
    pub fn adapter(self) -> &'static Adapter {
        match self {
            Self::Claude => &claude::ADAPTER,
            Self::Codex => &codex::ADAPTER,
            Self::Gemini => &gemini::ADAPTER,
        }
    }
}

pub struct Adapter {
    /// Also its program's, and with a dot before it, its settings folder's.
    pub name: &'static str,
    pub settings_file: &'static str,
    /// The variable that moves the user's settings folder, and the way from its value to there.
    pub settings_variable: (&'static str, &'static str),
    /// The variable that holds the folder that the agent started in.
    pub start_variable: Option<&'static str>,
    /// The events to hook, each with the tools that it is for, unless it is for all.
    pub events: &'static [(&'static str, Option<&'static str>)],
    /// Five seconds, in the agent's unit.
    pub timeout: u32,
    /// What the user still has to do after `init`.
    pub trust_step: &'static str,
    /// `None` for an event that is of no concern.
    pub step: fn(&Input) -> Option<Step>,
}

#[derive(Deserialize)]
pub struct Input {
    pub hook_event_name: String,
    pub session_id: String,
    pub agent_id: Option<String>,
    pub cwd: PathBuf,
    pub source: Option<String>,
    #[serde(default)]
    pub tool_name: String,
    pub tool_use_id: Option<String>,
    tool_input: Option<Box<RawValue>>,
    tool_response: Option<Box<RawValue>>,
    pub error: Option<Box<RawValue>>,
    #[serde(default)]
    pub tool_calls: Vec<BatchedCall>,
}

#[derive(Deserialize)]
pub struct BatchedCall {
    pub tool_use_id: String,
}

/// `None` for a shape that is not known, which is no reason to hold back the news.
pub fn typed<T: DeserializeOwned>(json: &Option<Box<RawValue>>) -> Option<T> {
    serde_json::from_str(json.as_ref()?.get()).ok()
}

impl Input {
    pub fn arguments<T: DeserializeOwned>(&self) -> Option<T> {
        typed(&self.tool_input)
    }

    pub fn response<T: DeserializeOwned>(&self) -> Option<T> {
        typed(&self.tool_response)
    }

    pub fn start(&self) -> Step {
        Step::Start { is_resumed: self.source.as_deref() == Some("resume") }
    }

    pub fn file(&self, path: impl AsRef<Path>, how: Use) -> FileUse {
        FileUse { path: self.cwd.join(path), how, certainty: Certainty::Sure }
    }

    /// A call that has no id is known by its arguments.
    pub fn call(&self, is_command: bool, files: Option<Vec<FileUse>>) -> Call {
        let by_arguments =
            || blake3::hash(self.tool_input.as_ref().map_or("", |json| json.get()).as_bytes()).to_string();
        Call {
            id: self.tool_use_id.clone().unwrap_or_else(by_arguments),
            is_command,
            files: files.unwrap_or_default(),
        }
    }
}

pub fn before(call: Call) -> Step {
    Step::BeforeCall { call, is_guarded: true }
}

pub fn after(call: Call, mut output: String, is_heard: bool) -> Step {
    let has_reads = call.files.iter().any(|file| file.how == Use::Read);
    output.truncate(output.floor_char_boundary(if has_reads { OUTPUT_BYTES } else { 0 }));
    Step::AfterCall { call, output, is_heard }
}
