//! The files of one commit. It does no I/O.

use std::{fmt, ops::Range};

use serde::{Deserialize, Serialize};

use super::spellings::Spellings;

/// The id that git gives a file's content. In JSON it is hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlobId(pub gix_hash::ObjectId);

/// A file as a commit or the index has it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blob {
    pub id: BlobId,
    pub mode: u32,
}

/// Paths are relative to the top of the work tree. They are packed, since there may be millions.
pub struct Tree {
    pub commit: String,
    paths: Vec<u8>,
    /// Sorted by path.
    files: Vec<(Range<usize>, Blob)>,
    pub spellings: Spellings,
}

impl Tree {
    /// The files must be sorted by path.
    pub fn new<'a>(commit: String, files: impl IntoIterator<Item = (&'a [u8], Blob)>) -> Self {
        let mut tree = Self { commit, paths: Vec::new(), files: Vec::new(), spellings: Spellings::default() };
        for (path, blob) in files {
            let start = tree.paths.len();
            tree.paths.extend_from_slice(path);
            tree.files.push((start..tree.paths.len(), blob));
        }
        tree
    }

    /// `listing` is what `git ls-tree -r -z` prints, which is sorted by the bytes of the whole path.
    pub fn parse(commit: String, listing: &[u8]) -> Self {
        Self::new(commit, listing.split(|&byte| byte == 0).filter_map(parse_row))
    }

    /// Gives each path the spelling that it has on the disk.
    pub fn spelled(self, spellings: Spellings) -> Self {
        if spellings.is_empty() {
            return Self { spellings, ..self };
        }
        let mut files = Vec::from_iter(self.files().map(|(path, blob)| (spellings.on_disk(path), blob)));
        files.sort_unstable_by_key(|(path, _)| *path);
        let tree = Self::new(self.commit.clone(), files);
        Self { spellings, ..tree }
    }

    pub fn get(&self, path: &[u8]) -> Option<Blob> {
        let position = self.files.binary_search_by(|(range, _)| self.paths[range.clone()].cmp(path)).ok()?;
        Some(self.files[position].1)
    }

    pub fn files(&self) -> impl Iterator<Item = (&[u8], Blob)> {
        self.files.iter().map(|(range, blob)| (&self.paths[range.clone()], *blob))
    }

    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        self.files.iter().map(|(range, _)| &self.paths[range.clone()])
    }
}

/// A row is `MODE blob ID`, a tab, and the path. A submodule is a commit, and is left out.
fn parse_row(row: &[u8]) -> Option<(&[u8], Blob)> {
    let (fields, path) = row.split_at(memchr::memchr(b'\t', row)?);
    let (mode, id) = str::from_utf8(fields).ok()?.split_once(" blob ")?;
    Some((&path[1..], Blob { id: BlobId(id.parse().ok()?), mode: u32::from_str_radix(mode, 8).ok()? }))
}

impl BlobId {
    /// The id that git would give these bytes, in the repository that this id is from.
    pub fn of_other_bytes(self, bytes: &[u8]) -> Option<Self> {
        let mut hasher = gix_hash::hasher(self.0.kind());
        hasher.update(format!("blob {}\0", bytes.len()).as_bytes());
        hasher.update(bytes);
        hasher.try_finalize().ok().map(Self)
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl Serialize for BlobId {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for BlobId {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map(Self).map_err(serde::de::Error::custom)
    }
}
