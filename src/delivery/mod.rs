//! How the core reaches those who listen to it, without knowing their wire format.

mod audience;
mod budget;
mod list;
mod mail;
mod outbox;
mod sink;

pub use audience::{Audience, Listening};
#[cfg(feature = "mcp")]
pub use budget::SMALL_REPLY_BYTES;
pub use budget::{Charge, PATIENCE_WHEN_FULL, ReplyBudget};
pub use list::{List, ListChange};
pub use mail::{Mail, Post};
pub use outbox::{Close, Outbox, Part, Traffic, Wire};
pub use sink::{Ending, Shortcut, Sink, ValueSink};
