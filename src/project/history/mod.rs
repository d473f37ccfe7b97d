//! The history of a project's uncommitted work, as files that can be read with no server.
//!
//! An append-only index has the entries, and each version's bytes are a plain file named by their hash.
//! So `tidings restore` needs no lock and no socket, and a version that is purged is really gone.
//! This folder knows the format. What goes into it is decided in `work`. Everything here blocks.

mod archive;
mod entry;
mod json_log;
mod restore;
mod retention;
mod store;
mod view;

pub(crate) use archive::Contents;
pub use archive::{History, HistoryError};
pub use entry::Entry;
pub(crate) use entry::{ChangedFile, NotKept, ObjectId, Source, Version};
pub(crate) use json_log::JsonLog;
pub use restore::{RestoreOptions, Restored};
pub(crate) use store::{Store, on_disk};
pub use view::{EntrySummary, FileSummary};
