//! Named values that agents read and follow.
//!
//! A value is serialised once. It then travels in shared batches: from its resource to one relay an
//! arbiter, and from there to each subscription, which writes it to its own sink.

mod backlog;
mod catalog;
mod definition;
mod demand;
mod following;
mod inbox;
mod messages;
mod registry;
mod relay;
mod resource;
mod service;
mod shortcuts;
pub mod store;
mod subscription;

pub use definition::{Descriptor, Emitter, Resource, ResourceHandle, ValueError};
#[cfg(feature = "news")]
pub use demand::Interest;
pub use demand::{Demand, Supplier};
pub use inbox::Inbox;
pub use service::{Resources, not_subscribable};
pub use subscription::Subscribed;
