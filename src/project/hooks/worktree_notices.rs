//! What an agent is told of the repository's other checkouts, in words. It quotes no text of theirs, and does no I/O.

use std::{collections::BTreeSet, fmt::Write};

use super::notices::{list, short_name};
use crate::{
    common::report::{LineRange, Timestamp, count},
    news::quoting::name,
    project::worktrees::{Conflict, Counterpart, Untold, UntoldBase},
};

const MAX_FILES_NAMED: usize = 10;
const MAX_AGENTS_NAMED: usize = 3;

pub fn word(untold: &Untold, now: Timestamp) -> String {
    let mut text = String::new();
    for (with, conflicts) in &untold.conflicts {
        for is_uncommitted in [false, true] {
            let files =
                files_of(conflicts.iter().filter(|conflict| conflict.is_uncommitted == is_uncommitted));
            if !files.is_empty() {
                let _ = writeln!(
                    text,
                    "Your changes conflict with {} in {files}.",
                    describe(with, is_uncommitted, now)
                );
            }
        }
    }
    if let Some(base) = untold.base.as_ref().filter(|base| !base.files.is_empty()) {
        text += &of_base(base);
    }
    text
}

fn describe(checkout: &Counterpart, is_uncommitted: bool, now: Timestamp) -> String {
    let title = match &checkout.branch {
        Some(base) if checkout.is_main && !is_uncommitted => return name(base.as_bytes()),
        _ if checkout.is_main => "the main checkout".into(),
        _ => format!("worktree {}", name(checkout.name.as_bytes())),
    };
    let agents = BTreeSet::from_iter(checkout.live_agents(now));
    let mut details =
        Vec::from_iter(agents.iter().take(MAX_AGENTS_NAMED).map(|agent| name(agent.as_bytes())));
    details.push(if is_uncommitted { "uncommitted" } else { "committed" }.into());
    format!("{title} ({})", details.join(", "))
}

fn files_of<'a>(conflicts: impl Iterator<Item = &'a Conflict>) -> String {
    let files =
        conflicts.map(|conflict| short_name(conflict.own_path()) + &LineRange::after_name(&conflict.lines));
    // Git reports a file that both sides have renamed under each of its names.
    let files = BTreeSet::from_iter(files);
    let named = Vec::from_iter(files.iter().take(MAX_FILES_NAMED).map(String::as_str)).join("; ");
    match files.len().saturating_sub(MAX_FILES_NAMED) {
        0 => named,
        more => format!("{named}; and {}", count(more, "more file")),
    }
}

fn of_base(UntoldBase { branch, commits, files }: &UntoldBase) -> String {
    let mut parts = Vec::new();
    for (is_changed, verb) in [(true, "changed"), (false, "read")] {
        let paths = files.iter().filter(|file| file.is_changed_by_agent == is_changed);
        let names = Vec::from_iter(paths.map(|file| short_name(&file.path)));
        if !names.is_empty() {
            parts.push(format!("{}, which you have {verb}", list(names.into_iter(), MAX_FILES_NAMED)));
        }
    }
    format!(
        "{} is {} ahead, and changed {}.\n",
        name(branch.as_bytes()),
        count(*commits, "commit"),
        parts.join(", and ")
    )
}
