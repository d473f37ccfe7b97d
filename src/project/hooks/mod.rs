//! Coding agents as readers of news: what they are told at each step, what they have read, and the guard.
//!
//! `tidings hook` turns an agent's input into an [`event::Event`], with `agents` and `shell`. The
//! server answers that with the rest, from news and from what `work` knows. What decides anything does no I/O.

mod activity;
mod actor;
#[cfg(feature = "cli")]
pub mod agents;
mod block;
mod carry_over;
pub mod event;
mod guard;
mod locating;
mod messages;
mod muting;
mod notices;
mod own_results;
mod own_work;
#[cfg(feature = "cli")]
mod prompt;
mod reading;
mod request;
mod secrets;
mod service;
#[cfg(feature = "cli")]
mod shell;
#[cfg(test)]
mod testing;
mod unchecked;
mod worktree_notices;

#[cfg(feature = "cli")]
pub use prompt::summarize_prompt;
pub(crate) use service::Hooks;
pub use service::ProjectSetup;
pub use unchecked::unguarded_line;
