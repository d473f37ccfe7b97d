//! A reader's news, as callers get it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::git::GitHead;

/// The net changes since a news reader last asked.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct News {
    /// The reader's name.
    pub reader: String,
    /// This call made the reader, so nothing is known of what changed before it.
    pub fresh: bool,
    /// The whole news as text for a model. It is empty if there is no news.
    pub text: String,
    /// The changed files, at most 1,000. Those that the reader has seen come first, and the rest are sorted by path.
    pub files: Vec<FileNews>,
    /// How many more files there are.
    pub omitted: usize,
    /// The resources whose value differs.
    pub resources: Vec<ResourceNews>,
    /// Present if HEAD's branch or commit differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub git: Option<BranchNews>,
}

/// A file whose content differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct FileNews {
    /// Relative to the root, or absolute when there are several.
    pub path: String,
    /// What happened to it.
    #[serde(rename = "type")]
    pub kind: NewsKind,
    /// Where a moved file was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// In bytes, unless it was deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The agent that wrote it, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// For a seen text file, a unified diff from what the reader last knew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

/// A resource whose value differs.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct ResourceNews {
    /// Its name.
    pub name: String,
    /// What happened to it.
    #[serde(rename = "type")]
    pub kind: NewsKind,
    /// Its value, if that is under 500 bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Box<RawValue>>,
}

/// Where HEAD was, and where it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct BranchNews {
    /// As the reader last knew it.
    pub from: GitHead,
    /// As it is now.
    pub to: GitHead,
}

/// What happened to a file or a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum NewsKind {
    /// It was not there, or was ignored.
    Added,
    /// Its content differs.
    Updated,
    /// It is gone.
    Deleted,
    /// It left one path, and is at another with the same content.
    Moved,
}

impl fmt::Display for NewsKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}
