//! Whether the lines that left the disk with one step are lost, and who has to hear of it.

use std::sync::Arc;

use super::{
    analysis::{Decided, GoneLine, StepEffect},
    commits::{HeldLines, RecentCommits, StashedWork, lines_in_commit},
    sources::Sources,
};
use crate::{
    git::program::GitError,
    project::{
        history::Version,
        work::model::{
            call::{Call, LossCertainty},
            lines::{LineKind, count_work, split_lines},
        },
    },
};

/// How much of a file one call's session has to hear of.
pub struct Loss {
    pub call: Arc<Call>,
    pub certainty: LossCertainty,
    /// `None` for a file that has no lines to go by.
    pub lines: Option<usize>,
}

/// What a step means for the work that was in its file.
#[derive(Default)]
pub struct StepLosses {
    pub is_discarded: bool,
    pub of_calls: Vec<Loss>,
    /// The entry's number is still to be set.
    pub stashed: Option<Box<StashedWork>>,
}

pub fn find_losses(
    decided: &Decided,
    effect: &mut StepEffect,
    commits: &mut RecentCommits,
    sources: &mut Sources<'_>,
) -> StepLosses {
    let mut losses = StepLosses::default();
    let is_unread = effect.before_text.is_none() || effect.after_text.is_none() || effect.is_unchecked;
    let has_grown = has_not_shrunk(decided, effect);
    // What nobody could look into, such as a large log, has most likely been appended to.
    let is_appended_to =
        is_unread && has_grown && effect.lost.iter().all(|gone| gone.line.kind == LineKind::Whole);
    let is_save_between_calls = decided.calls().next().is_none() && !effect.is_wiped;
    if effect.lost.is_empty() || is_appended_to || is_save_between_calls {
        return losses;
    }
    let mut is_unchecked = effect.is_unchecked;
    match take_out_what_git_holds(decided, effect, commits, sources) {
        Ok(stashed) => losses.stashed = stashed,
        Err(_) => is_unchecked = true,
    }
    losses.of_calls.reserve_exact(decided.calls().count());
    for call in decided.calls() {
        let lines = lost_for(call, decided, effect);
        // A person who rewrites a line of their own during a test run has lost nothing.
        let is_ordinary_save = decided.owner.is_none() && has_grown && !call.mentions(&decided.path);
        if lines.is_empty() || is_ordinary_save {
            continue;
        }
        let certainty = if is_unchecked {
            LossCertainty::Unchecked
        } else if decided.owner.is_some() {
            LossCertainty::Sure
        } else {
            LossCertainty::DuringCall
        };
        let lines = count_work(lines.iter().map(|gone| &gone.line));
        losses.of_calls.push(Loss { call: call.clone(), certainty, lines });
    }
    let was_excused = decided.calls().any(|call| call.excused.contains(&decided.path));
    let is_wiped_by_nobody = decided.owner.is_none() && effect.is_wiped;
    losses.is_discarded =
        !losses.of_calls.is_empty() || (!effect.lost.is_empty() && (was_excused || is_wiped_by_nobody));
    losses
}

/// Those of the lost lines that a call has to answer for.
fn lost_for<'a>(call: &Call, decided: &Decided, effect: &'a StepEffect) -> Vec<&'a GoneLine> {
    let session = &call.agent.session;
    let is_reverted = effect.is_wiped && decided.step.after.is_some();
    let counts = |gone: &&GoneLine| {
        !gone.author.is(session)
            && (is_reverted || !gone.read_by.contains(session))
            && (effect.is_wiped || gone.line.kind != LineKind::Layout)
    };
    effect.lost.iter().filter(counts).collect()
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
