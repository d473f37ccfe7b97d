//! Putting steps down to calls, and writing them into the history as entries.

use std::{collections::HashMap, sync::Arc, time::Duration};

use super::{
    analysis::{Decided, Effect, analyse},
    call::{Call, CallEnd, CallKind, Finding, LostFile, OwnChange, Report, WriteKind},
    evidence::{Claim, Signs, WriteTimes, carries, claim_of_ended, claim_of_running},
    lines::{count_changes, differ_in_layout_at_most, is_text},
    losses::{Shelves, Verdict},
    record::{FileRecord, Origin, Step, content_of, text_of},
    tracker::Tracker,
};
use crate::{
    common::json::decode_text,
    common::limits::DIFFED_FILE_BYTES,
    common::report::Timestamp,
    project::history::{ChangedFile, Contents, Entry, NotKept, Source, Version},
    roots::RelPath,
};

/// A step waits no longer for a call that may have been denied, or left running.
const MAX_WAIT: Duration = Duration::from_secs(600);
const MAX_BACKGROUND_FILES: usize = 100;

/// The call that has just ended.
struct Ended<'a> {
    call: &'a Arc<Call>,
    end: &'a CallEnd,
    write_times: WriteTimes,
    conflict_times: WriteTimes,
}

#[derive(Clone, Copy, PartialEq)]
enum Ruling {
    /// It is the ended call's.
    Own,
    /// It happened during the ended call, and is nobody's.
    Unsure,
    /// No call ran at its time, or none that is still to end.
    Nobody,
    /// A call that is still running may turn out to have made it.
    Wait,
}

impl Tracker {
    /// Decides the steps that wait for no call, and all those of the files that `is_forced` picks.
    pub fn settle(&mut self, is_forced: impl Fn(&RelPath) -> bool) {
        let decided = self.take_decided(None, is_forced);
        self.write_down(&decided);
    }

    /// Decides the steps of a call's time, and returns those that are its own. They must all have been made.
    pub fn end_call(&mut self, call: Call, end: &CallEnd) -> Vec<OwnChange> {
        let position = self
            .calls
            .iter()
            .position(|running| running.call.agent == call.agent && running.call.id == call.id);
        let (call, rebased) = match position.map(|position| self.calls.remove(position)) {
            Some(running) if call.kind == CallKind::Command => (running.call, running.rebased),
            // Only now is it known what a tool has written, and whether it has failed.
            Some(running) => {
                (Arc::new(Call { written: call.written, ..(*running.call).clone() }), running.rebased)
            }
            None if call.kind == CallKind::FileTool => (Arc::new(call), Vec::new()),
            None => return Vec::new(),
        };
        self.unsaved.calls = true;
        if call.is_background {
            self.background_files.extend(call.written.iter().cloned());
            self.background_files.drain(..self.background_files.len().saturating_sub(MAX_BACKGROUND_FILES));
        }
        self.mark_steps_at_hook();
        // A file that is written again and again makes no burst by itself.
        let records = self.undecided.iter().filter_map(|path| self.records.get(path));
        let first_writes =
            records.filter_map(|record| record.steps.iter().find(|step| step.written.last >= call.started));
        let write_times = WriteTimes::new(first_writes.map(|step| step.written.first).collect());
        let conflict_times = self.conflict_times(&call);
        let ended = Ended { call: &call, end, write_times, conflict_times };
        let decided = self.take_decided(Some(&ended), |_| false);
        let effects = self.write_down(&decided);
        if call.kind == CallKind::Command {
            self.check_stashes(Some(&call));
            self.check_commit(&call, end, rebased);
        }
        let own = decided.iter().zip(&effects).filter(|(decided, _)| decided.owner.is_some());
        own.map(|(decided, effect)| own_change(decided, effect)).collect()
    }

