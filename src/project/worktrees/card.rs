//! What a checkout's server says to the servers of the repository's other checkouts.

use serde::{Deserialize, Serialize};

use super::findings::Presence;
use crate::common::report::ConflictReport;

/// The sessions hold whether or not the server runs. The rest holds only while it does.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub sessions: Vec<Presence>,
    /// `None` until the server has looked at every file.
    pub uncommitted_files: Option<usize>,
    /// `None` while nobody needs one, and if it cannot be made.
    pub snapshot: Option<Snapshot>,
    pub conflicts: Vec<ConflictReport>,
    /// Each is a sentence.
    pub not_compared: Vec<String>,
}

/// A commit of a checkout's files as they are.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// It is `head` itself if nothing is uncommitted.
    pub commit: String,
    pub head: String,
    /// The name of the scratch repository that has the commit, among the checkout's snapshots.
    pub repository: Option<String>,
}
