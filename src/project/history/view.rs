//! Entries as people are shown them.

use std::{path::PathBuf, sync::Arc};

use serde::Serialize;

use super::{
    entry::{ChangedFile, Entry, Version},
    restore_log::RestoreKind,
    turn::Turn,
};
use crate::{common::report::Timestamp, news::NewsKind};

/// A turn, without its entries.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TurnSummary {
    /// What `tidings undo` takes.
    pub id: u64,
    /// When its prompt came.
    pub at: Timestamp,
    /// The session's short name.
    pub session: String,
    /// The start of the prompt, with keys masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// HEAD moved during one of its commands, so git has to take that back first.
    pub has_moved_head: bool,
}

/// An entry, without its versions.
#[derive(Serialize, schemars::JsonSchema)]
pub struct EntrySummary {
    /// What `tidings restore` takes.
    pub id: u64,
    /// When its last file changed.
    pub at: Timestamp,
    /// The agent whose call it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Arc<str>>,
    /// The call's first line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The session of that call, as `AGENT:ID`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The turn of that call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u64>,
    /// The command of Tidings that made these changes, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreKind>,
    /// `tidings undo` has taken it back.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
    /// The folder of the removed worktree whose history has this entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// By path.
    pub files: Vec<FileSummary>,
}

/// One file of an entry.
#[derive(Serialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSummary {
    /// Relative to the project.
    pub path: String,
    /// What happened to it.
    #[serde(rename = "type")]
    pub kind: NewsKind,
    /// How many lines came.
    pub added: usize,
    /// How many lines went.
    pub removed: usize,
    /// Someone's uncommitted work went.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub discarded: bool,
    /// That work was probably the agent's own, so nobody was told.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probably_own: bool,
    /// The change is only probably that of the entry's agent.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probable: bool,
    /// The file became ignored, so its later versions are not kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignored: bool,
    /// Why it cannot be brought back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_kept: Option<String>,
    /// The hunks of a unified diff, if one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// Why there is none, though one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_diff: Option<String>,
}

impl Entry {
    /// Leaves only the files at or below these paths, which are relative to the project. None means all.
    pub fn keep_paths(&mut self, paths: &[PathBuf]) {
        let is_below = |file: &ChangedFile, base: &PathBuf| {
            crate::roots::path::below(&file.path, base.as_os_str().as_encoded_bytes()).is_some()
        };
        self.files.retain(|file| paths.is_empty() || paths.iter().any(|base| is_below(file, base)));
    }

    /// Leaves only the files in which work was discarded, and the empty new files that were deleted along with them.
    pub fn keep_lost(&mut self) {
        let has_loss = self.files.iter().any(|file| file.discarded);
        self.files.retain(|file| file.discarded || (has_loss && file.is_empty_and_deleted()));
    }

    /// Leaves out the files whose work was probably the agent's own, unless there are no others. Returns how many.
    pub fn prefer_others_work(&mut self) -> usize {
        let count = self.files.len();
        if self.files.iter().any(|file| file.discarded && !file.probably_own) {
            self.files.retain(|file| !file.probably_own);
        }
        count - self.files.len()
    }

    /// Whether no file is left.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }
}

impl FileSummary {
    /// Sorts others' lost work first, and then the agent's own.
    pub fn rank(&self) -> (bool, bool) {
        (!self.discarded, self.probably_own)
    }
}

impl Turn {
    /// The turn as people are shown it.
    pub fn summary(&self) -> TurnSummary {
        TurnSummary {
            id: self.id,
            at: self.at,
            session: self.short_session_name(),
            prompt: self.prompt.clone(),
            has_moved_head: self.moved_head.is_some(),
        }
    }
}

impl ChangedFile {
    /// Such a file has no lines to lose, but `__init__.py` is missed all the same.
    fn is_empty_and_deleted(&self) -> bool {
        self.after.is_none() && self.before.as_ref().is_some_and(|before| before.size() == Some(0))
    }

    pub(super) fn summary(&self) -> FileSummary {
        FileSummary {
            path: String::from_utf8_lossy(&self.path).into_owned(),
            kind: match (&self.before, &self.after) {
                (None, _) => NewsKind::Added,
                (_, None) => NewsKind::Deleted,
                _ => NewsKind::Updated,
            },
            added: self.added,
            removed: self.removed,
            discarded: self.discarded,
            probably_own: self.probably_own,
            probable: self.probable,
            ignored: self.after.as_ref().is_some_and(Version::is_ignored),
            not_kept: self.before.as_ref().and_then(Version::why_not_kept).map(|why| why.to_string()),
            diff: None,
            no_diff: None,
        }
    }
}
