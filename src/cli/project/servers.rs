//! How a project's server finds, wakes and starts those of the repository's other checkouts.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use tidings::project::worktrees::ProjectServers;
use ureq::http::Method;

use super::Project;
use crate::http::Server;

const WAKING_TIME: Duration = Duration::from_secs(2);

pub struct Servers;

impl ProjectServers for Servers {
    fn folder_of(&self, top: &Path) -> Option<PathBuf> {
        Some(Project::at(top).ok()?.state.join("worktrees"))
    }

    fn is_running(&self, top: &Path) -> bool {
        Project::at(top).is_ok_and(|project| project.running().is_some())
    }

    fn wake(&self, top: &Path) {
        let Some(record) = Project::at(top).ok().and_then(|project| project.running()) else { return };
        let server = Server::at(record.into_address()).with_timeout(WAKING_TIME);
        // A server that misses this compares at its next hook.
        std::thread::spawn(move || server.send(Method::POST, "/hooks/compare", "").is_ok());
    }

    fn start(&self, top: &Path) {
        let Ok(program) = std::env::current_exe() else { return };
        // A command starts the other server, so that it is no child of this one.
        let mut health = Command::new(program);
        health.args(["health", "-p"]).current_dir(top);
        health.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // If this fails, the status says that the server does not run.
        std::thread::spawn(move || health.status());
    }
}
