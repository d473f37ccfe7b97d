//! A WebSocket's life after the upgrade: its actor, framing, the heartbeat and the close.
//!
//! This folder knows no protocol: what the messages mean is up to a [`Protocol`]. It is also the only
//! one that names `actix-web-actors`.
//!
//! The actor runs inside its [writer](writer), which never waits for the socket. So a peer that takes
//! no bytes stops neither the session's timers nor its mailbox.

mod actor;
mod budget;
mod close;
mod frames;
mod heartbeat;
mod input;
mod outbox;
mod settings;
mod token;
mod writer;

pub use actor::{Protocol, ProtocolHandler, Role, Session, WebSocket};
#[cfg(feature = "mcp")]
pub use budget::SMALL_REPLY_BYTES;
pub use budget::{Charge, ReplyBudget, STALL_TIMEOUT_WHEN_FULL};
pub use close::Close;
pub use outbox::Outbox;
#[cfg(feature = "nats")]
pub use outbox::OutboxReader;
pub use settings::{Admission, SessionSettings};
pub use token::{TokenWatch, renewal};
pub use writer::limit_kernel_backlog;
