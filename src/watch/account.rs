//! Whom a watch's work is charged to.

use super::messages::next_id;

/// One session, or one part of the server. A tree gives each account an equal share of its time.
#[derive(Clone)]
pub struct Account {
    pub(super) id: u64,
}

impl Default for Account {
    fn default() -> Self {
        Self { id: next_id() }
    }
}
