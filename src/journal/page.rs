//! A question to the journal, and its answer.

use std::time::Duration;

use serde::Serialize;

use crate::watch::FileChange;

/// What to ask of [`Host::changes`](crate::Host::changes).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ChangesRequest {
    pub(crate) since: Option<String>,
    pub(crate) wait_ms: Option<u64>,
    pub(crate) limit: Option<u64>,
    pub(crate) include: Vec<String>,
    pub(crate) exclude: Vec<String>,
    pub(crate) max_bytes: Option<usize>,
    /// For a stream, which takes changes as they are found and has no scan made for it.
    pub(crate) is_pushed: bool,
    /// The caller holds a lease, and needs no cursor to outlast it.
    pub(crate) is_temporary: bool,
}

impl ChangesRequest {
    /// Asks only for a cursor that marks the present moment.
    pub fn now() -> Self {
        Self::default()
    }

    /// Asks for the changes since the cursor of an earlier page.
    pub fn since(cursor: impl Into<String>) -> Self {
        Self { since: Some(cursor.into()), ..Self::default() }
    }

    /// Waits this long for a first change, at most 60 seconds.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait_ms: Some(wait.as_millis().try_into().unwrap_or(u64::MAX)), ..self }
    }

    /// Includes only the paths that match this pattern, and no resources. Call it again to include more.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.include.push(pattern.into());
        self
    }

    /// Leaves out what matches this pattern.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.exclude.push(pattern.into());
        self
    }

    /// Limits the number of changes and names in a page. The default is 1,000.
    pub fn limit(self, limit: u64) -> Self {
        Self { limit: Some(limit), ..self }
    }
}

/// The net changes since a cursor.
#[derive(Clone, Debug, Serialize, serde::Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct ChangesPage {
    /// The cursor to pass to the next call.
    pub cursor: String,
    /// The changed files and folders, with one entry per path.
    pub changes: Vec<FileChange>,
    /// The names of resources that were published to, registered or removed.
    pub resources: Vec<String>,
    /// More changes are waiting: call again with the new cursor.
    pub more: bool,
    /// The cursor was too old or not this server's. Anything may have changed.
    pub reset: bool,
}

impl ChangesPage {
    pub(crate) fn has_news(&self) -> bool {
        self.reset || !self.changes.is_empty() || !self.resources.is_empty()
    }
}
