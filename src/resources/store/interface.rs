//! What every store takes, answers and does.

use std::{path::PathBuf, sync::Arc};

use crate::{
    access::OverShare,
    conditions::{Conditions, Unmet},
    failure::BoxError,
    json::Json,
    limits::{NAME_BYTES, PUBLISHED_VALUE_BYTES, RESOURCES},
    resources::messages::{Event, Terms},
};

#[derive(Clone)]
pub enum Location {
    Memory,
    Disk(PathBuf),
    #[cfg(feature = "nats")]
    Nats {
        url: String,
        bucket: String,
    },
}

/// Without the credentials that a URL may hold.
impl std::fmt::Display for Location {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Memory => write!(out, "memory"),
            Self::Disk(folder) => write!(out, "the folder {}", folder.display()),
            #[cfg(feature = "nats")]
            Self::Nats { bucket, .. } => write!(out, "the NATS bucket {bucket}"),
        }
    }
}

impl Location {
    #[cfg(feature = "news")]
    pub fn folder(&self) -> Option<PathBuf> {
        if let Self::Disk(folder) = self { Some(folder.clone()) } else { None }
    }
}

#[derive(Clone)]
pub struct StoreOptions {
    pub location: Location,
    #[cfg(feature = "nats")]
    pub nats_credentials: Option<String>,
    pub max_bytes: usize,
}

#[derive(Clone)]
pub struct Write {
    pub name: Arc<str>,
    pub change: Change,
    pub conditions: Conditions,
}

#[derive(Clone)]
pub enum Change {
    /// Without a description the current one is kept. Only the last value needs to be stored.
    Put {
        description: Option<Arc<str>>,
        values: Vec<Json>,
        terms: Terms,
    },
    Delete,
    /// Deletes it if its time is up, which it is not if it has been published again meanwhile.
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existed {
    Yes,
    No,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the name belongs to the application or to a file; publish under another")]
    Owned,
    #[error("this token may not publish under that name")]
    Forbidden,
    #[error("the resource was not changed: {0}")]
    Unmet(#[from] Unmet),
    #[error("over the limit of {RESOURCES} resources")]
    TooMany,
    #[error("names and descriptions are over the limit of 8 MiB in all")]
    LongList,
    #[error("published values are over the limit of {} in all (--max-stored)", bytesize::ByteSize(*.0 as u64))]
    Full(usize),
    #[error(transparent)]
    OverShare(#[from] OverShare),
    #[error("the data folder's disk is full: {0}")]
    DiskFull(String),
    #[error("the value is over the limit of the NATS bucket's max_value_size")]
    #[cfg_attr(not(feature = "nats"), expect(dead_code))]
    TooLargeForBucket,
    #[error("the name is over the limit of {NAME_BYTES} bytes")]
    LongName,
    #[error("the value is over the limit of {}", size_limit(*.0))]
    TooLarge(usize),
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store failed to write: {0}")]
    Failed(String),
}

fn size_limit(bytes: usize) -> String {
    match bytes {
        PUBLISHED_VALUE_BYTES => "8 MiB".into(),
        _ => format!("{bytes} bytes, which is NATS's max_payload"),
    }
}

/// Why a store cannot be opened. The text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct OpenError {
    pub message: String,
    pub source: Option<BoxError>,
}

impl OpenError {
    pub fn new(message: String) -> Self {
        Self { message, source: None }
    }

    pub fn caused(cause: BoxError, message: impl FnOnce(&BoxError) -> String) -> Self {
        Self { message: message(&cause), source: Some(cause) }
    }
}

/// What a group of writes came to.
#[derive(Default)]
pub struct Committed {
    /// One for each write, in order.
    pub outcomes: Vec<Result<Existed, WriteError>>,
    pub events: Vec<Event>,
}

/// What may be asked of a store from any thread.
pub trait Status: Send + Sync {
    fn is_available(&self) -> bool {
        true
    }

    fn max_value_bytes(&self) -> usize {
        PUBLISHED_VALUE_BYTES
    }
}

pub trait Store: 'static {
    fn status(&self) -> Arc<dyn Status>;

    async fn commit(&mut self, writes: Vec<Write>) -> Committed;

    /// What other processes wrote. Nothing is lost when the future is dropped.
    async fn others_writes(&mut self) -> Vec<Event> {
        std::future::pending().await
    }
}
