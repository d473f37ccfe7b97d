//! What really changed since a reader was last told, in few words.
//!
//! One ledger holds the versions of every file, resource and HEAD. A reader is a sequence number in
//! it, and the few paths that it knows differently, so an answer costs the changes and never the tree.

mod agents;
mod answer;
mod archive;
mod book;
mod content;
mod diff;
mod draft;
mod history;
mod indexer;
mod ledger;
mod look;
mod newsroom;
mod overview;
mod reader;
mod request;
mod service;
mod stored;
mod telling;
mod text;
mod texts;
mod told_log;

pub use agents::{Event, Verdict};
pub use answer::{BranchNews, FileNews, News, NewsKind, ResourceNews};
pub use request::{NewsError, NewsRequest};
pub use service::{NewsService, Sources};
pub use telling::Receipt;
