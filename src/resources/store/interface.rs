//! What every store takes, answers and does.

use std::{path::PathBuf, sync::Arc};

use actix_http::StatusCode;

use crate::{
    access::OverShare,
    common::{
        conditions::{Conditions, Unmet},
        failure::{ActionError, BoxError, code},
        json::Json,
        limits::{NAME_BYTES, PUBLISHED_VALUE_BYTES, RESOURCES},
    },
    resources::{
        Revision,
        messages::{Event, Terms},
    },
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
    pub if_revision: Option<Revision>,
}

impl Write {
    /// One without a condition.
    pub fn new(name: Arc<str>, change: Change) -> Self {
        Self { name, change, conditions: Conditions::default(), if_revision: None }
    }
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
pub enum Written {
    Created(Revision),
    Replaced(Revision),
    Removed,
    /// There was nothing to remove.
    NotFound,
}

impl Written {
    pub(super) fn put(is_new: bool, revision: Revision) -> Self {
        if is_new { Self::Created(revision) } else { Self::Replaced(revision) }
    }

    /// The name's revision after the write.
    pub fn revision(self) -> Revision {
        match self {
            Self::Created(revision) | Self::Replaced(revision) => revision,
            Self::Removed | Self::NotFound => Revision::ABSENT,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the name belongs to the application or to a file; publish under another")]
    Owned,
    #[error("this token may not publish under that name")]
    Forbidden,
    #[error("the resource was not changed: {0}")]
    Unmet(#[from] Unmet),
    #[error("the resource was not changed: {}", revision_clause(*.0))]
    WrongRevision(Revision),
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
    #[cfg_attr(not(feature = "nats"), allow(dead_code))]
    TooLargeForBucket,
    #[error("the name is over the limit of {NAME_BYTES} bytes")]
    LongName,
    #[error("a name cannot be empty, \".\" or \"..\", because no URL could name it")]
    UnusableName,
    #[error("the value is over the limit of {}", size_limit(*.0))]
    TooLarge(usize),
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    #[error("the store failed to write: {0}")]
    Failed(String),
}

impl WriteError {
    pub fn http_status(&self) -> StatusCode {
        match self {
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::Unmet(_) | Self::WrongRevision(_) => StatusCode::PRECONDITION_FAILED,
            Self::Owned => StatusCode::CONFLICT,
            Self::TooMany | Self::LongList | Self::LongName | Self::UnusableName => StatusCode::BAD_REQUEST,
            Self::Full(_) | Self::OverShare(_) | Self::DiskFull(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::TooLarge(_) | Self::TooLargeForBucket => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

/// The `data` of a refused write.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
enum RefusalData {
    Revision(Revision),
    /// It lets a client give the same code, whether it sent the value over HTTP or the WebSocket.
    Status(u16),
}

impl From<WriteError> for ActionError {
    fn from(error: WriteError) -> Self {
        let data = match error {
            WriteError::WrongRevision(revision) => RefusalData::Revision(revision),
            _ => RefusalData::Status(error.http_status().as_u16()),
        };
        let coded = |code| Self::coded(code, error.to_string());
        let refusal = match error {
            WriteError::WrongRevision(_) | WriteError::Unmet(_) => coded(code::CONFLICT),
            WriteError::Forbidden | WriteError::Owned => coded(code::FORBIDDEN),
            WriteError::Unavailable(_) => coded(code::UNAVAILABLE),
            WriteError::Failed(_) | WriteError::DiskFull(_) => coded(code::INTERNAL_ERROR),
            WriteError::TooMany
            | WriteError::LongList
            | WriteError::Full(_)
            | WriteError::OverShare(_)
            | WriteError::TooLargeForBucket
            | WriteError::LongName
            | WriteError::UnusableName
            | WriteError::TooLarge(_) => Self::invalid_params(error),
        };
        refusal.data(data)
    }
}

fn revision_clause(current: Revision) -> String {
    match current {
        Revision::ABSENT => "it does not exist".into(),
        _ => format!("its revision is {current}"),
    }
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
    pub outcomes: Vec<Result<Written, WriteError>>,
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

    /// Whether the writes of one commit take effect in their order, even if their names differ.
    fn keeps_order(&self) -> bool {
        true
    }
}

pub trait Store: 'static {
    /// In one commit.
    const MAX_WRITES_PER_NAME: usize = usize::MAX;

    fn status(&self) -> Arc<dyn Status>;

    async fn commit(&mut self, writes: &[Write]) -> Committed;

    /// What other processes wrote. Nothing is lost when the future is dropped.
    async fn others_writes(&mut self) -> Vec<Event> {
        std::future::pending().await
    }

    /// Readers can now see every event that the store has given.
    fn note_applied(&self) {}
}
