//! What a hook tells the server, in terms that are the same for every agent.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

pub use crate::project::work::{CallKind, edits::Replacement};
use crate::project::{
    history::RestoreKind,
    work::{Discard, GitCommand},
};

/// A hook gives up after this long. With the start and the end of its process, that stays within two seconds.
pub const HOOK_TIME: Duration = Duration::from_millis(1900);
/// The history keeps so much of a prompt.
pub const PROMPT_CHARS: usize = 60;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Event {
    /// What others are told that its changes are `by`.
    pub agent: String,
    pub session: String,
    pub subagent: Option<String>,
    /// When the hook began. A busy server may get to the event only after the agent has gone on.
    pub at: SystemTime,
    /// Whether an `AfterBatch` says when the model has read the results of its calls.
    pub has_batches: bool,
    pub step: Step,
    /// The start of the prompt that comes with the step, with keys masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The session works in another checkout, and a call of its has reached into this one. It gets no news from here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_visit: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Step {
    /// `has_context` is true if the model remembers earlier steps, as when it is resumed or forked.
    Start {
        has_context: bool,
    },
    /// The start of the session that `/clear` makes.
    StartAfterClear,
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
    End,
    EndByClear,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Call {
    pub id: String,
    /// It is the same for a call that is repeated.
    pub fingerprint: String,
    pub kind: CallKind,
    /// The command, or else the tool's name.
    pub text: String,
    /// It leaves something running.
    pub is_background: bool,
    pub files: Vec<FileUse>,
    /// Its git commands, if any of them may discard.
    pub git: Vec<GitCommand<PathBuf>>,
    /// It gives a file with a secret's name to a program that writes another file.
    pub copies_secret: bool,
    /// It writes only through this command of Tidings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreKind>,
    /// The folders in which it runs programs that may write. Only the hook's process has this, and the next.
    #[serde(skip)]
    pub folders: Vec<PathBuf>,
    /// The words of a call that may write, as paths. Most of them name no file.
    #[serde(skip)]
    pub mentions: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FileUse {
    /// Absolute.
    pub path: PathBuf,
    pub how: Use,
    pub certainty: Certainty,
    /// What a tool says that the file held just before it wrote.
    pub original: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Use {
    /// A tool says that it showed all of it.
    ReadWhole,
    /// Something that prints files was given it. The output says how much was shown.
    Read,
    /// Its name is in the command or in the output, so some of it may have been shown.
    Mention,
    /// With the new text, if that is known.
    Replace(Option<String>),
    Edit(Vec<Replacement>),
    /// A change in place that is not spelt out, as by `sed -i` or `>>`.
    Modify,
    Delete,
    MoveAway,
    Discard(Discard),
}

impl Use {
    pub fn writes(&self) -> bool {
        !matches!(self, Self::ReadWhole | Self::Read | Self::Mention)
    }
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
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Verdict {
    Silence,
    /// Either text may be empty.
    Tell {
        for_model: String,
        for_person: String,
    },
    Block(String),
}
