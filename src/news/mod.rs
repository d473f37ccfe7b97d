//! What really changed since a reader was last told, in few words.
//!
//! One ledger holds the versions of every file, resource and HEAD. A reader is a sequence number in
//! it, and the few paths that it knows differently, so an answer costs the changes and never the tree.
//!
//! The news actor owns the ledger and the readers. Three kinds of task do the slow work, and send it
//! what they find: the indexer, the saver, and one for each reader's request.

pub mod actor;
mod answer;
mod archive;
pub mod authors;
pub mod content;
mod delivery_log;
pub mod diff;
pub mod draft;
mod error;
pub mod handle;
mod indexer;
pub mod ledger;
pub mod notices;
pub mod outcomes;
mod pages;
mod places;
pub mod quoting;
pub mod reader;
pub mod reader_request;
mod recent;
pub mod request;
mod resource_follower;
mod saver;
mod service;
pub mod snapshot;
pub mod state;
mod stored;
pub mod text;
mod texts;
pub mod values;
mod visibility;
mod waiting;

pub use answer::{BranchNews, FileNews, News, NewsKind, ResourceNews};
pub use error::{NewsError, Unavailable};
pub use indexer::Sources;
#[cfg(feature = "nats")]
pub use places::{LastHeard, ReaderPlaces};
pub use reader_request::Receipt;
pub use request::NewsRequest;
pub use service::NewsService;
