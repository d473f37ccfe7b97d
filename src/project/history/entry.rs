//! What the index holds. Its JSON is a stored format.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{common::report::Timestamp, roots::RelPath};

/// What one call changed, or what changed between calls.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Its number. None is given out twice.
    pub id: u64,
    pub(crate) at: Timestamp,
    /// The agent whose call it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) by: Option<Arc<str>>,
    /// The call's first line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) call: Option<String>,
    pub(crate) files: Vec<ChangedFile>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: RelPath,
    /// `None` where there was no file.
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// In lines.
    pub added: usize,
    pub removed: usize,
    /// Someone's uncommitted work went with this change.
    pub discarded: bool,
    /// It may hold secrets, so it is never quoted.
    pub private: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// With the kind of file, as `stat` has it. A link's content is its target.
    pub mode: u32,
    #[serde(flatten)]
    pub source: Source,
}

/// Where a version's bytes are. Equal sources mean equal bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "in", rename_all = "lowercase")]
pub enum Source {
    History {
        hash: ObjectId,
        size: u64,
    },
    Git {
        /// The top of its work tree, which is not the project's for a submodule.
        repository: RelPath,
        blob: String,
    },
    Nowhere {
        why: NotKept,
        size: u64,
        /// A digest of its inode, size and mtime, which tells it from other versions.
        stamp: u64,
    },
}

/// The BLAKE3 hash of a version's bytes, which is also the name of their file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId(pub blake3::Hash);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NotKept {
    TooLarge,
    NoRoom,
    Unreadable,
    Unwritable,
    /// It changed again before the server got to it.
    Missed,
}

impl Version {
    pub fn is_link(&self) -> bool {
        rustix::fs::FileType::from_raw_mode(self.mode as _).is_symlink()
    }

    pub fn object(&self) -> Option<ObjectId> {
        if let Source::History { hash, .. } = self.source { Some(hash) } else { None }
    }

    pub fn why_not_kept(&self) -> Option<NotKept> {
        if let Source::Nowhere { why, .. } = self.source { Some(why) } else { None }
    }

    /// Whether two states of a path have the same content. A mode is not content.
    pub fn is_same(one: Option<&Self>, other: Option<&Self>) -> bool {
        let (Some(one), Some(other)) = (one, other) else { return one.is_none() && other.is_none() };
        match (&one.source, &other.source) {
            _ if one.is_link() != other.is_link() => false,
            (Source::Nowhere { stamp, .. }, Source::Nowhere { stamp: other_stamp, .. }) => {
                stamp == other_stamp
            }
            (source, other_source) => source == other_source,
        }
    }
}

impl ChangedFile {
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        [&self.before, &self.after].into_iter().flatten().filter_map(Version::object)
    }
}

impl ObjectId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes))
    }
}

impl Serialize for ObjectId {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for ObjectId {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for NotKept {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::TooLarge => "it is over the limit of 16 MiB",
            Self::NoRoom => "other uncommitted files take all the room that the history has for them",
            Self::Unreadable => "it could not be read",
            Self::Unwritable => "the history could not be written to",
            Self::Missed => "it changed again before it could be read",
        })
    }
}
