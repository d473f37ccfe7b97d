//! Where resources that are published over HTTP are kept.
//!
//! Nothing is pushed to a subscriber or acknowledged to a publisher before its store has it.

mod disk;
mod local;
#[cfg(feature = "nats")]
mod nats;
mod publisher;

use std::{path::PathBuf, sync::Arc};

pub use publisher::Publisher;

use crate::{
    json::Json,
    limits::{NAME_BYTES, PUBLISHED_VALUE_BYTES, RESOURCES},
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

pub struct Write {
    pub name: Arc<str>,
    pub change: Change,
}

pub enum Change {
    /// Without a description the current one is kept. Only the last value needs to be stored.
    Put {
        description: Option<Arc<str>>,
        values: Vec<Json>,
    },
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existed {
    Yes,
    No,
}

#[derive(Clone)]
pub struct Record {
    pub name: Arc<str>,
    pub description: Arc<str>,
    /// Rises with each resource that is created, and stays with it.
    pub place: u64,
    /// Oldest first.
    pub values: Vec<Json>,
}

#[derive(Clone)]
pub enum Event {
    Stored(Record),
    Removed(Arc<str>),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the name belongs to the application or to a file; publish under another")]
    Owned,
    #[error("over the limit of {RESOURCES} resources")]
    TooMany,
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
#[error("{0}")]
pub struct OpenError(String);

/// What a group of writes came to.
#[derive(Default)]
struct Committed {
    /// One for each write, in order.
    outcomes: Vec<Result<Existed, WriteError>>,
    events: Vec<Event>,
}

/// What may be asked of a store from any thread.
trait Status: Send + Sync {
    fn is_available(&self) -> bool {
        true
    }

    fn most_value_bytes(&self) -> usize {
        PUBLISHED_VALUE_BYTES
    }
}

trait Store: 'static {
    fn status(&self) -> Arc<dyn Status>;

    async fn commit(&mut self, writes: Vec<Write>) -> Committed;

    /// What other processes wrote. Nothing is lost when the future is dropped.
    async fn news(&mut self) -> Vec<Event> {
        std::future::pending().await
    }
}
