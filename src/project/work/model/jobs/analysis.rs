//! What a batch of steps did to each line of work: whose the new lines are, and which old ones are gone.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::{
    Records,
    sources::{Sources, lines_of},
    survival::{Fate, Likeness, NewLines, Traces},
    tool_writes::Quotes,
};
use crate::{
    common::limits::MIB,
    news::authors::SessionId,
    project::{
        history::Version,
        work::model::{
            authors::{Author, Degree, Ownership},
            call::{Call, CallKind, Provenance},
            evidence::Rule,
            lines::{self, LineKey, LineKind, WorkLine, missing_from},
            record::{FileRecord, Origin, Step},
        },
    },
    roots::RelPath,
};

/// Once so much has been read for one batch, further files count as one piece each. Those that held
/// work before get more, since something may be lost there.
const MAX_BYTES: usize = 32 * MIB;
const MAX_BYTES_WITH_WORK: usize = 96 * MIB;
/// Each line counts for so many bytes more, since short lines cost most to compare.
const BYTES_PER_LINE: usize = 32;

/// A step that has been put down to a call, or to nobody.
pub struct Decided {
    pub path: RelPath,
    pub step: Step,
    pub owner: Option<Arc<Call>>,
    pub rule: Rule,
    /// The commands that ran at its time, if it is nobody's.
    pub witnesses: Vec<Arc<Call>>,
    /// What the call's edit quotes, if the step is one.
    pub quotes: Option<Box<Quotes>>,
    /// How many of the file's steps come before it in this batch.
    pub round: usize,
}

impl Decided {
    pub fn author(&self, is_formatting: bool) -> Author {
        match (&self.owner, self.rule.degree()) {
            (Some(call), Some(Degree::Probable)) if is_formatting => {
                Author::of_agent(&call.agent, Degree::Formatting)
            }
            (Some(call), Some(degree)) => Author::of_agent(&call.agent, degree),
            _ if self.rule == Rule::NoCall => Author::Other,
            _ => Author::Unknown,
        }
    }

    /// The call that the step's entry names.
    pub fn entry_call(&self) -> Option<&Arc<Call>> {
        self.calls().next().or(self.step.unfinished_call.as_ref())
    }

    pub fn calls(&self) -> impl Iterator<Item = &Arc<Call>> {
        self.owner.iter().chain(&self.witnesses)
    }
}

/// What one step did.
#[derive(Default)]
pub struct StepEffect {
    pub before_text: Option<Bytes>,
    pub after_text: Option<Bytes>,
    pub base_text: Option<Bytes>,
    /// No work is left in the file.
    pub is_wiped: bool,
    /// The lines that went, and do not live on anywhere.
    pub lost: Vec<GoneLine>,
    /// Some of `lost` may live on after all: git failed to give the base, or the search ran out of budget.
    pub is_unchecked: bool,
    /// A command has rewritten a file that another session's command made. The file may be output of both.
    pub may_be_output: bool,
    pub provenance: Provenance,
    /// The authors of the lines that the file had lost, and now has again.
    pub returned: Vec<Author>,
    is_layout_only: bool,
    /// Most of the work that was in the file is gone.
    is_rewritten: bool,
    gone: Vec<WorkLine>,
    came: Vec<WorkLine>,
    present: HashSet<LineKey>,
    is_analysed: bool,
}

pub struct GoneLine {
    pub line: WorkLine,
    pub author: Author,
    /// Those of the step's calls' sessions that had read it for themselves.
    pub read_by: Vec<SessionId>,
}

/// What a new line takes over from the old one that it was made of.
struct Inherited {
    author: Author,
    read_by: Vec<SessionId>,
    /// The same step took the old line out of the same file, as a formatter does.
    is_in_place: bool,
}