    /// When a command that runs git wrote the files that are now in conflict.
    fn conflict_times(&mut self, call: &Call) -> WriteTimes {
        let mut times = Vec::new();
        if call.text.contains("git") && !self.undecided.is_empty() {
            self.checkouts.follow_indexes();
            for record in self.undecided.iter().filter_map(|path| self.records.get(path)) {
                // Git merges only into a clean file. A change of any other is someone resolving the conflict.
                let merged = record.steps.iter().rfind(|step| step.was_clean);
                if let Some(step) = merged.filter(|_| self.checkouts.has_conflict_in(&record.path)) {
                    times.push(step.written.last);
                }
            }
        }
        WriteTimes::new(times)
    }

    fn take_decided(
        &mut self,
        ended: Option<&Ended<'_>>,
        is_forced: impl Fn(&RelPath) -> bool,
    ) -> Vec<Decided> {
        let now = Timestamp::now();
        let mut contents = self.store.history.contents();
        let mut all = Vec::new();
        for path in self.undecided.clone() {
            let Some(record) = self.records.get_mut(&path) else { continue };
            let mut steps = std::mem::take(&mut record.steps);
            let record = &self.records[&path];
            let last = steps.len().saturating_sub(1);
            let mut rulings = Vec::new();
            for (index, step) in steps.iter_mut().enumerate() {
                // A tool writes once, and whatever came before that is someone else's.
                let ended = ended.filter(|ended| ended.call.kind == CallKind::Command || index == last);
                rulings.push(self.rule(record, step, ended, now, &mut contents));
            }
            let is_ready = |(step, ruling): &(&Step, &Ruling)| {
                **ruling != Ruling::Wait || now.since(step.written.last) > MAX_WAIT
            };
            let ready = steps.iter().zip(&rulings).take_while(is_ready).count();
            let needed = rulings
                .iter()
                .rposition(|ruling| matches!(ruling, Ruling::Own | Ruling::Unsure))
                .map_or(0, |index| index + 1);
            let count = if is_forced(&path) { steps.len() } else { ready.max(needed) };
            let waiting = steps.split_off(count);
            if waiting.is_empty() {
                self.undecided.remove(&path);
            }
            if let Some(record) = self.records.get_mut(&path) {
                record.steps = waiting;
            }
            if count > 0 {
                all.extend(self.assign(&path, steps.into_iter().zip(rulings), ended, now));
                self.unsaved.files.insert(path);
            }
        }
        all
    }

    fn rule(
        &self,
        record: &FileRecord,
        step: &mut Step,
        ended: Option<&Ended<'_>>,
        now: Timestamp,
        contents: &mut Contents,
    ) -> Ruling {
        let running = self
            .calls
            .iter()
            .map(|running| (&running.call, claim_of_running(&running.call, now, &record.path, step.written)));
        let running = Vec::from_iter(running.filter(|(_, claim)| *claim > Claim::None));
        let claim = ended.map_or(Claim::None, |ended| claim_of(ended, record, step, contents));
        let Some(Ended { call, .. }) = ended.filter(|_| claim > Claim::None) else {
            return if running.is_empty() { Ruling::Nobody } else { Ruling::Wait };
        };
        let is_rival = |other: &Call| other.agent.session != call.agent.session;
        let rivals =
            running.iter().copied().chain(step.witnesses.iter().map(|(other, claim)| (other, *claim)));
        let best_rival =
            rivals.filter(|(other, _)| is_rival(other)).map(|(_, claim)| claim).max().unwrap_or(Claim::None);
        let is_outranked = running.iter().any(|(_, other)| *other >= Claim::Short && *other > claim);
        if !is_outranked && carries(claim, best_rival) {
            return Ruling::Own;
        }
        step.witnesses.push(((*call).clone(), claim));
        if is_outranked { Ruling::Wait } else { Ruling::Unsure }
    }

