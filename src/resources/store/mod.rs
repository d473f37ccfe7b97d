//! Where resources that are published over HTTP are kept.
//!
//! Nothing is pushed to a subscriber or acknowledged to a publisher before its store has it.

mod disk;
mod interface;
mod local;
#[cfg(feature = "nats")]
mod nats;
mod overlay;
mod publisher;
mod quota;
mod uploads;

pub use interface::{Change, Existed, Location, StoreOptions, WriteError};
pub use publisher::{Publisher, StoreReport};
