//! The history of a project's uncommitted work, as files that can be read with no server.
//!
//! | File | Answers |
//! |---|---|
//! | `objects/HASH` | What were the bytes? |
//! | `timeline.jsonl` | Which version did a file have at which time? |
//! | `index.jsonl` | Who made a change, and did it discard work? |
//!
//! The logs are only appended to, and each version is a plain file. So `tidings restore` needs no lock and
//! no socket, and a version that is purged is really gone. This folder knows the format. What goes into
//! it is decided in `work`.

mod archive;
mod contents;
mod entry;
mod json_log;
mod objects;
mod restore;
mod restore_at;
pub(crate) mod retention;
mod store;
pub(crate) mod timeline;
mod unguarded;
mod view;

pub use archive::{History, HistoryError};
pub(crate) use contents::{Contents, ReadError};
pub use entry::Entry;
#[cfg(test)]
pub(crate) use entry::entries_in;
pub(crate) use entry::{ChangedFile, IndexRow, NotKept, ObjectId, Source, Version};
pub(crate) use json_log::JsonLog;
pub(crate) use objects::on_disk;
pub use restore::{RestoreOptions, Restored};
pub(crate) use store::Store;
pub use view::{EntrySummary, FileSummary};

pub use crate::common::report::Timestamp;
