//! What the history of uncommitted work hears from news: which of the project's files to look at.

use actix::Message;

use crate::{common::report::Timestamp, roots::RelPath};

/// What a tree takes a file to be. The disk may say otherwise by the time of the look.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Present,
    Absent,
}

/// Why some folders were listed.
#[derive(Clone, Copy, PartialEq)]
pub enum ListingCause {
    Start,
    /// The folders came or went, and the tree heard of that at this time.
    Folders(Timestamp),
    /// What is ignored in them has changed.
    Rules,
}

/// A notice is about the first root, which is a project's only one.
#[derive(Message)]
#[rtype("()")]
pub enum FileNotice {
    Changed {
        files: Vec<(RelPath, Presence)>,
        /// When the tree heard of the writes.
        heard: Timestamp,
    },
    /// These are all of the project's files at and below `bases`, sorted, each with the digest of its stamp.
    Listed { bases: Vec<RelPath>, files: Vec<(RelPath, u64)>, cause: ListingCause, at: Timestamp },
}
