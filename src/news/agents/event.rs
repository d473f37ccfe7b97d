//! What a hook tells the server, in terms that are the same for every agent.
//!
//! The command compiles this file too, so it imports nothing of the library's.

use std::{path::PathBuf, time::SystemTime};

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Event {
    /// What others are told that its changes are `by`.
    pub agent: String,
    pub reader: String,
    /// When the hook began. A busy server may get to the event only after the agent has gone on.
    pub at: SystemTime,
    pub step: Step,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Step {
    Start {
        is_resumed: bool,
    },
    Prompt,
    BeforeCall {
        call: Call,
        is_guarded: bool,
    },
    /// `output` is what the model was shown. `is_heard` is false where the agent would drop the news.
    AfterCall {
        call: Call,
        output: String,
        is_heard: bool,
    },
    /// Those of these calls that have not reported back were denied or refused.
    AfterBatch {
        calls: Vec<String>,
    },
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Call {
    pub id: String,
    /// A shell command may write more than it names.
    pub is_command: bool,
    pub files: Vec<FileUse>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FileUse {
    /// Absolute.
    pub path: PathBuf,
    pub how: Use,
    pub certainty: Certainty,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Use {
    Read,
    ReadPart,
    /// With the new text, if that is known.
    Replace(Option<String>),
    /// With the replacements, if they are known.
    Edit(Vec<Replacement>),
    Delete,
    MoveAway,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Replacement {
    pub old: String,
    pub new: String,
    pub is_everywhere: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Certainty {
    Sure,
    /// That part of the command may not run.
    Conditional,
    /// The command's folder is not known, so the path may be another file's.
    Guessed,
}

/// It counts only once the hook has confirmed it, unless it is silence.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Silence,
    Tell(String),
    Block(String),
}
