//! Which files belong to a project, as `git add -A` would decide, and where HEAD is.
//!
//! Everything here blocks on the disk. No `git` program is needed.

mod dependencies;
mod folder;
mod head;
mod ignore_file;
mod repository;
mod rules;
mod tracked;

pub use head::GitHead;
pub use rules::ProjectRules;
