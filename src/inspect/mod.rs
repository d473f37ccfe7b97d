//! What a server is doing, and why a change does or does not arrive.

mod explain;
mod status;
mod text;

pub use explain::explain;
#[cfg(feature = "news")]
pub use explain::why_not_news;
pub use status::{Limit, status};
pub use {explain::Explanation, status::Status};
