//! The messages of the WebSocket protocols, as types. The server and the command both use them.

pub mod ahp;
pub mod jsonrpc;
#[cfg(feature = "news")]
pub mod results;
pub mod tesseron;
