//! `history`, `restore`, `undo` and `redo`. They work on the history's files, so they need no server and no network.

mod list;
mod restore;
mod style;
mod undo;

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

pub use list::history;
pub use restore::restore;
use tidings::project::Speller;
pub use undo::{redo, undo};

use crate::{Outcome, output, project::Project};

/// The path without links and `..`, as far as it exists. A link at its end is itself meant.
fn resolved(path: &Path) -> Outcome<PathBuf> {
    let mut absolute = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        absolute = absolute.canonicalize().unwrap_or(absolute);
        if part == Component::ParentDir {
            absolute.pop();
        } else {
            absolute.push(part);
        }
    }
    Ok(absolute)
}

/// The project of `--project`, whose folder may be gone, or else that of the current folder.
fn chosen_project(given: Option<&Path>) -> Outcome<Project> {
    let Some(given) = given else { return Project::current() };
    let project = if given.exists() { Project::around(given)? } else { Project::at(&resolved(given)?)? };
    if !project.history().exists() {
        return Err(format!("there is no history of {}", project.root.display()).into());
    }
    Ok(project)
}

/// The paths relative to the project. They need not exist. From outside the project, they start at its top.
fn inside(project: &Project, paths: &[PathBuf]) -> Outcome<Vec<PathBuf>> {
    let here = std::env::current_dir()?;
    let start = if here.starts_with(&project.root) { &here } else { &project.root };
    let mut all = Vec::new();
    let mut speller = Speller::default();
    for path in paths {
        let outside = |_| format!("{} is outside the project {}", path.display(), project.root.display());
        let absolute = resolved(&start.join(path))?;
        let inside = absolute.strip_prefix(&project.root).map_err(outside)?;
        all.push(OsStr::from_bytes(&speller.on_disk(&project.root, inside.as_os_str().as_bytes())).into());
    }
    Ok(all)
}

/// Someone who finds nothing may be in the main checkout, while their agents work in worktrees.
fn note_other_histories(project: &Project) {
    for other in project.other_checkouts() {
        if other.history().exists() {
            output::note(&format!("The checkout {} has a history of its own.", other.root.display()));
        }
    }
}
