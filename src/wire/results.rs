//! What `tidings run` and `tidings wait` say to the server, under `/runs` and `/results`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::common::run_result::{OUTPUT_BYTES, RunResult, RunState, tail};

/// Tells one run of a name from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunId(pub Arc<str>);

/// A command is about to start.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BeginRun {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// Only the files that match these make the result stale.
    #[serde(default)]
    pub include: Vec<String>,
    /// The files that match these do not.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// The caller will run it again whenever it is stale.
    #[serde(default)]
    pub is_watching: bool,
}

/// The answer to `BeginRun`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RunBegun {
    /// What the run's later calls name it by.
    pub run: RunId,
}

/// `tidings run` is alive. The server holds this call for up to a second.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Heartbeat {
    /// The run that is going on, if one is.
    pub run: Option<RunId>,
    /// The caller will run it again whenever it is stale.
    #[serde(default)]
    pub is_watching: bool,
}

/// The answer to a `Heartbeat`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatAnswer {
    /// The result is stale or gone, and the files are quiet. During a run: that run is sure to end stale.
    pub is_due: bool,
}

/// A command has ended.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EndRun {
    /// From `RunBegun`.
    pub run: RunId,
    /// It is null if the run was interrupted.
    pub exit_code: Option<i32>,
    /// How long it took.
    pub seconds: f64,
    /// The end of what it printed.
    pub output: String,
}

/// The answer to `EndRun`.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunEnded {
    /// Present if no run is due until the next change, with the files that kept changing during runs.
    pub paused_by: Option<Vec<String>>,
    /// The first files that were written during the run, and so make it stale.
    pub written: Vec<String>,
}

/// How a wait for a result ended.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Awaited {
    /// It is false if the time ran out while a run was going on or due.
    pub is_settled: bool,
    /// The result as it is now.
    pub result: RunResult,
}
