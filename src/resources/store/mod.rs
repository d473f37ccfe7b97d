//! Where resources that are published over HTTP are kept.
//!
//! Nothing is pushed to a subscriber or acknowledged to a publisher before its store has it.

mod disk;
mod interface;
mod local;
#[cfg(feature = "nats")]
mod nats;
mod publisher;
mod uploads;

pub use interface::{Change, Existed, Location, WriteError};
pub use publisher::Publisher;
