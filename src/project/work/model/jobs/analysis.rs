//! What a batch of steps did to each line of work: whose the new lines are, and which old ones are gone.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::{
    Records,
    sources::{Sources, lines_of},
    survival::{Likeness, NewLines, OwnLines, Survival},
};
use crate::{
    common::limits::MIB,
    news::authors::SessionId,
    project::{
        history::Version,
        work::model::{
            authors::Author,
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
    /// The call's edit quotes the lines that it changes.
    pub is_quoted: bool,
    /// How many of the file's steps come before it in this batch.
    pub round: usize,
}

impl Decided {
    pub fn author(&self) -> Author {
        self.owner.as_ref().map_or(Author::Other, |call| Author::Session(call.agent.session.clone()))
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
    pub provenance: Provenance,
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
        for (index, decided) in of_round() {
            let Some(record) = records.get_mut(&decided.path) else { continue };
            let others = note_gone(record, decided, &gone[index]);
            if !others.is_empty() {
                let new_lines =
                    new_lines.get_or_insert_with(|| NewLines::new(came.iter().flatten().collect()));
                let own_file = OwnLines {
                    of_file: range_of_path[&decided.path].clone(),
                    of_step: ranges[index].clone(),
                };
                trace(others, new_lines, &own_file, &mut effects[index], &mut inherited_by_line);
            }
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
        }
        effects.push(effect);
    }
    effects
}

/// Remembers whose the lines were, and returns those that are not the step's author's own.
fn note_gone(record: &mut FileRecord, decided: &Decided, gone: &[WorkLine]) -> Vec<GoneLine> {
    let mut others = Vec::with_capacity(gone.len());
    for line in gone {
        let author = record.authors.of(line.key).clone();
        record.authors.remember(line.key, &author);
        let is_own = decided.owner.as_ref().is_some_and(|call| author.is(&call.agent.session));
        if !is_own && !record.is_output() {
            let sessions = decided.calls().map(|call| &call.agent.session);
            let read_by = sessions.filter(|session| decided.is_quoted || record.has_read(session, line.key));
            others.push(GoneLine { line: line.clone(), author, read_by: read_by.cloned().collect() });
        }
    }
    others
}

/// Finds where the lines live on, and notes those that do not as lost.
fn trace(
    gone: Vec<GoneLine>,
    new_lines: &mut NewLines<'_>,
    own_file: &OwnLines,
    effect: &mut StepEffect,
    inherited_by_line: &mut HashMap<usize, Inherited>,
) {
    let traces = new_lines.trace(gone.iter().map(|gone| &gone.line), own_file);
    let is_layout_only = match (&effect.before_text, &effect.after_text) {
        (Some(before), Some(after)) => lines::differ_in_layout_at_most(before, after),
        _ => false,
    };
    // What a file has taken out of its base goes along when all of its work moves.
    let are_removals_kept = if effect.is_wiped { traces.has_moved } else { is_layout_only };
    effect.is_unchecked |= traces.is_incomplete && !is_layout_only;
    effect.lost.reserve_exact(gone.len());
    for (gone, survivals) in gone.into_iter().zip(traces.of_each_line) {
        for Survival { places, likeness, .. } in &survivals {
            let is_same_work = *likeness == Likeness::Equal || is_layout_only;
            let author = if is_same_work { &gone.author } else { &Author::Other };
            for place in places {
                let is_in_place = own_file.of_step.contains(place);
                inherited_by_line.insert(
                    *place,
                    Inherited { author: author.clone(), read_by: gone.read_by.clone(), is_in_place },
                );
            }
        }
        // A change of layout alone loses no text, however far the search got.
        let is_accounted_for =
            if gone.line.can_move() { is_layout_only && traces.is_incomplete } else { are_removals_kept };
        if survivals.is_empty() && !is_accounted_for {
            effect.lost.push(gone);
        }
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
    let author = decided.author();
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
        has_others_lines |= line_author != author;
        record.authors.set(line.key, &line_author);
        for session in &read_by {
            record.note_read(session, line.key);
        }
        if let Author::Session(session) = &author
            && line_author != author
            && !is_in_place
        {
            let is_read = record.has_read(session, line.key);
            let provenance = if is_read { Provenance::OthersRead } else { Provenance::OthersUnread };
            effect.provenance = effect.provenance.max(provenance);
        }
    }
    record.origin = next_origin(record, decided, is_new && !has_others_lines);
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

fn next_origin(record: &FileRecord, decided: &Decided, is_fresh: bool) -> Origin {
    let commands = Vec::from_iter(decided.calls().filter(|call| call.kind == CallKind::Command));
    let is_named = commands.iter().any(|call| call.mentions(&decided.path));
    let session = match commands[..] {
        [only] => Author::Session(only.agent.session.clone()),
        _ => Author::Other,
    };
    match &record.origin {
        Origin::Background if decided.owner.is_none() || !commands.is_empty() => Origin::Background,
        _ if commands.is_empty() || decided.step.after.is_none() => Origin::Ordinary,
        _ if is_fresh => Origin::Commands { of: session, was_named: is_named },
        Origin::Commands { of, was_named } => Origin::Commands {
            of: if *of == session { session } else { Author::Other },
            was_named: *was_named || is_named,
        },
        _ => Origin::Ordinary,
    }
}
