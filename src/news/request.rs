//! A call for news, and its limits.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::error::NewsError;
use crate::common::limits::{NAME_BYTES, SEEN_FILES};

const MAX_WAIT_MS: u64 = 50_000;
pub const DEFAULT_TEXT_BYTES: usize = 4000;
const TEXT_BYTES: std::ops::RangeInclusive<usize> = 200..=100_000;

/// What to ask of [`Host::news`](crate::Host::news).
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[must_use]
pub struct NewsRequest {
    /// Whose news. An unknown one is made, with now as its baseline.
    pub(crate) reader: Option<String>,
    /// Files whose present content the reader knows. Their changes then come as diffs.
    #[schemars(length(max = SEEN_FILES))]
    pub(crate) seen: Option<Vec<PathBuf>>,
    /// Tells only what matches these globs. The rest stays news.
    pub(crate) include: Option<Vec<String>>,
    /// Leaves out what matches these globs. It stays news.
    pub(crate) exclude: Option<Vec<String>>,
    /// How long to wait for a first item, up to 50,000.
    #[schemars(range(max = MAX_WAIT_MS))]
    pub(crate) wait_ms: Option<u64>,
    /// The size of the text, from 200 to 100,000.
    #[schemars(range(min = *TEXT_BYTES.start(), max = *TEXT_BYTES.end()))]
    pub(crate) max_bytes: Option<usize>,
    /// Tells the same again next time.
    pub(crate) peek: Option<bool>,
}

impl NewsRequest {
    /// Creates a new reader, whose name is in the answer.
    pub fn fresh() -> Self {
        Self::default()
    }

    /// Asks for a reader's news. A new name creates a reader, which hears of the changes from now on.
    pub fn reader(name: impl Into<String>) -> Self {
        Self { reader: Some(name.into()), ..Self::default() }
    }

    /// Says that the reader knows a file's present content. It is then followed, and its changes come
    /// as diffs. A relative path is taken from the first root.
    pub fn seen(mut self, path: impl Into<PathBuf>) -> Self {
        self.seen.get_or_insert_default().push(path.into());
        self
    }

    /// Reports only the paths that match this pattern. Call it again to include more. Other changes are kept for later.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.include.get_or_insert_default().push(pattern.into());
        self
    }

    /// Leaves out the paths that match this pattern. Their changes are kept for later.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.exclude.get_or_insert_default().push(pattern.into());
        self
    }

    /// Waits this long for a first item, at most 50 seconds.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait_ms: Some(wait.as_millis().try_into().unwrap_or(u64::MAX)), ..self }
    }

    /// Sets the size of the text, from 200 to 100,000. The default is 4,000.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// Returns the news without consuming it.
    pub fn peek(self) -> Self {
        Self { peek: Some(true), ..self }
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.max_bytes.unwrap_or(DEFAULT_TEXT_BYTES)
    }

    pub(super) fn check(&self) -> Result<(), NewsError> {
        if let Some(reader) = &self.reader {
            check_reader(reader)?;
        }
        let problem = if self.wait_ms.is_some_and(|wait| wait > MAX_WAIT_MS) {
            format!("waitMs is over the limit of {MAX_WAIT_MS}")
        } else if !TEXT_BYTES.contains(&self.text_bytes()) {
            format!("maxBytes must be from {} to {}", TEXT_BYTES.start(), TEXT_BYTES.end())
        } else if self.seen.as_ref().is_some_and(|seen| seen.len() > SEEN_FILES) {
            format!("seen is over the limit of {SEEN_FILES} paths")
        } else {
            return Ok(());
        };
        Err(NewsError::Invalid(problem))
    }
}

pub fn check_reader(name: &str) -> Result<(), NewsError> {
    match name.len() {
        1..=NAME_BYTES => Ok(()),
        _ => Err(NewsError::Invalid(format!("reader is empty, or over the limit of {NAME_BYTES} bytes"))),
    }
}
