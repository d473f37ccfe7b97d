//! What only a project's own server has: coding agents' hooks, and the history of uncommitted work.

pub mod history;
pub mod hooks;
pub(crate) mod work;

pub use crate::git::{checkout::worktrees_of, questions::is_tracked};
