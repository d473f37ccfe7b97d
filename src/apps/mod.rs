//! Tidings as Tesseron's gateway: one app's resources and actions, served to every agent.
//!
//! They are ordinary resources and actions, whose reader and handler ask the app.

mod attachment;
mod dial;
mod link;
mod names;
mod schema;
mod service;
mod suppliers;
mod wire;

pub use attachment::{Attachment, socket_config};
pub use dial::{Target, keep_attached};
pub use service::Apps;
