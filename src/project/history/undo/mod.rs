//! Taking back a turn, and applying it again.
//!
//! 1. `selection` finds the entries that are meant, or a reason to refuse.
//! 2. `files` works out what each file is to hold. It merges, so that everyone else's changes stay.
//! 3. [`UndoPlan::apply`] writes all new files under other names, and only then renames them into place.
//!
//! Each file is therefore either as it was or as it should be, whenever the command is killed. The log of restores
//! says which files are the new ones, so running the command again does the rest.

mod files;
mod selection;

use std::{collections::HashSet, io, path::PathBuf};

use self::{files::plan_files, selection::Selected};
pub use self::{
    files::{Action, PlannedFile},
    selection::{Refusal, Selection},
};
use super::{
    archive::{History, HistoryError},
    entry::Entry,
    listing::Listing,
    moves::Moves,
    project_files::{ProjectFiles, as_path},
    restore_log::{RestoreKind, RestoreRow},
    view::{EntrySummary, TurnSummary},
};
use crate::{common::report::Timestamp, git::program::GitError};

/// Which way a turn is applied.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// Its changes are taken back.
    Undo,
    /// Its changes are made again.
    Redo,
}

impl Direction {
    fn kind(self) -> RestoreKind {
        match self {
            Self::Undo => RestoreKind::Undo,
            Self::Redo => RestoreKind::Redo,
        }
    }

    /// How the last line begins that the command prints. The turn's id follows.
    pub fn way_back(self) -> &'static str {
        match self {
            Self::Undo => "To apply it again: tidings redo ",
            Self::Redo => "To take it back again: tidings undo ",
        }
    }
}

