//! An agent's call that may write, and what it is told afterwards.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::edits::Replacement;
use crate::{
    common::report::Timestamp,
    news::{authors::AgentId, content::Content},
    project::history::NotKept,
    roots::{
        RelPath,
        path::{ancestors, split},
    },
};

const MAX_TITLE_CHARS: usize = 200;

/// What a call can do to files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CallKind {
    /// It writes nothing.
    Reading,
    /// It writes only the files that it names.
    FileTool,
    /// A shell command, or a tool that may do anything.
    Command,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub agent: AgentId,
    pub id: String,
    pub kind: CallKind,
    pub started: Timestamp,
    /// The files and folders that it plainly writes.
    pub written: BTreeSet<RelPath>,
    /// It repeats a call that was stopped for these, so the agent knows what it does to them.
    pub excused: BTreeSet<RelPath>,
    /// It leaves something running.
    pub is_background: bool,
    /// The command, or the tool's name. It is not stored, since it may hold a secret.
    #[serde(skip)]
    pub text: String,
    /// It names a file that may hold secrets.
    pub is_private: bool,
}

impl Call {
    pub fn writes(&self, path: &[u8]) -> bool {
        ancestors(path).any(|above| self.written.contains(above))
    }

    /// Whether the file's name is anywhere in it.
    pub fn mentions(&self, path: &[u8]) -> bool {
        let name = split(path).map_or(path, |(_, name)| name);
        self.written.contains(path) || memchr::memmem::find(self.text.as_bytes(), name).is_some()
    }

    /// Its first line. Where that may hold a secret, only its first word.
    pub fn title(&self, has_private_files: bool) -> Option<String> {
        let line = self.text.lines().map(str::trim).find(|line| !line.is_empty())?;
        if self.kind == CallKind::Command && (self.is_private || has_private_files) {
            return Some(format!("{} …", line.split([' ', '=']).next()?));
        }
        Some(line.chars().take(MAX_TITLE_CHARS).collect())
    }
}

/// What is known of a call only once it is over.
pub struct CallEnd {
    /// When its hook began.
    pub at: Timestamp,
    /// By then the server had heard of all its writes, so a later one is not the call's.
    pub caught_up_at: Timestamp,
    /// What a file tool says that it wrote.
    pub writes: Vec<ToolWrite>,
    pub session_started: Timestamp,
}

pub struct ToolWrite {
    pub path: RelPath,
    pub kind: WriteKind,
    /// What the tool found in the file.
    pub original: Option<String>,
}

pub enum WriteKind {
    Text(String),
    Edits(Vec<Replacement>),
    Unspecified,
}

/// A change that a call made, on good evidence.
pub struct OwnChange {
    pub path: RelPath,
    /// `None` if it was as committed when the call began, and so has no hash here.
    pub before: Option<Content>,
    pub after: Content,
    pub before_text: Option<Arc<str>>,
    pub after_text: Option<Arc<str>>,
    pub provenance: Provenance,
}

/// Whose the lines are that a change put in a file. A call can bring back others' lines, or move them there.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    #[default]
    Own,
    /// Some are others', and the session has read all of those.
    OthersRead,
    OthersUnread,
}

/// Something that an agent has to hear.
pub struct Report {
    pub to: AgentId,
    pub finding: Finding,
}

#[derive(Clone)]
pub enum Finding {
    /// Work that was not its own went during its call.
    Loss { certainty: LossCertainty, files: Vec<LostFile> },
    /// Its commit took in what others did to these files during the session.
    Committed(Vec<RelPath>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LossCertainty {
    /// The call discarded the work.
    Sure,
    /// The work went while the call ran, and someone else may have done it.
    DuringCall,
    /// The work may live on somewhere. Git failed, or too much changed to follow every line.
    Unchecked,
}

#[derive(Clone)]
pub struct LostFile {
    pub path: RelPath,
    pub is_deleted: bool,
    /// `None` for a file that has no lines to go by.
    pub lines: Option<usize>,
    /// The entry that has it.
    pub entry: Result<u64, NotKept>,
    pub is_excused: bool,
}
