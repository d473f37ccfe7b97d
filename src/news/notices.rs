//! What the history of uncommitted work hears from news: which of the project's files to look at.

use actix::Message;

use crate::roots::RelPath;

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
    /// They came or went.
    Folders,
    /// What is ignored in them has changed.
    Rules,
}

/// It is of the first root, which is a project's only one.
#[derive(Message)]
#[rtype("()")]
pub enum FileNotice {
    Changed(Vec<(RelPath, Presence)>),
    /// These are all of the project's files at and below `bases`.
    Listed {
        bases: Vec<RelPath>,
        files: Vec<RelPath>,
        cause: ListingCause,
    },
}
