//! What changed since a cursor, for agents that take turns instead of listening.

mod actor;
mod log;
mod page;
mod service;

pub use page::{ChangesPage, ChangesRequest};
pub use service::{Journal, JournalError};
