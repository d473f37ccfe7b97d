//! A socket's life after the upgrade: framing, the outbox, the heartbeat and the close.
//!
//! The writer runs beside the session and never waits in its place, so a peer that takes no bytes
//! stops neither the session's timers nor its mailbox.

mod actor;
mod heartbeat;
mod input;
mod writer;

pub use actor::{Admitted, Sessions};
pub use writer::limit_kernel_backlog;
