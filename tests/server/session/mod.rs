//! A WebSocket's life, and its limits.

mod endpoint;
mod flow;
mod limits;
mod neighbours;
