//! Includes and excludes, over paths relative to what is watched.
//!
//! `globset` matches the wildcards. A pattern is parsed here first, because users write more kinds of
//! pattern than it knows: those are rewritten in its syntax, and the few that cannot be are matched
//! by the fallback.

mod fallback;
mod list;
mod patterns;
mod rewrite;
mod root_filter;
mod syntax;

pub use list::FilterError;
pub use patterns::Filter;
pub use root_filter::RootFilter;
