//! `undo` and `redo`. Each says what it will do, what it did, and how to take that back.

use std::io::IsTerminal;

use tidings::project::history::{
    Action, Applied, Branch, Direction, PlannedFile, Refusal, Selection, UndoError, UndoPlan,
};
use tidings::project::{count, for_shell};

use super::{
    note_other_histories,
    style::{ADDED, ALARM, FAINT, Line, NAME, PLAIN, REMOVED, turn_line},
};
use crate::{Outcome, args, output, project::Project};

/// Whether the changes that are listed have been made.
#[derive(Clone, Copy)]
enum Tense {
    Would,
    Will,
    Done,
}

pub fn undo(args::Undo { id, session, confirmation, .. }: &args::Undo) -> Outcome {
    run(Selection { direction: Direction::Undo, id: *id, is_whole_session: *session }, confirmation)
}

pub fn redo(args::Redo { id, confirmation, .. }: &args::Redo) -> Outcome {
    run(Selection { direction: Direction::Redo, id: Some(*id), is_whole_session: false }, confirmation)
}

fn run(selection: Selection, args::Confirmation { dry_run, yes }: &args::Confirmation) -> Outcome {
    let project = Project::current()?;
    let plan = match project.open_history().plan_undo(selection, project.running().is_some()) {
        Err(UndoError::Refused(refusal)) => {
            if matches!(*refusal, Refusal::NoTurn) {
                note_other_histories(&project);
            }
            return Err(explain(*refusal, selection.direction).into());
        }
        planned => planned?,
    };
    for turn in &plan.turns {
        turn_line(turn).print();
    }
    if plan.has_conflicts() {
        return Err(report_conflicts(&plan).into());
    }
    if *dry_run {
        print_plan(&plan, Tense::Would);
        return Ok(());
    }
    let changes = plan.files.iter().filter(|file| file.action.is_change()).count();
    let asks = !yes && changes > 0 && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if asks {
        print_plan(&plan, Tense::Will);
        confirm(&format!("Change {}? [y/N] ", count(changes, "file")))?;
    }
    let applied = plan.apply()?;
    if !asks {
        print_plan(&plan, Tense::Done);
    }
    print_ending(&plan, selection.direction, changes, applied);
    Ok(())
}

fn confirm(question: &str) -> Outcome {
    output::ask(question);
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err("no file was changed, since the answer was not yes".into()),
    }
}

fn print_plan(plan: &UndoPlan, tense: Tense) {
    for file in &plan.files {
        print_file(file, tense);
    }
    let left = tense.of("leave", "left");
    for entry in &plan.of_unknown_author {
        for file in &entry.files {
            let call = entry.call.as_deref().unwrap_or("a call");
            let text = format!(
                "  {left} the change to {} in entry {}: its author is unknown, and it came during: {call}",
                file.path, entry.id
            );
            Line::new(FAINT, &text).print();
        }
    }
    if !plan.of_unknown_author.is_empty() {
        Line::new(FAINT, "  (`tidings restore ID PATH` takes back a change that is left)").print();
    }
    if plan.dropped > 0 {
        let text = format!("  {left} {} that the history no longer has", count(plan.dropped, "change"));
        Line::new(REMOVED, &text).print();
    }
    if plan.has_unfinished_call {
        Line::new(REMOVED, &format!("  {left} whatever one call changed that never reported its end"))
            .print();
    }
}

impl Tense {
    fn of(self, verb: &str, past: &str) -> String {
        match self {
            Self::Would => format!("would {verb}"),
            Self::Will => format!("will {verb}"),
            Self::Done => past.into(),
        }
    }
}

fn print_file(file: &PlannedFile, tense: Tense) {
    let (style, verb, rest) = match &file.action {
        Action::Replace => (NAME, tense.of("restore", "restored"), String::new()),
        Action::Merge => (NAME, tense.of("restore", "restored"), ", keeping the changes of others".into()),
        Action::Create => (ADDED, tense.of("bring back", "brought back"), String::new()),
        Action::Delete => (REMOVED, tense.of("delete", "deleted"), String::new()),
        Action::Already => (FAINT, tense.of("leave", "left"), ": it needs no change".into()),
        Action::NotKept(cause) | Action::Conflict(cause) => {
            (ALARM, tense.of("leave", "left"), format!(": {cause}"))
        }
    };
    let mut line = Line::new(style, &format!("  {verb}"));
    line.add(PLAIN, &format!(" {}{rest}", file.path().display()));
    if file.is_probable && file.action.is_change() {
        line.add(FAINT, "  (probably the agent's change)");
    }
    line.print();
}

