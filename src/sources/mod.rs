//! What joins resources and files: resources that are files, and the journal of both.

pub mod file;
pub mod journal;
