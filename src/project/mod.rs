//! What only a project's own server has: coding agents' hooks, the history of uncommitted work, and the comparison of
//! worktrees.

pub mod history;
pub mod hooks;
pub(crate) mod work;
pub mod worktrees;

pub use crate::{
    common::{durable::sync, report::count},
    git::{questions::is_tracked, worktrees::worktrees_of},
    news::quoting::for_shell,
    roots::spelling::Speller,
};
