//! The server that a project gets on first use, and that ends by itself.
//!
//! Its state folder has two locks. The one on `lock` is taken by whoever starts it and inherited as
//! its stdin, so there is never a second. The one on `server.json` says that the address in it is live.

mod client;
mod record;
mod server;
mod state;

use std::path::{Path, PathBuf};

pub use client::stop;
pub use server::serve;
pub use state::{log_hook_failure, session_start};

use crate::Outcome;

pub struct Project {
    pub root: PathBuf,
    /// Where its server keeps its address, log and data.
    state: PathBuf,
}

fn is_too_wide(folder: &Path) -> bool {
    folder.parent().is_none()
        || std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(folder))
}

pub fn work_tree(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(".git").is_file() || above.join(".git/HEAD").is_file())
}

pub fn is_linked_worktree(top: &Path) -> bool {
    let dot_git = top.join(".git");
    dot_git.is_file()
        && gix_discover::path::from_gitdir_file(&dot_git).is_ok_and(|git| git.join("commondir").is_file())
}

impl Project {
    fn at(root: &Path) -> Outcome<Self> {
        Ok(Self { state: state::of_project(root)?, root: root.into() })
    }

    /// The enclosing git work tree, or else the folder itself.
    pub fn around(folder: &Path) -> Outcome<Self> {
        let folder = folder
            .canonicalize()
            .map_err(|cause| format!("{} cannot be a project: {cause}", folder.display()))?;
        match work_tree(&folder).into_iter().chain([&*folder]).find(|root| !is_too_wide(root)) {
            Some(root) => Self::at(root),
            None => Err(format!(
                "{} cannot be a project, because it is or holds the home folder",
                folder.display()
            )
            .into()),
        }
    }

    /// For a command. Outside git, a folder above that has a running server counts as the project.
    pub fn current() -> Outcome<Self> {
        let here = Self::around(".".as_ref())?;
        let above = here.root.ancestors().filter(|_| !here.root.join(".git").exists());
        let served =
            above.filter_map(|folder| Self::at(folder).ok()).find(|project| project.running().is_some());
        Ok(served.unwrap_or(here))
    }
}
