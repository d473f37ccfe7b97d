//! The value of a result: how a command's run went, and whether that still holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::common::{json::Json, report::Timestamp};

/// How much of the end of a run's output is kept.
pub const OUTPUT_BYTES: usize = 4000;

/// How far a run has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    /// The command has not ended.
    Running,
    /// It exited with 0.
    Passed,
    /// It exited with another code, or could not be started.
    Failed,
    /// `tidings run` itself died or was stopped.
    Interrupted,
}

/// The value of a resource that `tidings run` keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunResult {
    /// How far the run has got.
    pub state: RunState,
    /// It is null unless the run passed or failed.
    pub exit_code: Option<i32>,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// By the server's clock.
    pub started_at: Timestamp,
    /// How long it took. It is null until the command's end is known.
    pub seconds: Option<f64>,
    /// The last 4,000 bytes of stdout and stderr, without colours.
    pub output: String,
    /// Whether a file was written during the run, or differs from when the run began.
    pub stale: bool,
    /// The first 20 of those files that the token which ran it may read.
    pub changed: Vec<String>,
}

impl RunResult {
    /// `None` for any other value. A look at the start spares parsing those.
    pub(crate) fn of(value: &Json) -> Option<Self> {
        let bytes = value.bytes();
        if bytes.starts_with(br#"{"state":"#) { serde_json::from_slice(bytes).ok() } else { None }
    }

    /// How it went, as in "failed with exit code 1 in 4.2 s".
    pub fn outcome(&self) -> String {
        let time = self.seconds.map(|seconds| format!(" in {seconds:.1} s")).unwrap_or_default();
        match (self.state, self.exit_code) {
            (RunState::Running, _) => "is still running".into(),
            (RunState::Passed, _) => format!("passed{time}"),
            (RunState::Failed, Some(code)) => format!("failed with exit code {code}{time}"),
            (RunState::Failed, None) => format!("failed{time}"),
            (RunState::Interrupted, _) => "was interrupted".into(),
        }
    }

    /// Why it no longer holds, if it is stale. At most `most` files are named, and `show` makes a
    /// path fit for its reader.
    pub fn staleness(&self, most: usize, show: impl Fn(&str) -> String) -> Option<String> {
        let mut named = Vec::from_iter(self.changed.iter().take(most).map(|path| show(path))).join(", ");
        if self.changed.is_empty() {
            named += "files may have";
        } else if self.changed.len() > most {
            named += " and more";
        }
        self.stale.then(|| format!("it is stale, because {named} changed since it began"))
    }
}

/// The last whole characters of a text that fit in `bytes`.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
