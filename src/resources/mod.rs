//! Named values that agents read and follow.
//!
//! A value is serialised once. It then travels in shared batches: from its resource to one relay an
//! arbiter, and from there to each subscription, which sends it on to its session.

mod backlog;
mod callbacks;
mod catalog;
mod definition;
mod demand;
pub mod file;
mod following;
mod freshness;
mod inbox;
mod messages;
mod own_source;
mod patch;
mod pattern;
mod registry;
mod relay;
mod resource;
mod revision;
mod service;
mod sink;
pub mod store;
mod subscription;
mod touched;

pub use definition::{Emitter, Resource, ResourceDescriptor, ResourceHandle, ValueError};
#[cfg(feature = "news")]
pub use demand::Interest;
pub use demand::{Demand, Supplier};
pub use freshness::NotCurrent;
pub use inbox::{Inbox, Reading};
pub use messages::Replacement;
pub use pattern::Pattern;
pub use revision::Revision;
#[cfg(feature = "news")]
pub use service::Refresher;
pub use service::{Consistency, Resources, not_subscribable};
pub use sink::{Ending, PatternSink, ValueSink, Values};
pub use subscription::ResourceSubscription;
pub use touched::TouchedNames;
