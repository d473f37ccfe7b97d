//! The wire protocols, as translations to and from the core. Nothing here touches a socket.

mod actions;
pub mod ahp;
mod conversation;
mod family;
mod lists;
mod log;
#[cfg(feature = "mcp")]
pub mod mcp;
mod peer;
mod resources;
mod rpc;
mod services;
pub mod tesseron;

pub use conversation::{Conversation, Dialect, Event};
pub use services::Services;
