//! The history of a project's uncommitted work, as files that can be read with no server.
//!
//! | File | Answers |
//! |---|---|
//! | `objects/HASH` | What were the bytes? |
//! | `timeline.jsonl` | Which version did a file have at which time? |
//! | `index.jsonl` | Who made a change, in which turn, and did it discard work? |
//!
//! These logs are only appended to, and each version is a plain file. So `tidings restore` and `tidings undo`
//! need no socket, and a version that is purged is really gone. This folder knows the format. What goes into
//! it is decided in `work`.

mod archive;
mod contents;
mod diffs;
mod entry;
mod index;
mod json_log;
mod listing;
mod merge;
mod moves;
mod objects;
mod project_files;
mod removal;
mod restore;
mod restore_at;
mod restore_log;
pub(crate) mod retention;
mod store;
pub(crate) mod timeline;
mod turn;
mod undo;
mod unguarded;
mod view;

pub(crate) use archive::STATE;
pub use archive::{History, HistoryError};
pub(crate) use contents::{Contents, ReadError};
pub use entry::Entry;
pub(crate) use entry::{ChangedFile, NotKept, ObjectId, Source, Version, WorkBase};
pub use index::Index;
pub(crate) use index::IndexRow;
pub(crate) use json_log::JsonLog;
pub use listing::{Filter, Group, Listing};
pub(crate) use objects::on_disk;
pub use restore::{RestoreOptions, Restored};
pub use restore_log::RestoreKind;
pub(crate) use restore_log::{Restores, SeenChange};
pub(crate) use store::Store;
pub(crate) use turn::HeadMove;
pub use turn::{Branch, Turn};
pub use undo::{Action, Applied, Direction, PlannedFile, Refusal, Selection, UndoError, UndoPlan};
pub use view::{EntrySummary, FileSummary, TurnSummary};

pub use crate::common::report::Timestamp;
