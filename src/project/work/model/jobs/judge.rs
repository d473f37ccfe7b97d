//! Judging a batch of steps: the entries that they become, and what each call has to hear.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;

use super::{
    Records,
    analysis::{Decided, StepEffect, analyse},
    commits::{
        DroppedStash, RebasedWork, RecentCommits, StashedWork, find_dropped_stashes, others_work_in_commit,
    },
    deciding::decide_file,
    losses::{Cost, Loss, StepLosses, find_losses},
    reports::Reports,
    sources::Sources,
};
use crate::{
    common::{json::decode_text, limits::DIFFED_FILE_BYTES},
    project::{
        history::{ChangedFile, Entry, NotKept, ReadError, RestoreKind, Source, Version, WorkBase},
        work::model::{
            RequestId,
            authors::{Degree, Ownership},
            call::{Call, CallEnd, Finding, LostFile, OwnChange, Report, Taker},
            evidence::Rule,
            lines::{WorkLine, count_changes, has_lines, is_text},
            record::{Step, content_of},
        },
    },
    roots::RelPath,
};

/// Whose a step is.
#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    EndedCall,
    /// The step is the ended call's if it is only formatting, and otherwise nobody's.
    EndedCallIfFormatting,
    Nobody,
}

#[derive(Clone)]
pub struct Attribution {
    pub owner: Owner,
    pub rule: Rule,
    /// The commands that ran at the step's time.
    pub witnesses: Vec<Arc<Call>>,
}

pub struct EndedCall {
    pub request: RequestId,
    pub call: Arc<Call>,
    pub end: CallEnd,
    /// For each repository whose HEAD moved during the call, the commit that it was at first.
    pub first_heads: BTreeMap<RelPath, Option<String>>,
    pub rebased: BTreeMap<RelPath, RebasedWork>,
}

pub struct JudgedFile {
    pub path: RelPath,
    pub steps: Vec<(Step, Attribution)>,
}

pub struct JudgeInput {
    pub files: Vec<JudgedFile>,
    pub ended: Option<Arc<EndedCall>>,
    /// The stashed work to check on.
    pub stashed: Vec<StashedWork>,
    /// If false, each file counts as one piece, and no text is compared.
    pub may_read: bool,
}

/// The new entries are numbered from 0, here and in `reports` and `stashed`.
#[derive(Default)]
pub struct Judgement {
    pub records: Records,
    /// The texts that a tool reported, and that the entries name.
    pub texts: Vec<(RelPath, Bytes)>,
    /// Each comes with the call whose turn it belongs to.
    pub entries: Vec<(Entry, Option<Arc<Call>>)>,
    pub reports: Reports,
    pub stashed: Vec<StashedWork>,
    pub dropped_stashes: Vec<DroppedStash>,
    pub own_changes: Vec<OwnChange>,
}

impl Attribution {
    pub fn involves(&self, call: &Arc<Call>) -> bool {
        self.owner != Owner::Nobody || self.witnesses.iter().any(|witness| Arc::ptr_eq(witness, call))
    }
}

