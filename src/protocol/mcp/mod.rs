//! The Model Context Protocol, on `rmcp`: revision 2026-07-28, and those with sessions before it.

mod follower;
mod handler;
mod invoke;
mod stdio;
mod tools;
mod uris;

pub use handler::Mcp;