/// Brings the records' authors up to date. Each file's steps must be in order.
///
/// `has_committed` says that the owner of the steps has made a commit.
pub fn analyse(
    steps: &[Decided],
    has_committed: bool,
    may_read: bool,
    records: &mut Records,
    sources: &mut Sources<'_>,
) -> Vec<StepEffect> {
    let mut effects = read_effects(steps, has_committed, may_read, sources);
    let gone = Vec::from_iter(effects.iter_mut().map(|effect| std::mem::take(&mut effect.gone)));
    let came = Vec::from_iter(effects.iter_mut().map(|effect| std::mem::take(&mut effect.came)));
    // The new lines of all steps are in one list, since work may move from one file to another.
    let mut ranges = Vec::new();
    let mut range_of_path = HashMap::<&RelPath, Range<usize>>::default();
    for (decided, lines) in steps.iter().zip(&came) {
        let start = ranges.last().map_or(0, |last: &Range<usize>| last.end);
        ranges.push(start..start + lines.len());
        range_of_path.entry(&decided.path).or_insert(start..start).end = start + lines.len();
    }
    let mut new_lines = None;
    let mut inherited_by_line = HashMap::default();
    let last_round = steps.iter().map(|decided| decided.round).max().unwrap_or(0);
    for round in 0..=last_round {
        let of_round = || steps.iter().enumerate().filter(|(_, decided)| decided.round == round);
        // Each file's lines are looked for at home before any line from another file may claim a place there.
        let mut traced = Vec::new();
        for (index, decided) in of_round() {
            let Some(record) = records.get_mut(&decided.path) else { continue };
            let others = note_gone(record, decided, &gone[index], &mut effects[index]);
            if !others.is_empty() {
                let new_lines =
                    new_lines.get_or_insert_with(|| NewLines::new(came.iter().flatten().collect()));
                let from_step_on = ranges[index].start..range_of_path[&decided.path].end;
                let traces = new_lines.trace_at_home(&lines_in(&others), from_step_on);
                traced.push((index, others, traces));
            }
        }
        for (index, others, mut traces) in traced {
            let decided = &steps[index];
            if let Some(new_lines) = &mut new_lines {
                new_lines.trace_elsewhere(
                    &lines_in(&others),
                    range_of_path[&decided.path].clone(),
                    &mut traces,
                );
            }
            note_fates(others, traces, decided, &ranges[index], &mut effects[index], &mut inherited_by_line);
        }
        for (index, decided) in of_round() {
            let Some(record) = records.get_mut(&decided.path) else { continue };
            let inherited = ranges[index].clone().map(|line| inherited_by_line.remove(&line)).collect();
            note_came(record, decided, &mut effects[index], &came[index], inherited);
        }
    }
    effects
}

fn read_effects(
    steps: &[Decided],
    has_committed: bool,
    may_read: bool,
    sources: &mut Sources<'_>,
) -> Vec<StepEffect> {
    let mut bytes = 0;
    let mut effects = Vec::with_capacity(steps.len());
    for decided in steps {
        let step = &decided.step;
        // Between two commits nothing is at stake, unless a call has written and committed in one go.
        let is_analysed = !(step.was_clean && step.is_clean) || (has_committed && decided.owner.is_some());
        let mut effect = StepEffect { is_analysed, ..StepEffect::default() };
        let max_bytes = if step.was_clean { MAX_BYTES } else { MAX_BYTES_WITH_WORK };
        if effect.is_analysed && may_read && bytes < max_bytes {
            effect.base_text = sources.text_of(step.base.as_ref());
            effect.is_unchecked = effect.base_text.is_none() && sources.git_failure.is_some();
            let mut read = |version: &Option<Version>| {
                let is_base = Version::is_same(version.as_ref(), step.base.as_ref());
                let text = if is_base { effect.base_text.clone() } else { sources.text_of(version.as_ref()) };
                bytes +=
                    text.as_ref().map_or(0, |text| text.len() + BYTES_PER_LINE * lines::count_lines(text));
                text
            };
            effect.before_text = read(&step.before);
            effect.after_text = read(&step.after);
        }
        if effect.is_analysed {
            let base = effect.base_text.as_ref();
            let work_in = |version: &Option<Version>, text: &Option<Bytes>| {
                if Version::is_same(version.as_ref(), step.base.as_ref()) {
                    Vec::new()
                } else {
                    lines_of(version.as_ref(), text.as_ref(), base)
                }
            };
            let before = if step.was_clean { Vec::new() } else { work_in(&step.before, &effect.before_text) };
            let after = work_in(&step.after, &effect.after_text);
            effect.is_wiped = step.is_clean || after.is_empty();
            effect.gone = missing_from(&before, &after);
            effect.came = missing_from(&after, &before);
            effect.present = after.iter().map(|line| line.key).collect();
            effect.is_rewritten = 2 * effect.gone.len() > before.len();
            if let (Some(before), Some(after)) = (&effect.before_text, &effect.after_text) {
                effect.is_layout_only = lines::differ_in_layout_at_most(before, after);
            }
        }
        effects.push(effect);
    }
    effects
}

