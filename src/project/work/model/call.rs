//! An agent's call that may write, and what it is told afterwards.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    authors::{Caller, Ownership},
    edits::Replacement,
};
use crate::{
    common::report::Timestamp,
    git::is_named_as_secret,
    news::{
        authors::{AgentId, SessionId},
        content::Content,
    },
    project::history::{NotKept, RestoreKind},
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
    /// The sessions that its own has taken over from by `/clear`. The model fills this in.
    #[serde(default)]
    pub cleared: Vec<SessionId>,
    /// When its turn began. The model fills this in too.
    #[serde(default)]
    pub turn: Option<Timestamp>,
    /// The files and folders that it plainly writes, other than by discarding through git.
    pub written: BTreeSet<RelPath>,
    /// The files and folders within which its git commands may discard.
    #[serde(default)]
    pub discarded: BTreeSet<RelPath>,
    /// It repeats a call that was stopped for these, so the agent knows what it does to them.
    pub excused: BTreeSet<RelPath>,
    /// It leaves something running.
    pub is_background: bool,
    /// The command, or the tool's name. It is not stored, since it may hold a secret.
    #[serde(skip)]
    pub text: String,
    /// It writes a file that may hold secrets.
    pub is_private: bool,
    /// It gives a file with a secret's name to a program that writes another file, as `cp .env old` does.
    #[serde(default)]
    pub copies_secret: bool,
    /// It writes only through this command of Tidings.
    #[serde(default)]
    pub restore: Option<RestoreKind>,
}

impl Call {
    /// A call that names no file.
    pub fn new(agent: AgentId, id: String, kind: CallKind, text: String, started: Timestamp) -> Self {
        Self {
            agent,
            id,
            kind,
            started,
            cleared: Vec::new(),
            turn: None,
            written: BTreeSet::new(),
            discarded: BTreeSet::new(),
            excused: BTreeSet::new(),
            is_background: false,
            text,
            is_private: false,
            copies_secret: false,
            restore: None,
        }
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller { agent: &self.agent, cleared: &self.cleared }
    }

    pub fn writes(&self, path: &[u8]) -> bool {
        ancestors(path).any(|above| self.written.contains(above))
    }

    pub fn may_discard(&self, path: &[u8]) -> bool {
        ancestors(path).any(|above| self.discarded.contains(above))
    }

    /// Whether it plainly writes the file or its folder, or has the file's name anywhere in its text.
    pub fn mentions(&self, path: &[u8]) -> bool {
        self.writes(path) || self.has_word(split(path).map_or(path, |(_, name)| name))
    }

    pub fn runs_git(&self) -> bool {
        self.has_word(b"git")
    }

    /// `cart.py` is a word of `src/cart.py`, but not of `test_cart.py`.
    pub fn has_word(&self, word: &[u8]) -> bool {
        let text = self.text.as_bytes();
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        memchr::memmem::find_iter(text, word).any(|start| {
            !text[..start].last().is_some_and(|byte| is_in_name(byte) || *byte == b'.')
                && !text.get(start + word.len()).is_some_and(is_in_name)
        })
    }

    /// Its first line. Where that may hold a secret, only its first word.
    pub fn title(&self, has_private_files: bool) -> Option<String> {
        let line = self.text.lines().map(str::trim).find(|line| !line.is_empty())?;
        let mut names =
            self.text.split(|character: char| !character.is_alphanumeric() && !"._-".contains(character));
        let may_hold_secret =
            self.is_private || has_private_files || names.any(|name| is_named_as_secret(name.as_bytes()));
        if self.kind == CallKind::Command && may_hold_secret {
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
    /// The file is as HEAD has it, now that the call is over. The model fills this in.
    pub is_committed: bool,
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
    /// Its commit took in changes that were made during the session, and are not its own.
    Committed(Vec<(RelPath, Ownership)>),
    /// Another agent has stashed or destroyed its work.
    Taken { taker: Taker, files: Vec<LostFile> },
    /// Its work is back in these files, so it need no longer hear that the work was taken.
    Returned(Vec<RelPath>),
}

#[derive(Clone, PartialEq)]
pub struct Taker {
    pub agent: AgentId,
    /// The stash that holds the work. `None` if the work was destroyed.
    pub stash: Option<String>,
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
    /// Of the lost lines, that which is least the listener's own.
    pub ownership: Ownership,
}