fn print_ending(plan: &UndoPlan, direction: Direction, changes: usize, Applied { unrecorded }: Applied) {
    if let Some(cause) = unrecorded {
        output::note(&format!(
            "this could not be noted in the history ({cause}); unless an agent's hook notes it, name an earlier turn to go further back"
        ));
    }
    let turns = if plan.turns.len() == 1 { "the turn".into() } else { count(plan.turns.len(), "turn") };
    let sentence = match direction {
        Direction::Undo if changes == 0 => {
            "No file had to change. `tidings undo` now goes further back.".into()
        }
        Direction::Undo => format!("Took back {turns} in {}.", count(changes, "file")),
        Direction::Redo => format!("Applied {turns} again in {}.", count(changes, "file")),
    };
    output::line(&sentence);
    let Some(last) = plan.turns.last() else { return };
    let option = if direction == Direction::Redo && plan.turns.len() > 1 { " --session" } else { "" };
    output::line(&format!("{}{}{option}", direction.way_back(), last.id));
}

/// Prints the conflicts, and returns the error.
fn report_conflicts(plan: &UndoPlan) -> String {
    let mut conflicts = 0;
    for file in &plan.files {
        if let Action::Conflict(cause) = &file.action {
            conflicts += 1;
            Line::new(ALARM, "  conflict")
                .add(PLAIN, &format!(" in {}: {cause}", file.path().display()))
                .print();
        }
    }
    format!(
        "no file was changed, because of {}. `tidings history --diff PATH` shows the later changes. \
        Take those back first, or put back single files with `tidings restore ID PATH`",
        count(conflicts, "conflict")
    )
}

/// A reset is advised only on the turn's own branch. On any other, it would take that branch's commits off.
fn way_to_commit(commit: &str, branch: Option<Branch>, is_same_branch: bool) -> String {
    match branch {
        Some(_) if is_same_branch => {
            format!("`git reset --keep {commit:.12}` takes all commits since then off this branch")
        }
        Some(Branch::Named(name)) => {
            format!("Go back with `git switch {}`", for_shell(name.as_ref()))
        }
        Some(Branch::Detached) => format!("Go back with `git switch --detach {commit:.12}`"),
        None => format!("Go back to the commit {commit:.12} with git"),
    }
}

/// Prints the turns that a refusal is about, and returns the error, which says what to do instead.
fn explain(refusal: Refusal, direction: Direction) -> String {
    match refusal {
        Refusal::NoTurn => "no turn is left to undo; `tidings history` lists what has changed".into(),
        Refusal::UnknownId(id) => format!("the history has no entry {id}; see `tidings history`"),
        Refusal::OutsideTurns(id) => {
            format!("entry {id} belongs to no turn; `tidings restore {id}` takes it back")
        }
        Refusal::NothingToDo(turn) if direction == Direction::Undo => {
            format!("turn {0} is undone already; `tidings redo {0}` applies it again", turn.id)
        }
        Refusal::NothingToDo(turn) => format!("turn {} is not undone, so there is nothing to redo", turn.id),
        Refusal::Ambiguous { newest, other } => {
            turn_line(&newest).print();
            turn_line(&other).print();
            format!(
                "two sessions have changed files at the same time, so name the turn: `tidings undo {}` or `tidings undo {}`",
                newest.id, other.id
            )
        }
        Refusal::CallRunning(turn) => {
            turn_line(&turn).print();
            "a call of this turn is still running. Wait for it, or stop the agent and send a new prompt. \
            If you have denied or interrupted that call, `tidings stop` ends the wait"
                .into()
        }
        Refusal::MovedHead { turn, repository, from, branch, is_same_branch } => {
            turn_line(&turn).print();
            let place = if repository.as_os_str().is_empty() {
                String::new()
            } else {
                format!(" in {}", repository.display())
            };
            let advice = match from {
                Some(from) => format!(
                    "{}. Then `tidings undo {}` takes back the rest",
                    way_to_commit(&from, branch, is_same_branch),
                    turn.id
                ),
                None => "Put back single files with `tidings restore ID PATH`".into(),
            };
            format!("HEAD moved during this turn{place}, and Tidings never touches git. {advice}")
        }
        Refusal::BranchChanged { turn, branch } => {
            turn_line(&turn).print();
            match branch {
                Branch::Named(name) => format!(
                    "this turn was on the branch {name}, which is no longer checked out; run `git switch {}` first",
                    for_shell(name.as_ref())
                ),
                Branch::Detached => "this turn was on a detached HEAD, and a branch is checked out now; \
                    go back there, or put back single files with `tidings restore ID PATH`"
                    .into(),
            }
        }
    }
}
