//! `history`: the entries, grouped by turn.

use std::collections::BTreeSet;

use tidings::project::history::{
    Entry, EntrySummary, FileSummary, Filter, Group, History, Listing, RestoreKind,
};
use tidings::project::{count, for_shell};

use super::{
    chosen_project, inside, note_other_histories,
    style::{ADDED, ALARM, FAINT, ID, Line, NAME, PLAIN, REMOVED, turn_line},
};
use crate::{Outcome, args, output, project::Project, time::local_time};

/// A longer list of an entry's files is cut short, unless diffs are asked for.
const MAX_LISTED_FILES: usize = 20;
const MAX_SAVED_FILES: usize = 4;

/// One history, with the entries that are to be shown.
struct Shown<'a> {
    project: &'a Project,
    history: History,
    listing: Listing,
    options: &'a args::History,
}

pub fn history(options: &args::History) -> Outcome {
    let project = chosen_project(options.project.as_deref())?;
    let filter = Filter {
        paths: inside(&project, &options.paths)?,
        lost: options.lost,
        session: options.session.clone(),
        since: options.since,
        count: options.count,
        ..Filter::default()
    };
    let mut is_empty = true;
    if options.lost && options.project.is_none() {
        for removed in project.removed_worktrees() {
            let mut shown = Shown::of(&removed, &filter, options)?;
            // Its other entries are its own business, and `--project` lists them.
            let last_id = shown.listing.index.last_id;
            shown.listing.index.entries.retain(|entry| entry.id > last_id);
            is_empty &= shown.listing.index.entries.is_empty();
            shown.print()?;
        }
    }
    let shown = Shown::of(&project, &filter, options)?;
    is_empty &= shown.listing.index.entries.is_empty();
    shown.print()?;
    if is_empty && !project.history().exists() {
        output::note(&format!(
            "{} has no history yet; it begins once `tidings init` is run and an agent starts",
            project.root.display()
        ));
    } else if is_empty {
        output::note(if options.lost { "No lost work was found." } else { "No changes were found." });
    }
    if is_empty {
        note_other_histories(&project);
    }
    Ok(())
}

impl<'a> Shown<'a> {
    fn of(project: &'a Project, filter: &Filter, options: &'a args::History) -> Outcome<Self> {
        let history = project.open_history();
        let mut listing = history.listing()?;
        listing.keep(filter);
        Ok(Self { project, history, listing, options })
    }

    fn summary(&self, entry: &Entry) -> EntrySummary {
        let mut summary = self.listing.summary(entry);
        if self.options.diff {
            summary.files = self.history.diffs(entry, usize::MAX);
        }
        if self.history.is_of_removed_worktree() {
            summary.project = Some(self.project.root.to_string_lossy().into_owned());
        }
        summary
    }

    fn print(&self) -> Outcome {
        if self.options.json {
            for entry in self.listing.index.entries.iter().rev() {
                output::json(&self.summary(entry))?;
            }
        } else {
            for group in self.listing.groups() {
                self.print_group(&group);
            }
        }
        Ok(())
    }

    fn print_group(&self, Group { turn, entries }: &Group<'_>) {
        let mut indent = "";
        if let Some(turn) = turn {
            let turn = turn.summary();
            let mut line = turn_line(&turn);
            if turn.has_moved_head {
                line.add(FAINT, "  moved HEAD");
            }
            if entries.iter().all(|entry| self.listing.is_undone(entry)) {
                line.add(ALARM, "  undone");
            }
            line.print();
            indent = "  ";
        } else if !self.options.diff && entries.iter().all(|entry| entry.is_save()) {
            return print_saves(&Vec::from_iter(entries.iter().map(|entry| self.summary(entry))));
        }
        for entry in entries {
            let is_removal = entry.id > self.listing.index.last_id;
            let entry = self.summary(entry);
            let what = if is_removal {
                format!("the worktree {} was removed", self.project.root.display())
            } else {
                cause_of(&entry)
            };
            let mut line = Line::new(ID, &format!("{indent}{}", entry.id));
            line.add(FAINT, &format!("  {}", local_time(entry.at))).add(PLAIN, &format!("  {what}")).print();
            print_files(&entry.files, indent, if self.options.diff { usize::MAX } else { MAX_LISTED_FILES });
            if is_removal {
                let folder = for_shell(&self.project.root);
                let command = format!("tidings restore {} --lost --project {folder} --into DIR", entry.id);
                Line::new(PLAIN, "    To bring it back into a folder: ").add(NAME, &command).print();
            }
        }
    }
}

fn cause_of(entry: &EntrySummary) -> String {
    match (&entry.by, &entry.call, entry.restore) {
        (Some(_), Some(call), _) if entry.turn.is_some() => call.clone(),
        (Some(agent), Some(call), _) => format!("{agent}: {call}"),
        (Some(agent), None, _) => agent.to_string(),
        (None, _, Some(RestoreKind::Restore)) => "tidings restore".into(),
        (None, _, Some(RestoreKind::Undo)) => "tidings undo".into(),
        (None, _, Some(RestoreKind::Redo)) => "tidings redo".into(),
        (None, Some(call), None) => format!("unknown author, during: {call}"),
        (None, None, None) => "outside any agent's call".into(),
    }
}

/// The entries are newest first.
fn print_saves(entries: &[EntrySummary]) {
    let (Some(newest), Some(oldest)) = (entries.first(), entries.last()) else { return };
    let ids = if entries.len() == 1 { newest.id.to_string() } else { format!("{}-{}", oldest.id, newest.id) };
    let files = entries.iter().flat_map(|entry| &entry.files);
    let paths = BTreeSet::from_iter(files.map(|file| file.path.as_str()));
    let mut names = Vec::from_iter(paths.iter().copied().take(MAX_SAVED_FILES)).join(", ");
    if paths.len() > MAX_SAVED_FILES {
        names += &format!(" and {} more", paths.len() - MAX_SAVED_FILES);
    }
    let what = format!(
        "  {}  {} outside any agent's call: {names}",
        local_time(newest.at),
        count(entries.len(), "save")
    );
    Line::new(ID, &ids).add(FAINT, &what).print();
}

fn print_files(files: &[FileSummary], indent: &str, max_files: usize) {
    let mut files = Vec::from_iter(files);
    files.sort_by_key(|file| file.rank());
    for file in files.iter().take(max_files) {
        print_file(file, indent);
    }
    if files.len() > max_files {
        Line::new(FAINT, &format!("{indent}    and {} more", files.len() - max_files)).print();
    }
}

fn print_file(file: &FileSummary, indent: &str) {
    let mut line = Line::new(PLAIN, &format!("{indent}    {} {}", file.kind, file.path));
    line.add(ADDED, &format!("  +{}", file.added)).add(REMOVED, &format!(" -{}", file.removed));
    if file.probably_own {
        line.add(FAINT, "  discarded uncommitted work, probably the agent's own");
    } else if file.discarded {
        line.add(ALARM, "  discarded uncommitted work");
    }
    if file.ignored {
        line.add(FAINT, "  ignored from then on");
    }
    if let Some(why) = &file.not_kept {
        line.add(REMOVED, &format!("  (not kept: {why})"));
    } else if let Some(why) = &file.no_diff {
        line.add(FAINT, &format!("  (no diff: {why})"));
    }
    line.print();
    for text in file.diff.as_deref().unwrap_or_default().split_terminator('\n') {
        let style = match text.chars().next() {
            Some('+') => ADDED,
            Some('-') => REMOVED,
            Some('@') => NAME,
            _ => PLAIN,
        };
        Line::new(style, text).print();
    }
}