pub fn judge(input: JudgeInput, mut records: Records, sources: &mut Sources<'_>) -> Judgement {
    let JudgeInput { files, ended, stashed, may_read } = input;
    let ended = ended.as_deref();
    let mut judgement = Judgement::default();
    let mut steps = Vec::with_capacity(files.len());
    for file in files {
        let last_save = records.get(&file.path).and_then(|record| record.last_save());
        steps.extend(decide_file(file, ended, last_save, may_read, &mut judgement.texts, sources));
    }
    let mut commits = RecentCommits::default();
    let has_committed = may_read && ended.is_some_and(|ended| commits.has_made_any(ended, sources));
    let mut effects = analyse(&steps, has_committed, may_read, &mut records, sources);
    let losses = losses_of(&steps, &records, &mut effects, &mut commits, sources);
    let entry_numbers = make_entries(&steps, &effects, &losses, &records, &mut judgement.entries);
    for (position, losses) in losses.into_iter().enumerate() {
        judgement.reports.add_returned(effects[position].returned.iter(), &steps[position].path);
        let Some(entry) = entry_numbers[position] else { continue };
        judgement.note_losses(&steps[position], &effects[position], losses, entry, sources);
    }
    judgement.own_changes.reserve_exact(steps.iter().filter(|decided| decided.owner.is_some()).count());
    for (decided, effect) in steps.iter().zip(effects) {
        if decided.owner.is_some() && !decided.step.after.as_ref().is_some_and(Version::is_ignored) {
            judgement.own_changes.push(own_change(decided, &effect));
        }
    }
    if may_read {
        judgement.dropped_stashes = find_dropped_stashes(stashed, &records, &mut commits, sources);
    }
    if let Some(ended) = ended.filter(|_| has_committed) {
        let files = others_work_in_commit(ended, &records, sources);
        if !files.is_empty() {
            judgement
                .reports
                .0
                .push(Report { to: ended.call.agent.clone(), finding: Finding::Committed(files) });
        }
    }
    let judged = HashSet::<&RelPath>::from_iter(steps.iter().map(|decided| &decided.path));
    records.retain(|path, _| judged.contains(path));
    judgement.records = records;
    judgement
}

/// A file that is deleted while its content turns up under another name has only moved. A restore is no loss either.
fn losses_of(
    steps: &[Decided],
    records: &Records,
    effects: &mut [StepEffect],
    commits: &mut RecentCommits,
    sources: &mut Sources<'_>,
) -> Vec<StepLosses> {
    let arrived =
        HashSet::<u64>::from_iter(steps.iter().filter_map(|decided| identity(decided.step.after.as_ref())));
    let mut all = Vec::with_capacity(steps.len());
    for (decided, effect) in steps.iter().zip(effects) {
        let has_arrived =
            identity(decided.step.before.as_ref()).is_some_and(|content| arrived.contains(&content));
        let has_moved = decided.step.after.is_none() && decided.round == 0 && has_arrived;
        all.push(match records.get(&decided.path) {
            Some(record) if !has_moved && decided.step.restore.is_none() => {
                find_losses(decided, record, effect, commits, sources)
            }
            _ => StepLosses::default(),
        });
        effect.lost = Vec::new();
    }
    all
}

/// What a file that has moved is recognised by.
fn identity(version: Option<&Version>) -> Option<u64> {
    match &version?.source {
        Source::History { hash, .. } => Some(WorkLine::of_object(*hash).key),
        Source::Nowhere { stamp, .. } => Some(*stamp),
        Source::Git { .. } => None,
    }
}

/// Returns the number of each step's entry. A step between two commits has none, since git has both sides.
fn make_entries(
    steps: &[Decided],
    effects: &[StepEffect],
    losses: &[StepLosses],
    records: &Records,
    with_calls: &mut Vec<(Entry, Option<Arc<Call>>)>,
) -> Vec<Option<u64>> {
    let is_alike = |one: &Decided, other: &Decided| {
        one.owner.is_some() == other.owner.is_some()
            && one.step.restore == other.step.restore
            && one.entry_call().map(Arc::as_ptr) == other.entry_call().map(Arc::as_ptr)
    };
    let mut entries = Vec::<Entry>::new();
    let mut first_steps = Vec::<&Decided>::new();
    // A file is in an entry only once, and its entries are in the order of its steps.
    let mut next_entry_of = HashMap::new();
    let mut numbers = vec![None; steps.len()];
    for (position, decided) in steps.iter().enumerate() {
        let Decided { path, step, .. } = decided;
        if step.was_clean && step.is_clean {
            continue;
        }
        let earliest = next_entry_of.get(path).copied().unwrap_or(0);
        let number = (earliest..entries.len()).find(|&number| is_alike(first_steps[number], decided));
        let number = number.unwrap_or(entries.len());
        if number == entries.len() {
            let by = decided.owner.as_ref().map(|call| call.agent.session.agent.clone());
            let empty = Entry::new(number as u64, step.written.last, Vec::new());
            entries.push(Entry { by, restore: step.restore, ..empty });
            first_steps.push(decided);
        }
        let (added, removed) = match (&effects[position].before_text, &effects[position].after_text) {
            (Some(before), Some(after)) if has_lines(before) && has_lines(after) => {
                count_changes(before, after)
            }
            _ => (0, 0),
        };
        let entry = &mut entries[number];
        entry.at = entry.at.max(step.written.last);
        let StepLosses { cost, stashed, .. } = &losses[position];
        let may_be_lost = *cost > Cost::Nothing || stashed.is_some();
        entry.files.push(ChangedFile {
            added,
            removed,
            discarded: *cost > Cost::Nothing,
            probably_own: *cost == Cost::ListedAsProbablyOwn,
            private: records.get(path).is_none_or(|record| record.is_private()),
            probable: decided.owner.is_some() && decided.rule.degree() != Some(Degree::Sure),
            base: may_be_lost.then(|| WorkBase { version: step.base.clone() }),
            ..ChangedFile::new(path.clone(), step.before.clone(), step.after.clone())
        });
        next_entry_of.insert(path, number + 1);
        numbers[position] = Some(entry.id);
    }
    for (mut entry, first_step) in entries.into_iter().zip(first_steps) {
        let has_private_files = entry.files.iter().any(|file| file.private);
        let call = first_step.entry_call();
        entry.call = call.and_then(|call| call.title(has_private_files));
        // If an undo belonged to a turn, the next undo would take it back instead of going further.
        let is_undo = matches!(entry.restore, Some(RestoreKind::Undo | RestoreKind::Redo));
        with_calls.push((entry, if is_undo { None } else { call.cloned() }));
    }
    numbers
}