fn lines_in(gone: &[GoneLine]) -> Vec<&WorkLine> {
    gone.iter().map(|gone| &gone.line).collect()
}

/// Whether the step rewrites or deletes output that nobody will miss.
fn disposes_of_output(record: &FileRecord, decided: &Decided) -> bool {
    match &decided.owner {
        Some(call) if decided.step.after.is_none() => record.is_output_of(call.caller()),
        // The first rewriting is what shows that the session's own new file is output.
        Some(call) if decided.rule != Rule::Named && record.was_changed_by(call.caller()) => {
            record.may_be_rewritten_by(call)
        }
        // A save between calls is no command's rewriting, and may come from an editor's stale buffer.
        None if decided.witnesses.is_empty() && decided.step.after.is_some() => {
            record.origin == Origin::Background
        }
        _ => record.is_output(),
    }
}

/// Remembers whose the lines were, and returns those that anyone may miss.
fn note_gone(
    record: &mut FileRecord,
    decided: &Decided,
    gone: &[WorkLine],
    effect: &mut StepEffect,
) -> Vec<GoneLine> {
    let is_output = !gone.is_empty() && disposes_of_output(record, decided);
    effect.may_be_output = decided.step.after.is_some()
        && decided.rule != Rule::Named
        && decided.calls().any(|call| record.may_be_rewritten_by(call));
    // Someone else may drop the stash into which an agent has put its own work.
    let may_be_stashed = effect.is_wiped && decided.calls().any(|call| call.runs_git());
    let mut others = Vec::new();
    for line in gone {
        let author = record.authors.of(line.key).clone();
        record.authors.remember(line.key, &author);
        let is_free = decided.owner.as_ref().is_some_and(|call| author.ownership(call.caller()).is_free());
        if is_output || (is_free && !may_be_stashed) {
            continue;
        }
        // An edit is not meant to change what it does not quote, whatever the agent has read.
        let knows_line = |session: &&SessionId| match &decided.quotes {
            Some(quotes) => quotes.include(line),
            None => record.has_read(session, line.key),
        };
        let read_by = decided.calls().map(|call| &call.agent.session).filter(knows_line).cloned().collect();
        others.push(GoneLine { line: line.clone(), author, read_by });
    }
    others.shrink_to_fit();
    others
}

/// Passes each line's author on to the lines in which it lives on, and notes the others as lost.
fn note_fates(
    gone: Vec<GoneLine>,
    traces: Traces,
    decided: &Decided,
    of_step: &Range<usize>,
    effect: &mut StepEffect,
    inherited_by_line: &mut HashMap<usize, Inherited>,
) {
    // What a file has taken out of its base goes along when all of its work moves.
    let are_removals_kept = if effect.is_wiped { traces.has_moved } else { effect.is_layout_only };
    // A change of layout alone loses no text, however far the search got.
    let is_text_kept = effect.is_layout_only && !effect.is_wiped;
    effect.is_unchecked |= !is_text_kept && traces.is_incomplete(&lines_in(&gone));
    for (gone, fate) in gone.into_iter().zip(traces.fates) {
        let Fate::Survived { places, likeness } = fate else {
            if !(if gone.line.can_move() { is_text_kept } else { are_removals_kept }) {
                effect.lost.push(gone);
            }
            continue;
        };
        let is_same_work = likeness == Likeness::Equal || effect.is_layout_only;
        let author = if is_same_work { gone.author } else { author_after_rewording(gone.author, decided) };
        for place in places {
            let is_in_place = of_step.contains(&place);
            let heir = Inherited { author: author.clone(), read_by: gone.read_by.clone(), is_in_place };
            inherited_by_line.insert(place, heir);
        }
    }
    effect.lost.shrink_to_fit();
}

