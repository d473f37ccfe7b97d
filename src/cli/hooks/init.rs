//! `init`.

use std::{
    fs,
    io::{ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use clap::ValueEnum;

use super::{
    adapter::{Adapter, Agent},
    settings::{self, Wanted},
};
use crate::{Outcome, args::Init, output, project::Project};

struct Change {
    adapter: &'static Adapter,
    file: PathBuf,
    old: String,
    new: String,
}

pub fn init(Init { agents, user, remove, dry_run, no_guard }: &Init) -> Outcome {
    let project = if *user {
        None
    } else {
        Some(
            Project::around(".".as_ref())
                .map_err(|cause| format!("{cause}; for all projects, add --user"))?,
        )
    };
    let folder_of = |adapter: &Adapter| match &project {
        Some(project) => Ok(project.root.join(format!(".{}", adapter.name))),
        None => users_folder(adapter).ok_or("the home folder is not known; set HOME"),
    };
    let is_chosen = |agent: &&Agent| match &agents[..] {
        [] => {
            is_on_path(agent.adapter().name) || folder_of(agent.adapter()).is_ok_and(|folder| folder.is_dir())
        }
        named => named.contains(agent),
    };
    let wanted = match (remove, no_guard) {
        (true, _) => Wanted::Removed,
        (false, true) => Wanted::Unguarded,
        (false, false) => Wanted::Guarded,
    };
    // No file is written unless all can be parsed.
    let mut changes = Vec::new();
    for adapter in Agent::value_variants().iter().filter(is_chosen).map(|agent| agent.adapter()) {
        let file = folder_of(adapter)?.join(adapter.settings_file);
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("{} cannot be used, so nothing was changed: {cause}", file.display())
        };
        let old = match fs::read_to_string(&file) {
            Err(missing) if missing.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(|cause| unusable(&cause))?,
        };
        let new = settings::edit(&old, adapter, wanted).map_err(|cause| unusable(&cause))?;
        changes.push(Change { adapter, file, old, new });
    }
    if changes.is_empty() && !remove {
        return Err("no agent is installed or set up here; name one, as in `tidings init claude`".into());
    }
    for change in changes {
        apply(&change, wanted, *dry_run)
            .map_err(|cause| format!("{} cannot be written: {cause}", change.file.display()))?;
    }
    if !remove && !is_on_path("tidings") {
        output::note("the hooks do nothing until `tidings` is on your PATH");
    }
    Ok(())
}

fn apply(
    Change { adapter, file, old, new }: &Change,
    wanted: Wanted,
    is_dry_run: bool,
) -> std::io::Result<()> {
    let (name, shown) = (adapter.name, file.display().to_string());
    if old == new {
        output::line(&format!("{name}: nothing to change in {shown}"));
    } else if is_dry_run {
        output::lines(
            &similar::TextDiff::from_lines(old, new)
                .unified_diff()
                .header(&shown, &shown)
                .to_string()
                .replace("\r\n", "\n"),
        );
    } else if wanted == Wanted::Removed {
        let is_left_empty = String::from_iter(new.split_whitespace()) == "{}" && !file.is_symlink();
        if is_left_empty { fs::remove_file(file) } else { replace(file, new) }?;
        output::line(&format!("{name}: took the hooks out of {shown}"));
    } else {
        replace(file, new)?;
        output::line(&format!("{name}: wrote the hooks to {shown}"));
        output::line(&format!("  Still to do: {}.", adapter.trust_step));
    }
    Ok(())
}

/// At once or not at all, through a link if it is one, and keeping its mode.
fn replace(file: &Path, text: &str) -> std::io::Result<()> {
    let file = file.canonicalize().unwrap_or_else(|_| file.into());
    let folder = file.parent().unwrap_or(&file);
    fs::create_dir_all(folder)?;
    let mut new =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
    if let Ok(old) = file.metadata() {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    Ok(new.persist(&file).map(drop)?)
}

fn users_folder(Adapter { name, settings_variable: (variable, inside), .. }: &Adapter) -> Option<PathBuf> {
    match std::env::var_os(variable).filter(|folder| !folder.is_empty()) {
        Some(folder) => Some(Path::new(&folder).join(inside)),
        None => Some(std::env::home_dir()?.join(format!(".{name}"))),
    }
}

fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file())
}
