//! How a project's server finds and starts those of the repository's other checkouts.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tidings::project::worktrees::ProjectServers;

use super::Project;

pub struct Servers;

impl ProjectServers for Servers {
    fn folder_of(&self, top: &Path) -> Option<PathBuf> {
        Some(Project::at(top).ok()?.state.join("worktrees"))
    }

    fn is_running(&self, top: &Path) -> bool {
        Project::at(top).is_ok_and(|project| project.running().is_some())
    }

    fn keep_running(&self, top: &Path) {
        let Ok(program) = std::env::current_exe() else { return };
        // A command starts the other server, so that it is no child of this one. Its request counts as use.
        let mut health = Command::new(program);
        health.args(["health", "-p"]).current_dir(top);
        health.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // If this fails, the status says that the server does not run.
        std::thread::spawn(move || health.status());
    }
}
