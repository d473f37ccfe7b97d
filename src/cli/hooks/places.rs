//! Where agents keep their hooks, and where the hooks look for `tidings`.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use tidings::project::hooks::agents::{Adapter, Agent};

use super::settings;
use crate::{
    Outcome,
    project::{self, Project},
};

/// An agent that is started from a desktop or an editor does not get the shell's `PATH`.
pub const USUAL_FOLDERS: [&str; 4] = ["~/.local/bin", "~/.cargo/bin", "/usr/local/bin", "/opt/homebrew/bin"];

/// One agent's settings, in a project or in the home.
pub struct Place {
    pub agent: Agent,
    pub file: PathBuf,
    /// What shows that the agent is in use.
    pub marker: PathBuf,
    /// The folders of the file that lie below this one are the agent's.
    pub top: PathBuf,
}

impl Place {
    pub fn in_project(agent: Agent, project: &Project) -> Self {
        let Adapter { project_file, project_marker, .. } = agent.adapter();
        let mut top = project.root.clone();
        // In a linked worktree, Codex reads the main checkout's hooks.
        if agent == Agent::Codex
            && let Some(main) = project::main_checkout(&project.root)
        {
            top = main;
        }
        Self { agent, file: top.join(project_file), marker: top.join(project_marker), top }
    }

    pub fn of_user(agent: Agent) -> Outcome<Self> {
        let Adapter { user_file: (folder, file), user_variable: (variable, inside), .. } = agent.adapter();
        let folder = match std::env::var_os(variable).filter(|value| !value.is_empty()) {
            Some(value) => Path::new(&value).join(inside),
            None => std::env::home_dir().ok_or("the home folder is not known; set HOME")?.join(folder),
        };
        let top = folder.parent().unwrap_or(&folder).into();
        Ok(Self { agent, file: folder.join(file), marker: folder, top })
    }

    /// A file that is missing reads as empty.
    pub fn read(&self) -> io::Result<String> {
        match fs::read_to_string(&self.file) {
            Err(missing) if missing.kind() == ErrorKind::NotFound => Ok(String::new()),
            read => read,
        }
    }

    pub fn has_hooks(&self) -> Outcome<bool> {
        let text = self.read()?;
        Ok(text.contains("tidings") && settings::edit(&text, self.agent.adapter(), None)? != text)
    }
}

pub fn find_on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}

/// Whether a project's hooks find `tidings` in an agent that is started from this shell.
pub fn can_find_tidings() -> bool {
    let home = std::env::home_dir().unwrap_or_default();
    let has_it = |folder: &&str| home.join(folder.trim_start_matches("~/")).join("tidings").is_file();
    find_on_path("tidings").is_some() || USUAL_FOLDERS.iter().any(has_it)
}
