//! Which project a folder belongs to.

use std::path::{Path, PathBuf};

use super::{record::ServerRecord, state};
use crate::Outcome;

#[derive(Clone)]
pub struct Project {
    pub root: PathBuf,
    /// Where its server keeps its address, log and data.
    pub state: PathBuf,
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

/// The folder that a linked worktree shares with the repository's other checkouts.
fn common_git_folder(top: &Path) -> Option<PathBuf> {
    let own =
        gix_discover::path::from_gitdir_file(&Some(top.join(".git")).filter(|file| file.is_file())?).ok()?;
    gix_discover::path::from_plain_file_relative_to_file(&own.join("commondir"))?.ok()
}

/// The folder of git's own files, which all of the repository's checkouts share.
pub fn git_folder(top: &Path) -> Option<PathBuf> {
    common_git_folder(top).unwrap_or(top.join(".git")).canonicalize().ok().filter(|folder| folder.is_dir())
}

pub fn is_linked_worktree(top: &Path) -> bool {
    common_git_folder(top).is_some()
}

/// `None` unless this is a linked worktree of a repository that is not bare.
pub fn main_checkout(top: &Path) -> Option<PathBuf> {
    let common = common_git_folder(top)?.canonicalize().ok().filter(|common| common.ends_with(".git"))?;
    Some(common.parent()?.into())
}

impl Project {
    pub fn at(root: &Path) -> Outcome<Self> {
        Ok(Self { state: state::of_project(root)?, root: root.into() })
    }

    pub fn running(&self) -> Option<ServerRecord> {
        ServerRecord::live_in(&self.state)
    }

    pub fn log(&self) -> PathBuf {
        self.state.join("server.log")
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

    /// For a command. Outside git, a folder above that has had a server counts as the project.
    pub fn current() -> Outcome<Self> {
        let here = Self::around(".".as_ref())?;
        let above = here.root.ancestors().filter(|_| !here.root.join(".git").exists());
        let known = Vec::from_iter(above.filter_map(|folder| Self::at(folder).ok()));
        let is_served = |project: &&Self| project.running().is_some();
        let found =
            known.iter().find(is_served).or_else(|| known.iter().find(|project| project.history().exists()));
        Ok(found.cloned().unwrap_or(here))
    }
}