impl Judgement {
    fn note_losses(
        &mut self,
        Decided { path, step, owner, .. }: &Decided,
        effect: &StepEffect,
        losses: StepLosses,
        entry: u64,
        sources: &mut Sources<'_>,
    ) {
        if losses.of_calls.is_empty() && losses.victims.is_empty() && losses.stashed.is_none() {
            return;
        }
        // Nobody is advised to restore from a copy that has not been verified.
        let entry = match &step.before {
            Some(before) if effect.before_text.is_none() => match sources.read(before, u64::MAX) {
                Err(ReadError::NotKept(why)) => Err(why),
                Err(ReadError::Damaged) => Err(NotKept::Damaged),
                _ => Ok(entry),
            },
            _ => Ok(entry),
        };
        let file = LostFile {
            path: path.clone(),
            is_deleted: step.after.is_none(),
            lines: None,
            entry,
            is_excused: false,
            ownership: Ownership::Own(Degree::Sure),
        };
        if let Some(call) = owner {
            let taker = |stash| Taker { agent: call.agent.clone(), stash };
            if let Some(work) = &losses.stashed {
                let authors = work.lines.iter().map(|(_, author)| author);
                self.reports.add_taken(authors, call, &taker(Some(work.stash.clone())), &file);
            }
            self.reports.add_taken(losses.victims.iter(), call, &taker(None), &file);
        }
        if let (Some(work), Ok(entry)) = (losses.stashed, entry) {
            self.stashed.push(StashedWork { entry, ..*work });
        }
        for Loss { call, certainty, lines, ownership } in losses.of_calls {
            let is_excused = call.excused.contains(path);
            self.reports.add_loss(
                &call.agent,
                certainty,
                LostFile { lines, is_excused, ownership, ..file.clone() },
            );
        }
    }
}

fn own_change(Decided { path, step, round, .. }: &Decided, effect: &StepEffect) -> OwnChange {
    let text = |bytes: &Option<Bytes>| {
        let bytes =
            bytes.as_ref().filter(|bytes| bytes.len() as u64 <= DIFFED_FILE_BYTES && is_text(bytes))?;
        decode_text(bytes).map(Arc::from)
    };
    let has_hash = step.before.as_ref().is_none_or(|before| before.object().is_some() && !before.is_link());
    OwnChange {
        path: path.clone(),
        before: (has_hash || *round > 0).then(|| content_of(step.before.as_ref(), None)),
        after: content_of(step.after.as_ref(), step.stamp),
        before_text: text(&effect.before_text),
        after_text: text(&effect.after_text),
        provenance: effect.provenance,
        is_committed: false,
    }
}