    /// Gives each of one file's steps its owner or its witnesses.
    fn assign(
        &mut self,
        path: &RelPath,
        steps: impl Iterator<Item = (Step, Ruling)>,
        ended: Option<&Ended<'_>>,
        now: Timestamp,
    ) -> Vec<Decided> {
        let mut all = Vec::<Decided>::new();
        let of_nobody = |step| Decided {
            path: path.clone(),
            step,
            owner: None,
            witnesses: Vec::new(),
            is_quoted: false,
            round: 0,
        };
        for (mut step, ruling) in steps {
            let Some(Ended { call, end, .. }) = ended.filter(|_| ruling == Ruling::Own) else {
                let running = self.calls.iter().map(|running| running.call.clone());
                let running =
                    running.filter(|call| claim_of_running(call, now, path, step.written) > Claim::None);
                let mut witnesses =
                    Vec::from_iter(running.chain(step.witnesses.drain(..).map(|(call, _)| call)));
                witnesses.retain(|call| call.kind == CallKind::Command);
                all.push(Decided { witnesses, ..of_nobody(step) });
                continue;
            };
            let owner = Some((*call).clone());
            if let Some(write) = end.writes.iter().find(|write| write.path == *path) {
                let parts = self.split_by_tool(step, write);
                all.extend(parts.earlier.map(of_nobody));
                all.push(Decided {
                    owner,
                    is_quoted: matches!(write.kind, WriteKind::Edits(_)),
                    ..of_nobody(parts.own)
                });
                all.extend(parts.later.map(of_nobody));
            } else if let Some(last) =
                all.last_mut().filter(|last| last.owner.is_some() && !last.step.is_at_hook)
            {
                last.step.extend(step);
            } else {
                all.push(Decided { owner, ..of_nobody(step) });
            }
        }
        all.retain(|decided| !decided.step.changes_nothing());
        for (round, decided) in all.iter_mut().enumerate() {
            decided.round = round;
        }
        all
    }

    /// Makes entries of the steps, and reports of what was lost with them.
    fn write_down(&mut self, steps: &[Decided]) -> Vec<Effect> {
        let mut contents = self.store.history.contents();
        let mut effects = analyse(steps, &mut self.records, &mut contents);
        let moved = Vec::from_iter(
            steps.iter().filter_map(|decided| decided.step.after.as_ref()).filter_map(identity),
        );
        let moved = std::collections::HashSet::<_>::from_iter(moved);
        let mut shelves = Shelves::default();
        let mut verdicts = Vec::new();
        for (decided, effect) in steps.iter().zip(&mut effects) {
            let has_moved = decided
                .step
                .before
                .as_ref()
                .and_then(identity)
                .is_some_and(|identity| moved.contains(&identity));
            let is_gone = decided.step.after.is_none() && has_moved && decided.round == 0;
            verdicts.push(if is_gone {
                Verdict::default()
            } else {
                self.judge(decided, effect, &mut shelves, &mut contents)
            });
        }
        let entries = self.write_entries(steps, &effects, &verdicts);
        let mut losses = Vec::<(Arc<Call>, bool, Vec<LostFile>)>::new();
        for ((decided, verdict), entry) in steps.iter().zip(verdicts).zip(entries) {
            let Decided { path, step, .. } = decided;
            let not_kept = step.before.as_ref().and_then(Version::why_not_kept);
            let entry = not_kept.map_or(entry.ok_or(NotKept::Unwritable), Err);
            if let (Some(work), Ok(entry)) = (verdict.stashed, entry) {
                self.remember_stashed(super::tracker::StashedWork { entry, ..work });
            }
            for loss in verdict.losses {
                let is_excused = loss.call.excused.contains(path);
                let file = LostFile {
                    path: path.clone(),
                    is_deleted: step.after.is_none(),
                    lines: loss.lines,
                    entry,
                    is_excused,
                };
                match losses
                    .iter_mut()
                    .find(|(call, is_sure, _)| Arc::ptr_eq(call, &loss.call) && *is_sure == loss.is_sure)
                {
                    Some((_, _, files)) => files.push(file),
                    None => losses.push((loss.call, loss.is_sure, vec![file])),
                }
            }
            if let Some(record) = self.records.get_mut(path).filter(|_| self.background_files.contains(path))
            {
                record.origin = Origin::Background;
            }
        }
        for (call, is_sure, files) in losses {
            self.reports.push(Report { to: call.agent.clone(), finding: Finding::Loss { is_sure, files } });
        }
        effects
    }

