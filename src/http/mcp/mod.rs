//! `/mcp`: Streamable HTTP.

mod endpoint;
mod negotiation;
mod ownership;

pub use endpoint::Endpoint;
