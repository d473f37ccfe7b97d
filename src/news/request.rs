//! A call for news, and why one can fail.

use std::{path::PathBuf, time::Duration};

use serde::Deserialize;

use crate::{
    limits::{NAME_BYTES, SEEN_FILES},
    roots::AccessError,
    watch::FilterError,
};

const LONGEST_WAIT_MS: u64 = 50_000;
const DEFAULT_TEXT_BYTES: usize = 4000;
const TEXT_BYTES: std::ops::RangeInclusive<usize> = 200..=100_000;

/// What to ask of [`Host::news`](crate::Host::news).
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[must_use]
pub struct NewsRequest {
    pub(crate) reader: Option<String>,
    pub(crate) seen: Option<Vec<PathBuf>>,
    pub(crate) include: Option<Vec<String>>,
    pub(crate) exclude: Option<Vec<String>>,
    pub(crate) wait_ms: Option<u64>,
    pub(crate) max_bytes: Option<usize>,
    pub(crate) peek: Option<bool>,
}

impl NewsRequest {
    /// Makes a fresh reader, which the answer names.
    pub fn fresh() -> Self {
        Self::default()
    }

    /// Asks for a reader's news. An unknown one is made, with now as its baseline.
    pub fn reader(name: impl Into<String>) -> Self {
        Self { reader: Some(name.into()), ..Self::default() }
    }

    /// Says that the reader knows a file's present content. It is then followed, and its changes come
    /// as diffs. A relative path is taken from the first root.
    pub fn seen(mut self, path: impl Into<PathBuf>) -> Self {
        self.seen.get_or_insert_default().push(path.into());
        self
    }

    /// Tells only what matches this pattern, or another that is included. The rest stays news.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.include.get_or_insert_default().push(pattern.into());
        self
    }

    /// Leaves out what matches this pattern. It stays news.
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

    /// Answers without moving the reader's baseline.
    pub fn peek(self) -> Self {
        Self { peek: Some(true), ..self }
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.max_bytes.unwrap_or(DEFAULT_TEXT_BYTES)
    }

    pub(super) fn check(&self) -> Result<(), NewsError> {
        let require =
            |holds: bool, otherwise: String| holds.then_some(()).ok_or(NewsError::Invalid(otherwise));
        self.reader.as_deref().map_or(Ok(()), check_reader)?;
        require(
            self.wait_ms <= Some(LONGEST_WAIT_MS),
            format!("waitMs is over the limit of {LONGEST_WAIT_MS}"),
        )?;
        require(
            TEXT_BYTES.contains(&self.text_bytes()),
            format!("maxBytes must be from {} to {}", TEXT_BYTES.start(), TEXT_BYTES.end()),
        )?;
        require(
            self.seen.as_ref().map_or(0, Vec::len) <= SEEN_FILES,
            format!("seen is over the limit of {SEEN_FILES} paths"),
        )
    }
}

pub(super) fn check_reader(name: &str) -> Result<(), NewsError> {
    match name.len() {
        1..=NAME_BYTES => Ok(()),
        _ => Err(NewsError::Invalid(format!("reader is empty, or over the limit of {NAME_BYTES} bytes"))),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NewsError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the seen path {0:?} cannot be used: {1}")]
    Seen(PathBuf, #[source] AccessError),
    #[error("news is not to be had: {0}")]
    Unavailable(String),
}

impl NewsError {
    pub(super) fn interrupted() -> Self {
        Self::Unavailable("the call was interrupted, and nothing was lost; ask again".into())
    }
}
