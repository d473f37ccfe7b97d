//! Tidings as Tesseron's gateway: one app's resources and actions, served to every agent.
//!
//! They are ordinary resources and actions, whose reader and handler send a message to the app's session.

mod answers;
mod attachment;
mod calls;
mod claim;
mod dial;
mod link;
mod manifests;
mod names;
mod probe;
mod schema;
mod service;
mod suppliers;

pub use attachment::{Attachment, AttachmentSetup};
pub use claim::Origin;
pub use dial::{AppAddress, keep_attached};
pub use service::Apps;
#[cfg(feature = "nats")]
pub use {
    link::{AppLink, ToApp},
    service::{Lease, Offers, Replicas},
};
