//! Where resources that are published are kept.
//!
//! Nothing is pushed to a subscriber or acknowledged to a publisher before its store has it.

mod committer;
mod decision;
mod disk;
mod expiries;
mod interface;
mod local;
#[cfg(feature = "nats")]
mod nats;
mod overlay;
mod publisher;
mod quota;
mod tables;
mod uploads;

pub use super::messages::Terms;
#[cfg(feature = "news")]
pub use disk::put_aside_if_damaged;
pub use interface::{Change, Location, StoreOptions, Write, WriteError, Written};
#[cfg(feature = "nats")]
pub use nats::Connection as NatsConnection;
pub use publisher::{Publisher, StoreReport};