/// Why there is no plan, or why it was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum UndoError {
    /// The command has words of its own for each of these.
    #[error("it was refused")]
    Refused(Box<Refusal>),
    /// The history cannot be read.
    #[error(transparent)]
    History(#[from] HistoryError),
    /// Git is needed for a committed version.
    #[error("no file was changed, because a committed version cannot be read: {0}")]
    Git(#[from] GitError),
    /// This came before the first change.
    #[error("no file was changed, because of {}: {cause}", path.display())]
    NotBegun {
        /// Relative to the project.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// This came after the first change.
    #[error("only some files were changed, because of {}: {cause}; run the command again for the rest", path.display())]
    Halfway {
        /// Relative to the project.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
}

/// What an undo or a redo is going to do. Nothing has been written yet.
pub struct UndoPlan {
    history: History,
    direction: Direction,
    last_entry: u64,
    /// Oldest first.
    pub turns: Vec<TurnSummary>,
    /// By path.
    pub files: Vec<PlannedFile>,
    /// The changes that came during the turns' calls, with no sign that the calls made them. They stay.
    pub of_unknown_author: Vec<EntrySummary>,
    /// How many of the turns' changes are no longer in the history.
    pub dropped: usize,
    /// A call of the turns has never reported back, so its changes are not known as theirs.
    pub has_unfinished_call: bool,
}

/// A plan has been carried out.
pub struct Applied {
    /// Why the history could not note that, as in a sandbox.
    pub unrecorded: Option<io::Error>,
}

impl History {
    /// `is_watched` says that the project's server is running.
    pub fn plan_undo(&self, selection: Selection, is_watched: bool) -> Result<UndoPlan, UndoError> {
        let listing = self.listing()?;
        let selected = selection.apply_to(&listing)?;
        let has_unfinished_call = self.check_state(&selected, is_watched)?;
        let Selected { turns, entries } = selected;
        let (own, others): (Vec<&Entry>, Vec<&Entry>) =
            entries.into_iter().partition(|entry| entry.by.is_some());
        let ids = Vec::from_iter(turns.iter().map(|turn| turn.id));
        let mut finished = HashSet::new();
        // Without the log, a file that is done is still recognised unless someone else has changed it too.
        for row in self.restores().unwrap_or_default() {
            if row.kind == selection.direction.kind() && row.turns == ids {
                finished.extend(row.files.into_iter().filter_map(|(path, identity)| Some((path, identity?))));
            }
        }
        let is_later = |entry: &&Entry| own.first().is_some_and(|first| first.id < entry.id);
        let is_by_others =
            |entry: &&Entry| entry.restore.is_none() && !entry.turn.is_some_and(|turn| ids.contains(&turn));
        let moves = Moves::within(listing.index.entries.iter().filter(is_later).filter(is_by_others));
        Ok(UndoPlan {
            history: self.clone(),
            direction: selection.direction,
            last_entry: listing.index.last_id,
            files: plan_files(self, &own, selection.direction, &finished, &moves)?,
            of_unknown_author: others.into_iter().map(|entry| listing.summary(entry)).collect(),
            dropped: turns.iter().map(|turn| turn.dropped).sum(),
            turns: turns.into_iter().map(|turn| turn.summary()).collect(),
            has_unfinished_call,
        })
    }

    /// Notes an undo or a redo that ran in an agent's sandbox, from what it printed. It could not do that itself.
    pub fn note_printed_undo(&self, command: &str, output: &str) -> Result<(), UndoError> {
        for line in output.lines() {
            for direction in [Direction::Undo, Direction::Redo] {
                let Some((_, rest)) = line.split_once(direction.way_back()) else { continue };
                let digits = rest.split(|character: char| !character.is_ascii_digit()).next();
                let Some(id) = digits.and_then(|digits| digits.parse().ok()) else { continue };
                let is_whole_session = direction == Direction::Undo && command.contains("--session");
                self.mark_selection(
                    Selection { direction, id: Some(id), is_whole_session },
                    &self.listing()?,
                );
            }
        }
        Ok(())
    }

    /// Where the command could write, its turns are marked already, and so are not selected.
    fn mark_selection(&self, selection: Selection, listing: &Listing) {
        if let Ok(Selected { turns, .. }) = selection.apply_to(listing) {
            let _lock = self.lock();
            let ids = Vec::from_iter(turns.iter().map(|turn| turn.id));
            let _ = self.mark(selection.direction, &ids, listing.index.last_id);
        }
    }

    fn mark(&self, direction: Direction, turns: &[u64], last_entry: u64) -> io::Result<()> {
        self.mark_undone(turns, (direction == Direction::Undo).then_some(last_entry))
    }
}

impl UndoPlan {
    /// Whether a file keeps the plan from being carried out.
    pub fn has_conflicts(&self) -> bool {
        self.files.iter().any(|file| matches!(file.action, Action::Conflict(_)))
    }

    /// Changes the files. The plan must have no conflicts.
    pub fn apply(&self) -> Result<Applied, UndoError> {
        let _lock = self.history.lock();
        let project = ProjectFiles::new(&self.history.root);
        let not_begun = |path: &[u8], cause| UndoError::NotBegun { path: as_path(path).into(), cause };
        let mut all_staged = Vec::new();
        for file in self.files.iter().filter(|file| file.action.is_change()) {
            let staged = project.stage(&file.rel_path, file.content.as_ref(), file.replaces);
            all_staged.push(staged.map_err(|cause| not_begun(&file.rel_path, cause))?);
        }
        // The person may have taken minutes to say yes.
        for staged in &all_staged {
            project.check_unchanged(staged).map_err(|cause| not_begun(&staged.path, cause))?;
        }
        // A file may have to take the place of a folder, or the other way round.
        all_staged.sort_by_key(|staged| staged.identity().is_some());
        let turns = Vec::from_iter(self.turns.iter().map(|turn| turn.id));
        let files = all_staged.iter().map(|staged| (staged.path.clone(), staged.identity())).collect();
        let row =
            RestoreRow { at: Timestamp::now(), kind: self.direction.kind(), turns: turns.clone(), files };
        let logged = self.history.log_restore(row);
        for staged in all_staged {
            let path = as_path(&staged.path).into();
            project.commit(staged).map_err(|cause| UndoError::Halfway { path, cause })?;
        }
        let marked = self.history.mark(self.direction, &turns, self.last_entry);
        Ok(Applied { unrecorded: marked.and(logged).err() })
    }
}
