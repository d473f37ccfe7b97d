//! A project's own server: hooks, the guard and the history.

mod evidence;
#[cfg(target_os = "linux")]
mod folding_disk;
mod git_oracle;
mod guard;
mod history;
mod history_faults;
mod history_model;
mod history_upgrade;
mod hook_commands;
mod hooks;
mod init;
mod losses;
mod quoting;
mod restore_at;
mod restore_lost;
mod secrets;
mod server;
mod setup_status;
mod unchecked;
mod undo;
mod undo_model;
mod visits;
mod worktree_oracle;
mod worktrees;
