//! The last word on whose each step of a file is, which takes reading its text.

use std::time::Duration;

use bytes::Bytes;

use super::{
    analysis::Decided,
    judge::{Attribution, EndedCall, JudgedFile, Owner},
    sources::Sources,
    survival::{Fate, NewLines},
    tool_writes::{Quotes, split_by_tool},
};
use crate::{
    common::report::Timestamp,
    project::work::model::{
        call::{CallKind, WriteKind},
        evidence::{Rule, TYPING_TIME},
        lines::{LineKind, is_formatting, keyed_lines, missing_from},
        record::Step,
    },
    roots::RelPath,
};

/// A version that has lasted this long may have been someone's save.
const LASTING_VERSION: Duration = Duration::from_secs(1);

/// One file's steps. A command's steps are joined, and a tool's step is split from the saves beside it.
///
/// `last_save` is when the file was last saved while no call ran.
pub fn decide_file(
    JudgedFile { path, steps }: JudgedFile,
    ended: Option<&EndedCall>,
    mut last_save: Option<Timestamp>,
    may_read: bool,
    texts: &mut Vec<(RelPath, Bytes)>,
    sources: &mut Sources<'_>,
) -> Vec<Decided> {
    let mut all = Vec::<Decided>::new();
    let of_nobody = |step, rule, witnesses| Decided {
        path: path.clone(),
        step,
        owner: None,
        rule,
        witnesses,
        quotes: None,
        round: 0,
    };
    let command = ended.map(|ended| &ended.call).filter(|call| call.kind == CallKind::Command);
    let is_during_command =
        |attribution: &Attribution| command.is_some_and(|call| attribution.involves(call));
    let has_several_writes =
        steps.iter().filter(|(_, attribution)| is_during_command(attribution)).count() > 1;
    for (mut step, Attribution { owner, mut rule, mut witnesses }) in steps {
        // The words name one write, and nothing says which of several that is.
        if rule == Rule::Named && has_several_writes {
            rule = Rule::Mentioned;
        }
        if rule == Rule::NoCall && step.restore.is_none() {
            last_save = Some(step.written.last);
        }
        if owner == Owner::EndedCallIfFormatting && may_read && is_only_formatting(&step, sources) {
            rule = Rule::Formatting;
        }
        let Some(EndedCall { call, end, .. }) = ended.filter(|_| rule.degree().is_some()) else {
            all.push(of_nobody(step, rule, witnesses));
            continue;
        };
        // In a sandbox a restore cannot write its log, so the command's words have to tell.
        step.restore = step.restore.or(call.restore);
        let follows_save = last_save.is_some_and(|saved| step.written.first.since(saved) < TYPING_TIME);
        let is_explained = rule == Rule::Named || call.mentions(&path) || step.restore.is_some();
        let may_be_typing = may_read && follows_save && !is_explained;
        if may_be_typing && looks_like_typing(&step, sources) {
            witnesses.push(call.clone());
            all.push(of_nobody(step, Rule::Typing, witnesses));
            continue;
        }
        let own = |step| Decided { owner: Some(call.clone()), ..of_nobody(step, rule, Vec::new()) };
        if let Some(write) = end.writes.iter().find(|write| write.path == path && may_read) {
            let parts = split_by_tool(step, write, sources);
            let quotes = if let WriteKind::Edits(edits) = &write.kind {
                Some(Box::new(Quotes::of(edits)))
            } else {
                None
            };
            texts.extend(parts.texts.into_iter().map(|text| (path.clone(), text)));
            all.extend(parts.earlier.map(|step| of_nobody(step, Rule::NoCall, Vec::new())));
            all.push(Decided { quotes, ..own(parts.own) });
            all.extend(parts.later.map(|step| of_nobody(step, Rule::NoCall, Vec::new())));
        } else if let Some(last) = all.last_mut().filter(|last| may_join(last, &step, rule)) {
            last.step.extend(step);
        } else {
            all.push(own(step));
        }
    }
    all.retain(|decided| !decided.step.changes_nothing());
    for (round, decided) in all.iter_mut().enumerate() {
        decided.round = round;
    }
    all
}

/// Joining hides the version between two steps. So one that may hold someone else's save is left in view.
fn may_join(last: &Decided, next: &Step, next_rule: Rule) -> bool {
    let may_hide_a_save = next_rule != Rule::Output
        && last.step.after.is_some()
        && !last.step.is_clean
        && next.written.first.since(last.step.written.last) >= LASTING_VERSION;
    last.owner.is_some() && !last.step.is_at_hook && !may_hide_a_save && last.step.restore == next.restore
}

fn texts_of(step: &Step, sources: &mut Sources<'_>) -> Option<(Bytes, Bytes)> {
    sources.text_of(step.before.as_ref()).zip(sources.text_of(step.after.as_ref()))
}

fn is_only_formatting(step: &Step, sources: &mut Sources<'_>) -> bool {
    texts_of(step, sources).is_some_and(|(before, after)| is_formatting(&before, &after))
}

/// Whether the step goes on with work that was in the file, loses no line, and is not just formatting.
fn looks_like_typing(step: &Step, sources: &mut Sources<'_>) -> bool {
    if step.was_clean || step.is_clean || step.before.is_none() || step.after.is_none() {
        return false;
    }
    let Some((before, after)) = texts_of(step, sources) else { return false };
    let (Some(old), Some(new)) =
        (keyed_lines(&before, LineKind::Added), keyed_lines(&after, LineKind::Added))
    else {
        return false;
    };
    let gone = missing_from(&old, &new);
    let came = missing_from(&new, &old);
    let traces = NewLines::new(came.iter().collect()).trace_at_home(&Vec::from_iter(&gone), 0..came.len());
    !is_formatting(&before, &after) && traces.fates.iter().all(|fate| matches!(fate, Fate::Survived { .. }))
}
