//! `init`.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use clap::ValueEnum;
use tidings::project::{
    hooks::agents::{Agent, Invocation},
    is_tracked, sync,
};

use super::{
    places::{Place, USUAL_FOLDERS, can_find_tidings, find_on_path},
    settings,
};
use crate::{Outcome, args::Init, output, project::Project};

const MAX_LINKS: usize = 40;

struct SettingsChange {
    place: Place,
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
        let place = match &project {
            Some(project) => Place::in_project(*agent, project),
            None => Place::of_user(*agent)?,
        };
        let is_found =
            || find_on_path(adapter.name).is_some() || place.marker.exists() || place.file.exists();
        if !(options.agents.contains(agent) || (options.agents.is_empty() && is_found())) {
            continue;
        }
        let unusable = |cause: &dyn std::fmt::Display| {
            format!("{} cannot be used, so nothing was changed: {cause}", place.file.display())
        };
        let old = place.read().map_err(|cause| unusable(&cause))?;
        let new = settings::edit(&old, adapter, invocation.as_ref()).map_err(|cause| unusable(&cause))?;
        changes.push(SettingsChange { place, old, new });
    }
    if changes.is_empty() && !options.remove {
        return Err("no agent is installed or set up here; name one, as in `tidings init claude`".into());
    }
    for change in &changes {
        apply(change, options)
            .map_err(|cause| format!("{} cannot be written: {cause}", change.place.file.display()))?;
    }
    if options.dry_run {
        return Ok(());
    }
    if options.remove {
        say_what_remains(project.as_ref());
        return Ok(());
    }
    if let Some(project) = project {
        if project.root.join(".git").exists() {
            warn_of_worktrees(&project, &changes);
        }
        if !can_find_tidings() {
            output::note("the hooks do nothing until `tidings` is on your PATH");
        }
    }
    output::line(
        "Once an agent has run, `tidings status -p` in its project shows whether its hooks were heard.",
    );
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

fn apply(SettingsChange { place, old, new }: &SettingsChange, options: &Init) -> io::Result<()> {
    let adapter = place.agent.adapter();
    let name = adapter.name;
    let file = &place.file;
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
        if is_left_empty {
            remove_with_empty_folders(place)?;
            output::line(&format!("{name}: took the hooks out of {shown}, and deleted the file"));
        } else {
            replace(file, new)?;
            output::line(&format!("{name}: took the hooks out of {shown}, whose other settings remain"));
        }
    } else {
        replace(file, new)?;
        output::line(&format!("{name}: wrote the hooks to {shown}"));
        if let Some(step) = adapter.trust_step {
            output::line(&format!("  Still to do: {step}."));
        }
    }
    Ok(())
}

fn remove_with_empty_folders(Place { file, top, .. }: &Place) -> io::Result<()> {
    fs::remove_file(file)?;
    for folder in file.ancestors().skip(1).take_while(|folder| folder != top) {
        // This fails for a folder that holds anything.
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
    Ok(())
}

/// Without a project, the hooks were taken out of the user's own settings.
fn say_what_remains(project: Option<&Project>) {
    let here = project.cloned().or_else(|| Project::around(".".as_ref()).ok());
    for &agent in Agent::value_variants() {
        let name = agent.adapter().name;
        let in_project = here.as_ref().map(|here| Place::in_project(agent, here));
        for (place, option) in [(in_project, ""), (Place::of_user(agent).ok(), " --user")] {
            let Some(place) = place else { continue };
            let file = place.file.display();
            match place.has_hooks() {
                Ok(false) => {}
                Ok(true) => output::line(&format!(
                    "{name}: hooks remain in {file}; `tidings init {name} --remove{option}` takes them out"
                )),
                Err(cause) => output::line(&format!("{name}: hooks may remain in {file}: {cause}")),
            }
        }
    }
    match project {
        Some(project) if project.state.exists() => output::line(&format!(
            "The project's state and history remain in {}; `tidings stop --forget` deletes them.",
            project.state.display()
        )),
        Some(_) => {}
        None => output::line(
            "Each project's state and history remain; `tidings stop --forget` in it deletes them.",
        ),
    }
}

fn warn_of_worktrees(project: &Project, changes: &[SettingsChange]) {
    // The warning is also given if git cannot say, since it does no harm.
    let may_be_untracked = |file: &Path| is_tracked(&project.root, file) != Ok(true);
    if changes.iter().any(|change| change.place.agent != Agent::Codex && may_be_untracked(&change.place.file))
    {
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
    sync(new.as_file())?;
    new.persist(&file)?;
    Ok(())
}
