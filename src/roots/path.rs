//! Paths below a root, as bytes.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Names joined by `/`, with no `.` or `..`. The root itself is the empty path.
///
/// Paths sort by their bytes, so a folder sorts before everything in it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelPath(Arc<[u8]>);

impl RelPath {
    pub fn join(&self, name: &[u8]) -> Self {
        if self.is_empty() {
            return name.into();
        }
        Self([self, &b"/"[..], name].concat().into())
    }

    /// A map's entries at this path and below it.
    #[cfg(feature = "news")]
    pub fn within<'a, V>(
        &self,
        map: &'a std::collections::BTreeMap<Self, V>,
    ) -> impl Iterator<Item = (&'a Self, &'a V)> + use<'a, V> {
        map.get_key_value(self).into_iter().chain(map.range(self.descendants()))
    }

    /// The bounds of the paths strictly below this one, for a sorted map.
    pub fn descendants(&self) -> (std::ops::Bound<Self>, std::ops::Bound<Self>) {
        use std::ops::Bound::{Excluded, Unbounded};
        if self.is_empty() {
            return (Excluded(self.clone()), Unbounded);
        }
        let ending_in = |last: u8| Self(self.iter().copied().chain([last]).collect());
        (Excluded(ending_in(b'/')), Excluded(ending_in(b'/' + 1)))
    }
}

/// A path's folder and its name. The root has neither.
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    match memchr::memrchr(b'/', path) {
        Some(slash) => Some((&path[..slash], &path[slash + 1..])),
        None => (!path.is_empty()).then_some((b"", path)),
    }
}

/// The path itself, then each folder above it, ending with the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |path| split(path).map(|(folder, _)| folder))
}

/// `path` relative to `base`, if it is `base` or lies below it.
pub fn below<'a>(path: &'a [u8], base: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(base)? {
        rest if base.is_empty() || rest.is_empty() => Some(rest),
        rest => rest.strip_prefix(b"/"),
    }
}

/// Where `way` leads from a folder, going by its names alone. `None` if that is above the root.
#[cfg(feature = "news")]
pub fn resolve(folder: &[u8], way: &[u8]) -> Option<RelPath> {
    let mut kept = Vec::new();
    for name in names(folder).chain(names(way)) {
        match name {
            b"." => {}
            b".." => kept.truncate(kept.len().checked_sub(1)?),
            name => kept.push(name),
        }
    }
    Some(kept.join(&b'/').as_slice().into())
}

const TEMPORARY_PREFIX: &[u8] = b".tidings-tmp-";

/// For what is being written. No listing or watch shows such a name.
pub fn temporary_name() -> Vec<u8> {
    [TEMPORARY_PREFIX, uuid::Uuid::new_v4().simple().to_string().as_bytes()].concat()
}

/// As `temporary_name`, and always the same for one path.
#[cfg(feature = "news")]
pub fn temporary_name_for(path: &[u8]) -> Vec<u8> {
    let id = uuid::Uuid::from_u128(xxhash_rust::xxh3::xxh3_128(path));
    [TEMPORARY_PREFIX, id.simple().to_string().as_bytes()].concat()
}

pub fn is_temporary(name: &[u8]) -> bool {
    name.strip_prefix(TEMPORARY_PREFIX).is_some_and(|id| id.len() == uuid::fmt::Simple::LENGTH)
}

pub fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

impl From<&[u8]> for RelPath {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl From<&str> for RelPath {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl Deref for RelPath {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for RelPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// A string, or an array of bytes if it is not UTF-8.
impl Serialize for RelPath {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self) {
            Ok(text) => to.serialize_str(text),
            Err(_) => to.serialize_bytes(self),
        }
    }
}

impl<'de> Deserialize<'de> for RelPath {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Text(String),
            Bytes(Vec<u8>),
        }
        Ok(match Written::deserialize(from)? {
            Written::Text(text) => text.as_str().into(),
            Written::Bytes(bytes) => bytes.as_slice().into(),
        })
    }
}

impl fmt::Debug for RelPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "\"{}\"", self.escape_ascii())
    }
}
