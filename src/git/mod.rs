//! Which files belong to a project, as `git add -A` would decide, and where HEAD is.
//!
//! Nothing here writes to a user's repository. The rules, the index and HEAD's id are read from git's files. Only what is in
//! git's objects needs the `git` program, and every such question returns a `Result`.

pub mod changes;
pub mod checkout;
pub mod config;
mod dependencies;
pub mod dry_run;
mod folder;
mod head;
mod ignore_file;
pub mod index;
pub mod merge;
pub mod program;
pub mod questions;
mod repository;
mod rules;
pub mod scratch;
mod secrets;
pub mod spellings;
mod tracked;
pub mod tree;
pub mod worktrees;

pub use head::GitHead;
pub use rules::ProjectRules;
pub use secrets::is_named_as_secret;
