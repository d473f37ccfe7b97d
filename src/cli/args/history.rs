//! The arguments of the commands that work on a project's history.

use std::path::PathBuf;

use clap::Args;
use tidings::project::history::Timestamp;

use super::AlwaysProject;
use crate::time::parse_past_time;

#[derive(Args)]
pub struct History {
    /// List only the changes to these files and folders
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// List only entries that discarded work, including that of a removed worktree
    #[arg(long)]
    pub lost: bool,
    /// List only one session, given by its short name or id; an agent's name selects all of its sessions
    #[arg(long)]
    pub session: Option<String>,
    /// List only entries from this time on: a duration ago (10m), a local time (14:05), or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_past_time)]
    pub since: Option<Timestamp>,
    /// List only this many of the newest entries
    #[arg(short = 'n', long)]
    pub count: Option<usize>,
    /// Show each change
    #[arg(long)]
    pub diff: bool,
    /// Print one JSON value per entry
    #[arg(long)]
    pub json: bool,
    /// Use the history of the project in this folder, which need not exist any more
    #[arg(long, value_name = "PATH")]
    pub project: Option<PathBuf>,
    #[command(flatten)]
    _project: AlwaysProject,
}

#[derive(Args)]
#[command(
    override_usage = "tidings restore [OPTIONS] ID [PATH]...\n       tidings restore [OPTIONS] --at TIME PATH..."
)]
pub struct Restore {
    /// The entry's number in `tidings history`, and optionally the paths to restore. With --at, give only paths
    #[arg(value_name = "ID|PATH", required = true)]
    pub words: Vec<PathBuf>,
    /// Restore the files as they were at this time: a duration ago (10m), a local time (14:05), or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = parse_past_time, conflicts_with = "lost")]
    pub at: Option<Timestamp>,
    /// Apply only the changes that were discarded
    #[arg(long)]
    pub lost: bool,
    /// Replace a file whose later changes conflict
    #[arg(long)]
    pub force: bool,
    /// Say what would be done, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Use the history of the project in this folder, which need not exist any more
    #[arg(long, value_name = "PATH")]
    pub project: Option<PathBuf>,
    /// Write the files to this folder instead of the project's
    #[arg(long, value_name = "DIR")]
    pub into: Option<PathBuf>,
    #[command(flatten)]
    _project: AlwaysProject,
}

#[derive(Args)]
pub struct Undo {
    /// The turn's number in `tidings history`, or that of any of its entries [default: the newest turn that is not undone]
    pub id: Option<u64>,
    /// Take back all turns of that turn's session
    #[arg(long)]
    pub session: bool,
    #[command(flatten)]
    pub confirmation: Confirmation,
    #[command(flatten)]
    _project: AlwaysProject,
}

#[derive(Args)]
pub struct Redo {
    /// The turn's number, or that of any of its entries. Turns that were undone together come back together
    pub id: u64,
    #[command(flatten)]
    pub confirmation: Confirmation,
    #[command(flatten)]
    _project: AlwaysProject,
}

#[derive(Args)]
pub struct Confirmation {
    /// Say what would be done, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first on a terminal
    #[arg(short, long)]
    pub yes: bool,
}
