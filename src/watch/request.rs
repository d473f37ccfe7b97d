//! What a watch is asked to cover.

use std::{os::unix::ffi::OsStrExt, path::Path};

use crate::roots::uri;

/// A watch as its creator asked for it.
#[derive(Clone, Debug)]
pub struct Descriptor {
    pub uri: String,
    pub recursive: bool,
    pub includes: Option<Vec<String>>,
    pub excludes: Option<Vec<String>>,
    pub may_be_missing: bool,
}

/// What to watch: on the [host](crate::Host::watch), or on a [client](crate::Client::watch).
#[derive(Clone, Debug)]
#[must_use]
pub struct WatchRequest(pub(crate) Descriptor);

impl WatchRequest {
    /// Watches a file, or a folder and its direct children, named by a `file:` URI.
    pub fn new(uri: impl Into<String>) -> Self {
        Self(Descriptor {
            uri: uri.into(),
            recursive: false,
            includes: None,
            excludes: None,
            may_be_missing: false,
        })
    }

    /// Watches a file, or a folder and its direct children. A relative path starts at the current folder.
    pub fn path(path: impl AsRef<Path>) -> Self {
        let absolute = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into());
        Self::new(uri::from_path(absolute.as_os_str().as_bytes()))
    }

    /// Watches everything below the folder.
    pub fn recursive(mut self) -> Self {
        self.0.recursive = true;
        self
    }

    /// Accepts a path that does not exist yet, and reports it when it is created.
    pub fn allow_missing(mut self) -> Self {
        self.0.may_be_missing = true;
        self
    }

    /// Reports only the paths that match this glob or path. Call it again to include more.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.0.includes.get_or_insert_default().push(pattern.into());
        self
    }

    /// Leaves out what matches this glob or path.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.0.excludes.get_or_insert_default().push(pattern.into());
        self
    }
}