    /// Returns each step's entry. One between two commits has none, since git has both sides.
    fn write_entries(
        &mut self,
        steps: &[Decided],
        effects: &[Effect],
        verdicts: &[Verdict],
    ) -> Vec<Option<u64>> {
        let is_alike = |one: &Decided, other: &Decided| {
            one.owner.is_some() == other.owner.is_some()
                && one.calls().next().map(Arc::as_ptr) == other.calls().next().map(Arc::as_ptr)
        };
        // Each is a list of steps. A file is in an entry once, and its entries are in order.
        let mut groups = Vec::<Vec<usize>>::new();
        let mut next_group_of = HashMap::new();
        for (index, decided) in
            steps.iter().enumerate().filter(|(_, decided)| !(decided.step.was_clean && decided.step.is_clean))
        {
            let first = next_group_of.get(&decided.path).copied().unwrap_or(0);
            let group = (first..groups.len())
                .find(|&group| is_alike(&steps[groups[group][0]], decided))
                .unwrap_or(groups.len());
            if group == groups.len() {
                groups.push(Vec::new());
            }
            groups[group].push(index);
            next_group_of.insert(&decided.path, group + 1);
        }
        let mut ids = vec![None; steps.len()];
        for group in groups {
            let files = Vec::from_iter(
                group
                    .iter()
                    .map(|&index| self.changed_file(&steps[index], &effects[index], &verdicts[index])),
            );
            let first = &steps[group[0]];
            let entry = Entry {
                id: 0,
                at: group
                    .iter()
                    .map(|&index| steps[index].step.written.last)
                    .max()
                    .unwrap_or(Timestamp::now()),
                by: first.owner.as_ref().map(|call| call.agent.session.agent.clone()),
                call: first.calls().next().and_then(|call| call.title(files.iter().any(|file| file.private))),
                files,
            };
            let appended = self.store.append(entry);
            let id = self.note_outcome(appended);
            for index in group {
                ids[index] = id;
            }
        }
        ids
    }

    fn changed_file(
        &self,
        Decided { path, step, .. }: &Decided,
        effect: &Effect,
        verdict: &Verdict,
    ) -> ChangedFile {
        let (added, removed) = match (&effect.before_text, &effect.after_text) {
            (Some(before), Some(after)) if is_text(before) && is_text(after) => count_changes(before, after),
            _ => (0, 0),
        };
        ChangedFile {
            path: path.clone(),
            before: step.before.clone(),
            after: step.after.clone(),
            added,
            removed,
            discarded: verdict.is_discarded,
            private: self.records.get(path).is_none_or(FileRecord::is_private),
        }
    }
}

/// What a file that has moved is recognised by.
fn identity(version: &Version) -> Option<u64> {
    match &version.source {
        Source::History { hash, .. } => Some(super::lines::WorkLine::of_object(*hash).key),
        Source::Nowhere { stamp, .. } => Some(*stamp),
        Source::Git { .. } => None,
    }
}

fn claim_of(
    Ended { call, end, write_times, conflict_times }: &Ended<'_>,
    record: &FileRecord,
    step: &Step,
    contents: &mut Contents,
) -> Claim {
    let mut signs = Signs {
        is_in_burst: write_times.has_burst_at(step.written.first)
            && write_times.has_burst_at(step.written.last),
        is_of_merge: step.was_clean && conflict_times.has_any_near(step.written),
        is_layout_only: false,
        is_new_file: record.base.is_none() && (step.before.is_none() || record.origin != Origin::Ordinary),
        is_own_output: matches!(&record.origin, Origin::Commands { of, .. } if of.is(&call.agent.session)),
    };
    let claim = |signs| claim_of_ended(call, end.at, &record.path, step.written, signs);
    // This takes reading both versions, so it is asked last.
    if claim(signs) == Claim::Possible && step.before.is_some() && step.after.is_some() {
        let texts = text_of(step.before.as_ref(), contents).zip(text_of(step.after.as_ref(), contents));
        signs.is_layout_only = texts.is_some_and(|(before, after)| differ_in_layout_at_most(&before, &after));
    }
    claim(signs)
}

fn own_change(Decided { path, step, round, .. }: &Decided, effect: &Effect) -> OwnChange {
    let text = |bytes: &Option<bytes::Bytes>| {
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
    }
}
