//! Whether the lines that left the disk with one step are lost, and what each loss costs.

use std::sync::Arc;

use super::{
    analysis::{Decided, GoneLine, StepEffect},
    commits::{HeldLines, RecentCommits, StashedWork, lines_in_commit},
    not_work::remove_what_is_no_work,
    sources::Sources,
};
use crate::{
    git::program::GitError,
    project::{
        history::Version,
        work::model::{
            authors::{Author, Degree, Ownership},
            call::{Call, LossCertainty},
            lines::{LineKind, count_work, split_lines},
            record::FileRecord,
        },
    },
};

/// What follows from the loss of a line. Of a file's lines, the one that is furthest down here counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    #[default]
    Nothing,
    /// `history --lost` lists it, marked as probably the agent's own.
    ListedAsProbablyOwn,
    Listed,
    /// It is listed, and the caller and the person are told.
    Told,
}

/// How much of a file one call's session has to hear of.
pub struct Loss {
    pub call: Arc<Call>,
    pub certainty: LossCertainty,
    /// `None` for a file that has no lines to go by.
    pub lines: Option<usize>,
    pub ownership: Ownership,
}

/// What a step means for the work that was in its file.
#[derive(Default)]
pub struct StepLosses {
    pub cost: Cost,
    pub of_calls: Vec<Loss>,
    /// The authors of the lines that the step's own call has destroyed.
    pub victims: Vec<Author>,
    /// The entry's number is still to be set.
    pub stashed: Option<Box<StashedWork>>,
}

pub fn find_losses(
    decided: &Decided,
    record: &FileRecord,
    effect: &mut StepEffect,
    commits: &mut RecentCommits,
    sources: &mut Sources<'_>,
) -> StepLosses {
    let mut losses = StepLosses::default();
    let is_unread = effect.before_text.is_none() || effect.after_text.is_none() || effect.is_unchecked;
    let has_grown = has_not_shrunk(decided, effect);
    let texts = effect.before_text.as_ref().zip(effect.after_text.as_ref());
    let keeps_all_bytes = texts.is_some_and(|(before, after)| after.starts_with(before));
    // What nobody could look into, such as a large log, has most likely been appended to.
    let is_appended_to = ((is_unread && has_grown) || keeps_all_bytes)
        && effect.lost.iter().all(|gone| gone.line.kind == LineKind::Whole);
    if !effect.is_wiped {
        // A line whose spacing someone had changed has been edited, or formatted.
        effect.lost.retain(|gone| gone.line.kind != LineKind::Layout);
    }
    if decided.calls().next().is_none() {
        effect.lost.retain(|gone| cost_of_save(gone, effect.is_wiped) > Cost::Nothing);
    }
    if effect.lost.is_empty() || is_appended_to {
        return losses;
    }
    remove_what_is_no_work(
        &mut effect.lost,
        |gone| &gone.line,
        record,
        &decided.step.before,
        &decided.step.base,
        sources,
    );
    let mut is_unchecked = effect.is_unchecked;
    match take_out_what_git_holds(decided, effect, commits, sources) {
        Ok(stashed) => losses.stashed = stashed,
        Err(_) => is_unchecked = true,
    }
    let certainty = if is_unchecked {
        LossCertainty::Unchecked
    } else if decided.owner.is_some() {
        LossCertainty::Sure
    } else {
        LossCertainty::DuringCall
    };
    if decided.owner.is_none() {
        losses.cost =
            effect.lost.iter().map(|gone| cost_of_save(gone, effect.is_wiped)).max().unwrap_or_default();
    }
    for call in decided.calls() {
        let situation = Situation::of(call, decided, effect, has_grown);
        let mut told = Vec::new();
        for gone in &effect.lost {
            let cost = situation.cost_of(gone);
            losses.cost = losses.cost.max(cost);
            if cost == Cost::Told {
                told.push(gone);
            }
            if cost >= Cost::Listed
                && decided.owner.is_some()
                && !effect.may_be_output
                && !losses.victims.contains(&gone.author)
            {
                losses.victims.push(gone.author.clone());
            }
        }
        if let Some(ownership) = told.iter().map(|gone| gone.author.ownership(call.caller())).max() {
            let lines = count_work(told.iter().map(|gone| &gone.line));
            losses.of_calls.push(Loss { call: call.clone(), certainty, lines, ownership });
        }
    }
    losses
}

/// A person may well mean what they save. But an editor's stale buffer also drops what an agent has just written.
fn cost_of_save(gone: &GoneLine, is_wiped: bool) -> Cost {
    match &gone.author {
        Author::Agent(writer) if writer.degree == Degree::Formatting => Cost::Nothing,
        Author::Other if !is_wiped => Cost::Nothing,
        _ => Cost::Listed,
    }
}

/// How one call stands to a step.
struct Situation<'a> {
    call: &'a Call,
    is_own_step: bool,
    is_wiped: bool,
    /// The file is back at HEAD's content, which nobody does to change only the lines that they have read.
    is_reverted: bool,
    is_through_git: bool,
    is_mentioned: bool,
    /// The call was stopped for this file, and has been repeated.
    is_repeated: bool,
    /// The step is most likely no discard: a person's save during a test run, or a command that rewrites output.
    is_ordinary: bool,
}

