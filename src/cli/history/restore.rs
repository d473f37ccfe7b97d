//! `restore`: putting back what one entry changed, or giving files the bytes that they had at some time.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tidings::project::for_shell;
use tidings::project::history::{Entry, RestoreOptions, Restored, Timestamp};

use super::{chosen_project, inside, resolved};
use crate::{Outcome, args, output, project::Project};

/// A running server records every second up to when it has seen all changes.
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(1500);
/// The command that takes a restore back names so many files, and beyond that leaves them to the user.
const MAX_NAMED_FILES: usize = 20;

type Outcomes = Vec<(PathBuf, Restored)>;

pub fn restore(given: &args::Restore) -> Outcome {
    let project = chosen_project(given.project.as_deref())?;
    let options = RestoreOptions {
        lost: given.lost,
        force: given.force,
        dry_run: given.dry_run,
        into: target_folder(&project, given)?,
    };
    let began = Timestamp::now();
    let outcomes = match given.at {
        Some(time) => restore_at(&project, time, &given.words, &options)?,
        None => restore_entry(&project, &given.words, &options)?,
    };
    let mut left = 0;
    for (path, outcome) in &outcomes {
        let is_left = matches!(
            outcome,
            Restored::Conflict { .. } | Restored::NotInProject | Restored::Unknown(_) | Restored::Failed(_)
        );
        left += usize::from(is_left);
        output::line(&describe(path, outcome, options.dry_run));
    }
    if outcomes.is_empty() {
        output::line("no file there has changed since then");
    }
    // Only a server that was watching knows what the files held a moment ago.
    if !options.dry_run && options.into.is_none() && given.project.is_none() && project.running().is_some() {
        note_way_back(&project, &outcomes, began)?;
    }
    match left {
        0 => Ok(()),
        1 => Err("1 file was not restored".into()),
        _ => Err(format!("{left} files were not restored").into()),
    }
}

/// The folder of `--into`, which is made if need be.
fn target_folder(project: &Project, given: &args::Restore) -> Outcome<Option<PathBuf>> {
    let Some(folder) = &given.into else {
        if !project.root.exists() {
            return Err(
                format!("{} is gone, so name a folder with --into DIR", project.root.display()).into()
            );
        }
        return Ok(None);
    };
    if !given.dry_run {
        std::fs::create_dir_all(folder)
            .map_err(|cause| format!("{} cannot be made: {cause}", folder.display()))?;
    }
    Ok(Some(folder.canonicalize().or_else(|_| resolved(folder))?))
}

fn note_way_back(project: &Project, outcomes: &Outcomes, began: Timestamp) -> Outcome {
    let here = std::env::current_dir()?;
    let mut names = Vec::new();
    for (path, outcome) in outcomes {
        if matches!(outcome, Restored::Whole | Restored::Merged | Restored::Replaced(_)) {
            let absolute = project.root.join(path);
            names.push(for_shell(absolute.strip_prefix(&here).unwrap_or(&absolute)));
        }
    }
    if names.len() > MAX_NAMED_FILES {
        // Naming their folder would also take back what has changed in other files since.
        names = vec!["FILE...".into()];
    }
    if !names.is_empty() {
        output::note(&format!("To take this back: tidings restore --at {began} -- {}", names.join(" ")));
    }
    Ok(())
}

fn restore_at(
    project: &Project,
    time: Timestamp,
    paths: &[PathBuf],
    options: &RestoreOptions,
) -> Outcome<Outcomes> {
    let history = project.open_history();
    let paths = inside(project, paths)?;
    let is_watched = project.running().is_some();
    let deadline = Instant::now() + TIME_TO_CATCH_UP;
    while is_watched && history.watched_until() < Some(time) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(history.restore_at(time, &paths, is_watched, options)?)
}

/// `words` are the entry's id, and then paths.
fn restore_entry(project: &Project, words: &[PathBuf], options: &RestoreOptions) -> Outcome<Outcomes> {
    let (first, paths) = words.split_first().ok_or("name an entry")?;
    let not_an_id = || {
        format!("{} is not the number of an entry; see `tidings history`, or use --at TIME", first.display())
    };
    let id: u64 = first.to_str().and_then(|word| word.parse().ok()).ok_or_else(not_an_id)?;
    let history = project.open_history();
    let index = history.index()?;
    let unknown =
        || format!("the history of {} has no entry {id}; see `tidings history`", project.root.display());
    let mut entry = index.entry(id).cloned().ok_or_else(unknown)?;
    keep_wanted_files(&mut entry, project, paths, options.lost)?;
    Ok(history.restore(&entry, &index, options)?)
}

fn keep_wanted_files(entry: &mut Entry, project: &Project, paths: &[PathBuf], only_lost: bool) -> Outcome {
    let id = entry.id;
    if only_lost {
        entry.keep_lost();
        if entry.is_empty() {
            return Err(format!(
                "entry {id} discarded nobody's work; leave out --lost to put back all that it changed"
            )
            .into());
        }
    }
    let wanted = inside(project, paths)?;
    for (given, path) in paths.iter().zip(&wanted) {
        let mut of_path = entry.clone();
        of_path.keep_paths(std::slice::from_ref(path));
        if of_path.is_empty() {
            return Err(format!(
                "entry {id} has nothing to put back at {}, so nothing was restored",
                given.display()
            )
            .into());
        }
    }
    entry.keep_paths(&wanted);
    if only_lost && wanted.is_empty() && entry.prefer_others_work() > 0 {
        output::note("work that was probably the agent's own is left out; name its files to put it back too");
    }
    Ok(())
}

fn describe(path: &Path, outcome: &Restored, is_dry_run: bool) -> String {
    let restored = if is_dry_run { "would restore" } else { "restored" };
    let is = if is_dry_run { "would be" } else { "is" };
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path }.display();
    match outcome {
        Restored::Whole | Restored::Recreated { moved_to: None } => format!("{restored} {path}"),
        Restored::Recreated { moved_to: Some(new_path) } => {
            format!("{restored} {path}; it had been moved to {}, which stays", new_path.display())
        }
        Restored::Merged => format!("{restored} {path}, with its later changes merged in"),
        Restored::Already => format!("left {path}: it has that content already"),
        Restored::Added => format!("left {path}: the entry added it, and a restore deletes nothing"),
        Restored::Replaced(None) => format!("{restored} {path}; what it held is in the history"),
        Restored::Replaced(Some(backup)) => {
            format!("{restored} {path}; what it held {is} in {}", backup.display())
        }
        Restored::Conflict { lost_version: Some(beside) } => {
            format!("left {path}: its later changes conflict; the lost version {is} in {}", beside.display())
        }
        Restored::Conflict { lost_version: None } => {
            format!("left {path}: its later changes conflict; --force replaces it, and keeps what it holds")
        }
        Restored::MadeLater => format!("left {path}: it did not exist then, and a restore deletes nothing"),
        Restored::NotInProject => format!("left {path}: it did not exist then, or was ignored"),
        Restored::Unknown(nearest) => {
            let advice = match (nearest.earlier, nearest.later) {
                (Some(earlier), Some(later)) => format!("the nearest known times are {earlier} and {later}"),
                (Some(time), None) | (None, Some(time)) => format!("the nearest known time is {time}"),
                (None, None) => "the history has nothing on it".into(),
            };
            format!("left {path}: it is not known what it held then; {advice}")
        }
        Restored::Failed(cause) => format!("left {path}: {cause}"),
    }
}
