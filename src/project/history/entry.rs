//! The entries of the index, and the versions of files that they name. Their JSON is a stored format.

use std::{collections::BTreeMap, fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};

use super::restore_log::RestoreKind;
use crate::{
    common::report::Timestamp,
    git::tree::{Blob, BlobId},
    roots::{FileStamp, RelPath},
};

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
    /// The turn of that call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) turn: Option<u64>,
    /// The command of Tidings that made these changes, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) restore: Option<RestoreKind>,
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
    /// All of that work was probably the discarding agent's own.
    #[serde(default, rename = "probablyOwn", skip_serializing_if = "std::ops::Not::not")]
    pub probably_own: bool,
    /// It may hold secrets, so it is never quoted.
    pub private: bool,
    /// The change is only probably that of the entry's agent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub probable: bool,
    /// Known where work was discarded or stashed, except in the entries of release 0.3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<WorkBase>,
}

/// What the work in a file was made on.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkBase {
    /// `None` for a new file.
    pub version: Option<Version>,
}

/// One content of a file. It is shared, since the keeper, the model and a job all hold each file's versions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version(Arc<VersionFields>);

impl Deref for Version {
    type Target = VersionFields;

    fn deref(&self) -> &VersionFields {
        &self.0
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionFields {
    /// With the kind of file, as `stat` has it. A link's content is its target.
    pub mode: u32,
    #[serde(flatten)]
    pub source: Source,
}

/// Where a version's bytes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "in", rename_all = "lowercase")]
pub enum Source {
    History {
        hash: ObjectId,
        size: u64,
        /// Git's id for this content, if the file is tracked. It shows when a commit has taken the content in.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        blob: Option<BlobId>,
    },
    Git {
        /// The top of its work tree, which is not the project's for a submodule.
        repository: RelPath,
        blob: BlobId,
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
    Ignored,
    /// It was kept, but its copy no longer has the right bytes.
    Damaged,
}

impl Entry {
    /// An entry that belongs to no call.
    pub(crate) fn new(id: u64, at: Timestamp, files: Vec<ChangedFile>) -> Self {
        Self { id, at, by: None, call: None, turn: None, restore: None, files }
    }
}

impl Version {
    pub fn new(mode: u32, source: Source) -> Self {
        Self(Arc::new(VersionFields { mode, source }))
    }

    pub fn in_git(repository: &RelPath, blob: Blob) -> Self {
        Self::new(blob.mode, Source::Git { repository: repository.clone(), blob: blob.id })
    }

    /// A blob whose mode does not matter, since it is only compared.
    pub fn of_blob(repository: &RelPath, id: BlobId) -> Self {
        Self::in_git(repository, Blob { id, mode: 0o100644 })
    }

    pub fn not_kept(file: &FileStamp, why: NotKept) -> Self {
        Self::new(file.mode, Source::Nowhere { why, size: file.size, stamp: file.identity() })
    }

    pub fn is_in_git(&self) -> bool {
        matches!(self.source, Source::Git { .. })
    }

    pub fn is_ignored(&self) -> bool {
        self.why_not_kept() == Some(NotKept::Ignored)
    }

    /// `None` for a version in git, whose size only git knows.
    pub fn size(&self) -> Option<u64> {
        match self.source {
            Source::History { size, .. } | Source::Nowhere { size, .. } => Some(size),
            Source::Git { .. } => None,
        }
    }

    /// Git's id for the content, where that is known.
    pub fn blob(&self) -> Option<BlobId> {
        match self.source {
            Source::History { blob, .. } => blob,
            Source::Git { blob, .. } => Some(blob),
            Source::Nowhere { .. } => None,
        }
    }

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
            (Source::History { hash, .. }, Source::History { hash: other_hash, .. }) => hash == other_hash,
            _ => one.blob().is_some() && one.blob() == other.blob(),
        }
    }
}

impl ChangedFile {
    /// A change that discards nothing, and has no count of lines.
    pub fn new(path: RelPath, before: Option<Version>, after: Option<Version>) -> Self {
        Self {
            path,
            before,
            after,
            added: 0,
            removed: 0,
            discarded: false,
            probably_own: false,
            private: false,
            probable: false,
            base: None,
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let base = self.base.iter().flat_map(|base| &base.version);
        self.before.iter().chain(&self.after).chain(base).filter_map(Version::object)
    }
}

/// The changes of these entries, which are oldest first, by path and then in order.
///
/// A change that begins where the one before it ended is joined to that one, so a file has several only if someone
/// else changed it in between. A change that comes to nothing is left out.
pub fn joined_changes<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<ChangedFile> {
    let mut by_path = BTreeMap::<&RelPath, Vec<ChangedFile>>::new();
    for next in entries.flat_map(|entry| &entry.files) {
        let changes = by_path.entry(&next.path).or_default();
        match changes.last_mut().filter(|last| Version::is_same(last.after.as_ref(), next.before.as_ref())) {
            Some(last) => {
                last.after = next.after.clone();
                last.added += next.added;
                last.removed += next.removed;
                last.discarded |= next.discarded;
                last.private |= next.private;
                last.probable |= next.probable;
            }
            None => changes.push(next.clone()),
        }
    }
    let changes = by_path.into_values().flatten();
    changes.filter(|change| !Version::is_same(change.before.as_ref(), change.after.as_ref())).collect()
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
            Self::Ignored => "it is ignored",
            Self::Damaged => "its copy in the history is damaged",
        })
    }
}
