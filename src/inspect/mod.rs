//! What a server is doing, and why a change does or does not arrive.

mod explain;
mod status;
mod text;

pub use explain::explain;
pub use status::{Limit, status};
