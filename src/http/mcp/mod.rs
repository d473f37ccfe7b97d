//! `/mcp`: Streamable HTTP.

mod endpoint;
mod negotiation;

pub use endpoint::Endpoint;
