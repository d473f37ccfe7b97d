//! The Model Context Protocol, on `rmcp`: revision 2026-07-28, and those with sessions before it.

mod arguments;
mod follower;
mod handler;
mod invoke;
mod presence;
mod publish_resource;
mod remembered;
mod schema;
mod stdio;
mod tool_list;
mod tools;
mod uris;
mod wait_for_result;
mod what_changed;

pub use arguments::bound_message;
pub use handler::{Mcp, SESSION_HEADER};
pub use invoke::NoStream;