/// A line that two have worked on is neither's own, unless they are agents of one session.
fn author_after_rewording(first: Author, decided: &Decided) -> Author {
    match decided.owner.as_ref().map(|call| first.ownership(call.caller())) {
        Some(Ownership::Others) => Author::Other,
        Some(_) => first,
        None if first == Author::Other || decided.rule == Rule::NoCall => Author::Other,
        None => Author::Unknown,
    }
}

fn note_came(
    record: &mut FileRecord,
    decided: &Decided,
    effect: &mut StepEffect,
    came: &[WorkLine],
    inherited: Vec<Option<Inherited>>,
) {
    let step = &decided.step;
    let texts = effect.before_text.as_ref().zip(effect.after_text.as_ref());
    let author = decided.author(texts.is_some_and(|(before, after)| lines::is_formatting(before, after)));
    record.is_from_secret |= decided.calls().any(|call| call.copies_secret && call.writes(&decided.path));
    record.note_rule(author.clone(), decided.rule);
    if !effect.is_analysed {
        record.authors.default = Author::Other;
        record.origin = Origin::Ordinary;
        return;
    }
    let has_come_back = is_mostly_known(came, record);
    let is_new = step.before.is_none() && step.base.is_none();
    if is_new || (step.was_clean && effect.after_text.is_none()) {
        record.authors.default = author.clone();
    }
    let mut has_others_lines = false;
    for (line, inherited) in came.iter().zip(inherited) {
        let remembered = record.authors.remembered(line.key).filter(|_| has_come_back).cloned();
        let Inherited { author: line_author, read_by, is_in_place } =
            inherited.unwrap_or_else(|| Inherited {
                author: remembered.unwrap_or(author.clone()),
                read_by: Vec::new(),
                is_in_place: false,
            });
        record.authors.set(line.key, &line_author);
        for session in &read_by {
            record.note_read(session, line.key);
        }
        if has_come_back && !effect.returned.contains(&line_author) {
            effect.returned.push(line_author.clone());
        }
        if let Some(session) = decided.owner.as_ref().map(|call| &call.agent.session)
            && !line_author.is(session)
        {
            has_others_lines = true;
            if !is_in_place {
                let is_read = record.has_read(session, line.key);
                let provenance = if is_read { Provenance::OthersRead } else { Provenance::OthersUnread };
                effect.provenance = effect.provenance.max(provenance);
            }
        }
    }
    record.origin = next_origin(record, decided, effect, is_new && !has_others_lines);
    record.authors.trim(&effect.present);
    record.keep_reads_of(&effect.present);
    if !has_come_back {
        record.note_change(&author, step.written.last);
    }
}

/// Whether the file has had most of these lines before. Removals count only where nothing was added.
fn is_mostly_known(came: &[WorkLine], record: &FileRecord) -> bool {
    let mut telling = Vec::from_iter(came.iter().filter(|line| !line.is_conflict_marker()));
    if telling.iter().any(|line| line.kind != LineKind::Removed) {
        telling.retain(|line| line.kind != LineKind::Removed);
    }
    let known = telling.iter().filter(|line| record.authors.remembered(line.key).is_some()).count();
    2 * known > telling.len()
}

/// `is_fresh` says that the step makes the file, and not of others' lines.
fn next_origin(record: &FileRecord, decided: &Decided, effect: &StepEffect, is_fresh: bool) -> Origin {
    let is_probable = decided.rule.degree() == Some(Degree::Probable);
    let is_by_command = decided.calls().any(|call| call.kind == CallKind::Command);
    match (&record.origin, &decided.owner) {
        (Origin::Background, owner) if owner.is_none() || is_by_command => Origin::Background,
        _ if decided.step.after.is_none() => Origin::Ordinary,
        (_, Some(call)) if is_fresh && is_probable => Origin::made_by(call, &decided.path),
        (&Origin::Commands { was_named, command, was_rewritten }, Some(call))
            if is_probable && record.may_be_rewritten_by(call) =>
        {
            // A few lines that come in the middle of a run may be a person's, and must not go unlisted.
            let shows_output =
                !effect.is_layout_only && (effect.is_rewritten || decided.rule != Rule::Output);
            Origin::Commands { was_named, command, was_rewritten: was_rewritten || shows_output }
        }
        (origin, _) if record.is_output() && is_by_command && decided.rule != Rule::Typing => origin.clone(),
        _ => Origin::Ordinary,
    }
}
