//! What a server is doing, and why a change does or does not arrive.

mod explain;
mod status;
mod text;

#[cfg(feature = "news")]
pub use explain::why_not_news;
pub use explain::{Explanation, explain};
pub use status::{Limit, Status, status};
