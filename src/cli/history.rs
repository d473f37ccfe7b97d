//! `history` and `restore`. They only read the project's history, so they need no server and no network.

use std::{
    path::{Component, Path, PathBuf},
    time::{Duration, Instant},
};

use tidings::project::history::{EntrySummary, FileSummary, History, RestoreOptions, Restored, Timestamp};

use crate::{Outcome, args, output, project::Project};

/// A longer list of an entry's files is cut short, unless diffs are asked for.
const MAX_LISTED_FILES: usize = 20;
/// A running server records every second up to when it has seen all changes.
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(1500);

fn open(project: &Project) -> History {
    History::new(project.history(), project.root.clone())
}

/// The paths relative to the project. They need not exist, and a link among them is itself meant.
fn inside(project: &Project, paths: &[PathBuf]) -> Outcome<Vec<PathBuf>> {
    let here = std::env::current_dir()?;
    let mut all = Vec::new();
    for path in paths {
        let mut absolute = PathBuf::new();
        for part in here.join(path).components() {
            absolute = absolute.canonicalize().unwrap_or(absolute);
            if part == Component::ParentDir {
                absolute.pop();
            } else {
                absolute.push(part);
            }
        }
        let outside = |_| format!("{} is outside the project {}", path.display(), project.root.display());
        all.push(absolute.strip_prefix(&project.root).map_err(outside)?.into());
    }
    Ok(all)
}

pub fn history(args::History { paths, lost, diff, json }: &args::History) -> Outcome {
    let project = Project::current()?;
    let history = open(&project);
    let paths = inside(&project, paths)?;
    let mut is_empty = true;
    for mut entry in history.entries()?.into_iter().rev() {
        entry.keep_paths(&paths);
        if *lost {
            entry.keep_discarded();
        }
        if entry.is_empty() {
            continue;
        }
        is_empty = false;
        let summary = if *diff { history.summary_with_diffs(&entry, usize::MAX) } else { entry.summary() };
        if *json {
            output::json(&summary)?;
        } else {
            print_entry(&summary, if *diff { usize::MAX } else { MAX_LISTED_FILES });
        }
    }
    if is_empty && !project.history().exists() {
        output::note(&format!(
            "{} has no history yet; it begins once `tidings init` is run and an agent starts",
            project.root.display()
        ));
    } else if is_empty {
        output::note("the history has no such entry");
    }
    Ok(())
}

fn print_entry(entry: &EntrySummary, max_files: usize) {
    let time = humantime::format_rfc3339_seconds(entry.at.0);
    let author = match (&entry.by, &entry.call) {
        (Some(agent), Some(call)) => format!("{agent}: {call}"),
        (None, Some(call)) => format!("unknown author, during: {call}"),
        (Some(agent), None) => agent.to_string(),
        (None, None) => "outside any agent's call".into(),
    };
    output::line(&format!("{}  {time}  {author}", entry.id));
    let mut files = Vec::from_iter(&entry.files);
    files.sort_by_key(|file| (!file.discarded, file.probably_own));
    for file in files.iter().take(max_files) {
        print_file(file);
    }
    if files.len() > max_files {
        output::line(&format!("    and {} more", files.len() - max_files));
    }
}

fn print_file(file: &FileSummary) {
    let mut line = format!("    {} {}  +{} -{}", file.kind, file.path, file.added, file.removed);
    if file.probably_own {
        line += "  discarded uncommitted work, probably the agent's own";
    } else if file.discarded {
        line += "  discarded uncommitted work";
    }
    if file.ignored {
        line += "  ignored from then on";
    }
    if let Some(why) = &file.not_kept {
        line += &format!("  (not kept: {why})");
    } else if let Some(why) = &file.no_diff {
        line += &format!("  (no diff: {why})");
    }
    output::line(&line);
    output::lines(file.diff.as_deref().unwrap_or_default());
}

pub fn restore(options: &args::Restore) -> Outcome {
    let project = Project::current()?;
    let outcomes = match options.at {
        Some(time) => restore_at(&project, time, options)?,
        None => restore_entry(&project, options)?,
    };
    let mut left = 0;
    for (path, outcome) in &outcomes {
        let is_left = matches!(
            outcome,
            Restored::Conflict
                | Restored::OnlyByGit { .. }
                | Restored::NotInProject
                | Restored::Unknown(_)
                | Restored::Failed(_)
        );
        left += usize::from(is_left);
        output::line(&describe(path, outcome, if options.dry_run { "would restore" } else { "restored" }));
    }
    if outcomes.is_empty() {
        output::line("no file there has changed since then");
    }
    match left {
        0 => Ok(()),
        1 => Err("1 file was not restored".into()),
        _ => Err(format!("{left} files were not restored").into()),
    }
}

fn restore_at(
    project: &Project,
    time: Timestamp,
    options: &args::Restore,
) -> Outcome<Vec<(PathBuf, Restored)>> {
    let history = open(project);
    let paths = inside(project, &options.words)?;
    let is_watched = project.running().is_some();
    let deadline = Instant::now() + TIME_TO_CATCH_UP;
    while is_watched && history.watched_until() < Some(time) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(history.restore_at(time, &paths, is_watched, options.dry_run)?)
}

fn restore_entry(project: &Project, options: &args::Restore) -> Outcome<Vec<(PathBuf, Restored)>> {
    let args::Restore { words, lost, force, dry_run, .. } = options;
    let (first, paths) = words.split_first().ok_or("name an entry")?;
    let not_an_id = || {
        format!("{} is not the number of an entry; see `tidings history`, or use --at TIME", first.display())
    };
    let id: u64 = first.to_str().and_then(|word| word.parse().ok()).ok_or_else(not_an_id)?;
    let history = open(project);
    let entry = history.entries()?.into_iter().find(|entry| entry.id == id);
    let unknown =
        || format!("the history of {} has no entry {id}; see `tidings history`", project.root.display());
    let mut entry = entry.ok_or_else(unknown)?;
    if *lost {
        entry.keep_discarded();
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
    if *lost && wanted.is_empty() && entry.prefer_others_work() > 0 {
        output::note("work that was probably the agent's own is left out; name its files to put it back too");
    }
    Ok(history.restore(&entry, RestoreOptions { force: *force, dry_run: *dry_run })?)
}

fn describe(path: &Path, outcome: &Restored, restored: &str) -> String {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path }.display();
    match outcome {
        Restored::Whole => format!("{restored} {path}"),
        Restored::Merged => format!("{restored} {path}, with its later changes merged in"),
        Restored::Already => format!("left {path}: it has that content already"),
        Restored::Added => format!("left {path}: the entry added it, and a restore deletes nothing"),
        Restored::Replaced(None) => format!("{restored} {path}; what it held is in the history"),
        Restored::Replaced(Some(backup)) => {
            format!("{restored} {path}; what it held is in {}", backup.display())
        }
        Restored::Conflict => {
            format!("left {path}: its later changes conflict; --force replaces it, and keeps what it holds")
        }
        Restored::OnlyByGit { work_tree, path: inside, blob } => format!(
            "left {path}: it was as committed, and git converts it; run: git -C {} cat-file --filters --path={} {blob} > {}",
            output::for_shell(work_tree),
            output::for_shell(inside),
            output::for_shell(&work_tree.join(inside)),
        ),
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
