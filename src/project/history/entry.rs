//! The entries of the index, and the versions of files that they name. Their JSON is a stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Deref,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::{
    common::report::Timestamp,
    git::tree::{Blob, BlobId},
    roots::{FileStamp, RelPath},
};

/// A line of the index.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum IndexRow {
    Entry(Entry),
    /// Work has turned out to be gone with these files of an earlier entry, as when a stash is dropped.
    Discarded {
        entry: u64,
        paths: BTreeSet<RelPath>,
        #[serde(default, rename = "probablyOwn", skip_serializing_if = "std::ops::Not::not")]
        probably_own: bool,
    },
    /// This row stands for the entries that have been dropped, so that no id is given out twice.
    LastId(u64),
}

/// The entries that the rows come to, oldest first. Of two rows with one id, the later one counts.
pub fn entries_in(rows: Vec<IndexRow>) -> Vec<Entry> {
    let mut entries = BTreeMap::new();
    for row in rows {
        match row {
            IndexRow::Entry(entry) => {
                entries.insert(entry.id, entry);
            }
            IndexRow::Discarded { entry, paths, probably_own } => {
                let files = entries.get_mut(&entry).into_iter().flat_map(|entry| &mut entry.files);
                for file in files.filter(|file| paths.contains(&file.path)) {
                    file.probably_own = probably_own && (file.probably_own || !file.discarded);
                    file.discarded = true;
                }
            }
            IndexRow::LastId(_) => {}
        }
    }
    entries.into_values().collect()
}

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
    /// All of that work was probably the discarding agent's own.
    #[serde(default, rename = "probablyOwn", skip_serializing_if = "std::ops::Not::not")]
    pub probably_own: bool,
    /// It may hold secrets, so it is never quoted.
    pub private: bool,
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
            Self::Ignored => "it is ignored",
            Self::Damaged => "its copy in the history is damaged",
        })
    }
}
