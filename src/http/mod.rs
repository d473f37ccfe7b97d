//! The HTTP server: routes, and the access rules in front of all of them.

mod access;
mod body;
mod changes;
mod connections;
mod etags;
mod events;
#[cfg(all(feature = "fault-injection", debug_assertions))]
mod faults;
mod files;
mod guard;
#[cfg(feature = "news")]
mod hooks;
mod inspection;
mod lines;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(feature = "news")]
mod news;
mod operations;
mod passes;
mod query;
mod refusal;
mod resources;
mod routes;
mod server;
mod site;
mod socket;
mod ui;
mod upgrade;

pub use access::{Access, origin_text};
pub use connections::Connections;
pub use passes::Passes;
use refusal::Refusal;
pub use server::serve;
pub use site::Site;
