//! Which files belong to a project, as `git add -A` would decide, and where HEAD is.
//!
//! Everything here blocks on the disk, and only reads. The rules need no `git` program. A `Checkout`,
//! which knows what is committed, does.

pub mod checkout;
mod dependencies;
mod folder;
mod head;
mod ignore_file;
pub mod program;
mod repository;
mod rules;
mod secrets;
mod tracked;

pub use head::GitHead;
pub use rules::ProjectRules;
pub use secrets::is_named_as_secret;
