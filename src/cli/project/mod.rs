//! Finding, starting and stopping the server that a project gets on first use.
//!
//! Its state folder has two locks. The one on `lock` is taken by whoever starts it and inherited as
//! its stdin, so there is never a second. The one on `server.json` says that the address in it is live.

mod client;
mod ends;
mod folder;
mod moves;
pub mod record;
mod servers;
pub mod state;
mod worktrees;

pub use client::stop;
pub use folder::{Project, is_linked_worktree, main_checkout, work_tree};
pub use moves::FolderId;
pub use servers::Servers;