impl<'a> Situation<'a> {
    fn of(call: &'a Call, decided: &Decided, effect: &StepEffect, has_grown: bool) -> Self {
        let is_mentioned = call.mentions(&decided.path);
        Self {
            call,
            is_own_step: decided.owner.is_some(),
            is_wiped: effect.is_wiped,
            is_reverted: effect.is_wiped && decided.step.after.is_some(),
            is_through_git: effect.is_wiped && call.runs_git() && !call.writes(&decided.path),
            is_mentioned,
            is_repeated: call.excused.contains(&decided.path),
            is_ordinary: effect.may_be_output || (decided.owner.is_none() && has_grown && !is_mentioned),
        }
    }

    fn cost_of(&self, gone: &GoneLine) -> Cost {
        let is_deliberate = gone.read_by.contains(&self.call.agent.session) && !self.is_reverted;
        match gone.author.ownership(self.call.caller()) {
            ownership if ownership.is_guarded(self.is_through_git) && self.is_repeated => Cost::Told,
            Ownership::SameSession(_) | Ownership::BeforeClear(_) if self.is_through_git => Cost::Told,
            Ownership::Own(degree) | Ownership::SameSession(degree) => {
                let is_listed = degree == Degree::Probable && (self.is_wiped || !is_deliberate);
                if is_listed { Cost::ListedAsProbablyOwn } else { Cost::Nothing }
            }
            Ownership::BeforeClear(_) if self.is_mentioned || is_deliberate => Cost::Listed,
            // A generator writes again what it wrote before the `/clear`.
            Ownership::BeforeClear(degree) if degree != Degree::Sure && !self.is_wiped => Cost::Listed,
            // The agent whose file is deleted has to be told where to find it.
            _ if is_deliberate && self.is_wiped && matches!(gone.author, Author::Agent(_)) => Cost::Listed,
            _ if is_deliberate => Cost::Nothing,
            _ if self.is_ordinary => Cost::Listed,
            // Whatever wrote the file in the middle of one call has most likely done so again.
            Ownership::Unknown if !self.is_own_step && !self.is_wiped => Cost::Listed,
            _ => Cost::Told,
        }
    }
}

/// Whether the file has at least as much in it as before, as after most saves.
fn has_not_shrunk(decided: &Decided, effect: &StepEffect) -> bool {
    let size = |version: &Option<Version>| version.as_ref().and_then(Version::size).unwrap_or(0);
    match (&effect.before_text, &effect.after_text) {
        _ if effect.is_wiped => false,
        (Some(before), Some(after)) => split_lines(after).count() >= split_lines(before).count(),
        _ => size(&decided.step.after) >= size(&decided.step.before),
    }
}

/// Takes from the lost lines those that a new commit or stash holds, and returns the ones in a stash.
fn take_out_what_git_holds(
    decided: &Decided,
    effect: &mut StepEffect,
    commits: &mut RecentCommits,
    sources: &mut Sources<'_>,
) -> Result<Option<Box<StashedWork>>, GitError> {
    let repositories = sources.repositories;
    let Some(found) = repositories.around(&decided.path) else { return Ok(None) };
    let since = decided.calls().map(|call| call.started).min().unwrap_or(decided.step.written.first);
    let recent_commits = commits.commits_since(&found, since, sources)?;
    let recent_stashes = commits.stashes_since(found.top, since, sources)?;
    let base_text = effect.base_text.clone().unwrap_or_default();
    let mut take_held = |commit: &str| -> Result<Vec<GoneLine>, GitError> {
        // HEAD's files are known, which spares a question for each untracked file.
        if found.repository.commit() == Some(commit) && found.base().is_none() {
            return Ok(Vec::new());
        }
        Ok(match lines_in_commit(commit, &found, &base_text, sources)? {
            HeldLines::These(held) => {
                effect.lost.extract_if(.., |gone| held.contains(&gone.line.key)).collect()
            }
            // The base was small enough to read, so a file that is too large is not the base.
            HeldLines::Unread if effect.base_text.is_some() => std::mem::take(&mut effect.lost),
            HeldLines::Unread => Vec::new(),
        })
    };
    for commit in &recent_commits {
        take_held(commit)?;
    }
    for stash in recent_stashes {
        // A stash's third parent has the untracked files.
        let mut held = take_held(&stash)?;
        held.extend(take_held(&format!("{stash}^3"))?);
        // Any later change of the same line removes it too, so a removal does not show that work is back.
        if held.iter().any(|gone| gone.line.can_move()) {
            held.retain(|gone| gone.line.can_move());
        }
        if !held.is_empty() {
            return Ok(Some(Box::new(StashedWork {
                path: decided.path.clone(),
                repository: found.top.clone(),
                stash,
                entry: 0,
                base: decided.step.base.clone(),
                lines: held.into_iter().map(|gone| (gone.line.key, gone.author)).collect(),
                at: decided.step.written.last,
            })));
        }
    }
    Ok(None)
}
