//! `init`.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use clap::ValueEnum;
use tidings::project::{
    hooks::agents::{Adapter, Agent, Invocation},
    is_tracked,
};

use super::settings;
use crate::{
    Outcome,
    args::Init,
    output,
    project::{self, Project},
};

/// An agent that is started from a desktop or an editor does not get the shell's `PATH`.
const USUAL_FOLDERS: [&str; 4] =
    ["$HOME/.local/bin", "$HOME/.cargo/bin", "/usr/local/bin", "/opt/homebrew/bin"];
const MAX_LINKS: usize = 40;

struct SettingsChange {
    adapter: &'static Adapter,
    file: PathBuf,
    old: String,
    new: String,
}

pub fn init(options: &Init) -> Outcome {
    let project = if options.user {
        None
    } else {
        Some(
            Project::around(".".as_ref())
                .map_err(|cause| format!("{cause}; for all projects, add --user"))?,
        )
    };
    let invocation = (!options.remove).then(|| invocation(options));
    // No file is written unless all can be parsed.
    let mut changes = Vec::new();
    for agent in Agent::value_variants() {
        let adapter = agent.adapter();
        let (marker, file) = places(*agent, project.as_ref())?;
        let is_found = || find_on_path(adapter.name).is_some() || marker.exists() || file.exists();
        if !(options.agents.contains(agent) || (options.agents.is_empty() && is_found())) {
            continue;
        }
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("{} cannot be used, so nothing was changed: {cause}", file.display())
        };
        let old = match fs::read_to_string(&file) {
            Err(missing) if missing.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(|cause| unusable(&cause))?,
        };
        let new = settings::edit(&old, adapter, invocation.as_ref()).map_err(|cause| unusable(&cause))?;
        changes.push(SettingsChange { adapter, file, old, new });
    }
    if changes.is_empty() && !options.remove {
        return Err("no agent is installed or set up here; name one, as in `tidings init claude`".into());
    }
    for change in &changes {
        apply(change, options)
            .map_err(|cause| format!("{} cannot be written: {cause}", change.file.display()))?;
    }
    if let Some(project) =
        project.filter(|project| !options.remove && !options.dry_run && project.root.join(".git").exists())
    {
        warn_of_worktrees(&project, &changes);
    }
    if !options.remove && !options.user && find_on_path("tidings").is_none() {
        output::note("the hooks do nothing until `tidings` is on your PATH");
    }
    Ok(())
}

/// A project's settings may be committed, so only the user's own name a folder of this machine.
fn invocation(options: &Init) -> Invocation {
    let program = find_on_path("tidings").or_else(|| std::env::current_exe().ok()).filter(|_| options.user);
    let own_folder =
        program.and_then(|program| Some(std::path::absolute(program.parent()?).ok()?.to_str()?.to_owned()));
    Invocation {
        folders: own_folder.into_iter().chain(USUAL_FOLDERS.map(String::from)).collect(),
        has_guard: !options.no_guard,
    }
}

/// What shows that the agent is in use, and the file for its hooks.
fn places(agent: Agent, project: Option<&Project>) -> Outcome<(PathBuf, PathBuf)> {
    let Adapter {
        project_file,
        project_marker,
        user_file: (folder, file),
        user_variable: (variable, inside),
        ..
    } = agent.adapter();
    if let Some(project) = project {
        // In a linked worktree, Codex reads the main checkout's hooks.
        let main = project::main_checkout(&project.root).filter(|_| agent == Agent::Codex);
        let top = main.as_ref().unwrap_or(&project.root);
        return Ok((top.join(project_marker), top.join(project_file)));
    }
    let folder = match std::env::var_os(variable).filter(|value| !value.is_empty()) {
        Some(value) => Path::new(&value).join(inside),
        None => std::env::home_dir().ok_or("the home folder is not known; set HOME")?.join(folder),
    };
    Ok((folder.clone(), folder.join(file)))
}

fn apply(SettingsChange { adapter, file, old, new }: &SettingsChange, options: &Init) -> io::Result<()> {
    let name = adapter.name;
    let shown = file.display().to_string();
    if old == new {
        output::line(&format!("{name}: nothing to change in {shown}"));
    } else if options.dry_run {
        output::lines(
            &similar::TextDiff::from_lines(old, new)
                .unified_diff()
                .header(&shown, &shown)
                .to_string()
                .replace("\r\n", "\n"),
        );
    } else if options.remove {
        let is_left_empty =
            matches!(&*String::from_iter(new.split_whitespace()), "" | "{}") && !file.is_symlink();
        if is_left_empty { fs::remove_file(file) } else { replace(file, new) }?;
        output::line(&format!("{name}: took the hooks out of {shown}"));
    } else {
        replace(file, new)?;
        output::line(&format!("{name}: wrote the hooks to {shown}"));
        if let Some(step) = adapter.trust_step {
            output::line(&format!("  Still to do: {step}."));
        }
    }
    Ok(())
}

fn warn_of_worktrees(project: &Project, changes: &[SettingsChange]) {
    // The warning is also given if git cannot say, since it does no harm.
    let may_be_untracked = |file: &Path| is_tracked(&project.root, file) != Ok(true);
    if changes.iter().any(|change| change.adapter.name != "codex" && may_be_untracked(&change.file)) {
        output::line(
            "A new worktree, as from `claude --worktree`, has no hooks until you commit these files, or run `tidings init --user`.",
        );
    }
}

/// At once or not at all, through a link even if its target is missing, and keeping its mode and owner.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let file =
        std::iter::successors(Some(file.to_path_buf()), follow).take(MAX_LINKS).last().unwrap_or_default();
    let folder = file.parent().unwrap_or(&file);
    fs::create_dir_all(folder)?;
    let mut new =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
    if let Ok(old) = file.metadata() {
        // Only root may give a file away, and for anyone else it is their own already.
        let _ = std::os::unix::fs::fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    new.persist(&file)?;
    Ok(())
}

fn find_on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}
