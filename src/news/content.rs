//! What the ledger keeps versions of, and what a version is.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{git::GitHead, roots::RelPath};

pub type Hash = [u8; 32];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Head,
    Resource(Arc<str>),
    /// A path, after the index of its root.
    File(usize, RelPath),
}

impl Key {
    pub fn path(&self) -> Option<&RelPath> {
        if let Self::File(_, path) = self { Some(path) } else { None }
    }
}

/// The order of the variants is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    Absent,
    /// It may well exist, but is no part of the project.
    Ignored,
    Hash(Hash),
    /// The digest of a file's stamp, for one that is too large, unreadable, or not hashed yet.
    Stamp(u64),
    /// Something was there, and it is not known what. It differs from everything.
    Unknown,
    /// Nothing was there or, perhaps, something was. It differs from everything too.
    MaybeAbsent,
    /// The branch, and the commit.
    Head(Arc<(Option<String>, String)>),
}

impl Content {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::Hash(blake3::hash(bytes).into())
    }

    /// Never equal to a file that holds the same bytes.
    pub fn of_link(target: &[u8]) -> Self {
        Self::Hash(blake3::derive_key("tidings link target", target))
    }

    /// No value is empty, so this differs from every one. It is part of the stored format.
    pub fn of_unreadable_resource() -> Self {
        Self::of_bytes(b"")
    }

    pub fn of_head(head: Option<GitHead>) -> Self {
        head.map_or(Self::Absent, |GitHead { branch, commit }| Self::Head(Arc::new((branch, commit))))
    }

    pub fn head(&self) -> Option<GitHead> {
        let Self::Head(head) = self else { return None };
        Some(GitHead { branch: head.0.clone(), commit: head.1.clone() })
    }

    pub fn hash(&self) -> Option<&Hash> {
        if let Self::Hash(hash) = self { Some(hash) } else { None }
    }

    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Absent | Self::Ignored)
    }

    /// Whether a reader that knows this has nothing to learn from `now`.
    pub fn is_same_as(&self, now: &Observed) -> bool {
        match (self, &now.content) {
            (Self::Unknown | Self::MaybeAbsent, _) => false,
            (Self::Stamp(digest), content) if !content.is_nothing() => *digest == now.digest,
            (known, content) => known == content || (known.is_nothing() && content.is_nothing()),
        }
    }
}

/// Something as it was last looked at.
#[derive(Clone, Debug, PartialEq)]
pub struct Observed {
    pub content: Content,
    /// Of a file's stamp.
    pub digest: u64,
    pub size: u64,
    pub mode: Mode,
}

/// Whether a file's owner may run it. A change of that is no news, but makes a result stale.
///
/// The order of the variants is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// It is no file, or has not been looked at yet.
    #[default]
    Unknown,
    Plain,
    Executable,
}

impl From<Content> for Observed {
    fn from(content: Content) -> Self {
        Self { content, digest: 0, size: 0, mode: Mode::Unknown }
    }
}
