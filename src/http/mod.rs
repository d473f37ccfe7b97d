//! The HTTP server: routes, and the access rules in front of all of them.

mod access;
mod body;
mod changes;
mod connections;
mod error;
mod etags;
mod events;
#[cfg(all(feature = "fault-injection", debug_assertions))]
mod faults;
mod files;
mod guard;
#[cfg(feature = "news")]
mod history;
#[cfg(feature = "news")]
mod hooks;
mod inspection;
mod lines;
mod local_user;
#[cfg(feature = "mcp")]
pub mod mcp;
#[cfg(feature = "news")]
mod news;
mod openapi;
mod operations;
mod passes;
mod query;
mod resources;
#[cfg(feature = "news")]
mod results;
mod routes;
mod server;
mod socket;
mod state;
mod ui;
mod upgrade;

pub use access::{Access, origin_text};
pub use connections::Connections;
use error::HttpError;
pub use passes::Passes;
pub use server::serve;
pub use state::HttpState;
