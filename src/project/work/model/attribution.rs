//! Putting each step down to a call, or to nobody. Only times and names decide, so no byte is read here.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Answer, Effect, Model, RequestId, RunningCall,
    call::{Call, CallEnd, CallKind},
    evidence::{Claim, Rule, Series, Signs, carries, claim_of_running, is_near_any, rule_for_ended},
    jobs::{Attribution, EndedCall, Owner},
    record::{FileRecord, Step},
    tasks::{FileAttributions, SMALL_TASK_BYTES},
};
use crate::{
    common::report::Timestamp,
    roots::{RelPath, path::ancestors},
};

/// A step waits no longer for a call that may have been denied, or left running.
const MAX_WAIT: Duration = Duration::from_secs(600);
const MAX_BACKGROUND_FILES: usize = 100;

/// The call that has just ended, with the times that its steps are compared to.
struct Ending<'a> {
    call: &'a Arc<Call>,
    end: &'a CallEnd,
    series: Series,
    conflict_times: Vec<Timestamp>,
}

/// What can be said of a step just now.
enum Decision {
    /// The ended call has a claim to the step, and no running call has a better one.
    OfEndedCall(Owner, Rule),
    /// No call ran at its time, or none that is still to end.
    Nobody,
    /// A call that is still running may turn out to have made it.
    Wait,
}

impl Model {
    /// Decides the steps that wait for no call, and all those of the files at or below `forced`.
    pub(super) fn settle(&mut self, forced: &[RelPath], now: Timestamp) {
        let files = self.attribute(None, &BTreeSet::from_iter(forced.iter().cloned()), now);
        self.add_judgements_for_nobody(files);
    }

    pub(super) fn end_call(&mut self, request: RequestId, call: Call, end: CallEnd, now: Timestamp) {
        let position = self.calls.iter().position(|running| running.is(&call));
        let running = match position.map(|position| self.calls.remove(position)) {
            Some(running) if call.kind == CallKind::Command => running,
            // Only now is it known what a tool has written, and whether it has failed.
            Some(running) => {
                RunningCall::new(Arc::new(Call { written: call.written, ..(*running.call).clone() }))
            }
            None if call.kind == CallKind::FileTool => RunningCall::new(self.with_session_facts(call)),
            None => return self.effects.push(Effect::Answer(request, Answer::Done)),
        };
        let RunningCall { call, first_heads, rebased } = running;
        self.unsaved.calls = true;
        if call.is_background {
            self.background_files.extend(call.written.iter().cloned());
            self.background_files.drain(..self.background_files.len().saturating_sub(MAX_BACKGROUND_FILES));
        }
        self.mark_steps_at_hook();
        let ending = Ending {
            call: &call,
            end: &end,
            series: self.series_during(&call),
            conflict_times: self.conflict_times(&call),
        };
        let files = self.attribute(Some(&ending), &BTreeSet::new(), now);
        let involves_call =
            |(_, attributions): &FileAttributions| attributions.iter().any(|one| one.involves(&call));
        let (of_call, others): (Vec<_>, Vec<_>) = files.into_iter().partition(involves_call);
        self.note_head_moves(&call, &first_heads, !of_call.is_empty());
        self.add_judgements_for_nobody(others);
        let checks_stashes = call.kind == CallKind::Command && !self.stashed.is_empty();
        self.add_judgement(
            of_call,
            Some(EndedCall { request, call, end, first_heads, rebased }),
            checks_stashes,
        );
    }

    /// A large file that was changed in place gets a job of its own, so that no hook waits for its analysis.
    fn add_judgements_for_nobody(&mut self, files: Vec<FileAttributions>) {
        let is_large_rewrite = |(path, _): &FileAttributions| {
            let mut steps = self.records.get(path).into_iter().flat_map(|record| &record.steps);
            steps.any(|step| step.before.is_some() && step.after.is_some() && step.bytes() > SMALL_TASK_BYTES)
        };
        let (large, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_large_rewrite);
        for files in [others, large] {
            if !files.is_empty() {
                self.add_judgement(files, None, false);
            }
        }
    }

    fn open_steps(&self) -> impl Iterator<Item = (&RelPath, &[Step])> {
        let records = self.undecided.iter().filter_map(|path| self.records.get(path));
        records.map(|record| (&record.path, &record.steps[record.steps_in_jobs..]))
    }

    fn series_during(&self, call: &Call) -> Series {
        let mut writes = Vec::new();
        for (file, (_, steps)) in self.open_steps().enumerate() {
            for step in steps.iter().filter(|step| step.written.last >= call.started) {
                writes.extend([(step.written.first, file), (step.written.last, file)]);
            }
        }
        Series::find(writes)
    }

    /// When a command that runs git wrote the files that are now in conflict.
    fn conflict_times(&self, call: &Call) -> Vec<Timestamp> {
        let mut times = Vec::new();
        if call.runs_git() {
            for (path, steps) in self.open_steps() {
                // Git merges only into a clean file. A change of any other is someone resolving the conflict.
                if let Some(step) = steps.iter().rfind(|step| step.was_clean)
                    && let Some(found) = self.repositories.around(path)
                    && found.repository.index.conflict_in(found.path).is_some()
                {
                    times.push(step.written.last);
                }
            }
        }
        times
    }

    /// Decides as many of each file's first steps as can be, and marks them as handed to a job.
    fn attribute(
        &mut self,
        ending: Option<&Ending<'_>>,
        forced: &BTreeSet<RelPath>,
        now: Timestamp,
    ) -> Vec<FileAttributions> {
        let mut files = Vec::new();
        self.undecided.retain(|path| {
            let Some(record) = self.records.get_mut(path) else { return false };
            let is_forced = ancestors(path).any(|above| forced.contains(above));
            let attributions = attribute_file(record, &self.calls, ending, is_forced, now);
            record.steps_in_jobs += attributions.len();
            if !attributions.is_empty() {
                files.push((path.clone(), attributions));
            }
            !record.open_steps().is_empty()
        });
        files
    }
}

fn attribute_file(
    record: &mut FileRecord,
    running: &[RunningCall],
    ending: Option<&Ending<'_>>,
    is_forced: bool,
    now: Timestamp,
) -> Vec<Attribution> {
    let open = record.steps_in_jobs..record.steps.len();
    // A tool writes once, and whatever came before that is someone else's.
    let tools_step = ending.and_then(|ending| {
        record.steps.iter().rposition(|step| step.written.first <= ending.end.caught_up_at)
    });
    let mut attributions = Vec::with_capacity(open.len());
    let mut count = 0;
    let mut has_waiting = false;
    for position in open {
        let step = &record.steps[position];
        let signs =
            Signs { is_removed_or_reverted: step.is_clean || step.after.is_none(), ..Signs::default() };
        let mut claims = Vec::new();
        // A person may run `tidings undo` while some agent's call runs.
        let may_have_made = |call: &Call| step.restore.is_none() || call.has_word(b"tidings");
        for RunningCall { call, .. } in running.iter().filter(|running| may_have_made(&running.call)) {
            let claim = claim_of_running(call, now, &record.path, step.written, signs);
            if claim > Claim::None {
                claims.push((call.clone(), claim));
            }
        }
        let ending = ending.filter(|ending| match ending.call.kind {
            _ if !may_have_made(ending.call) => false,
            CallKind::Command => step.written.first <= ending.end.caught_up_at,
            _ => tools_step == Some(position),
        });
        let decision = decide(record, position, &claims, ending, signs);
        let step = &record.steps[position];
        let is_overdue = now.since(step.written.last) > MAX_WAIT;
        has_waiting |= matches!(decision, Decision::Wait) && !is_overdue;
        let mut witnesses =
            Vec::from_iter(claims.iter().chain(&step.witnesses).map(|(call, _)| call.clone()));
        witnesses.retain(|call| call.kind == CallKind::Command);
        // The ended call's hook needs its steps now, and a file's steps are judged in order.
        if is_forced || !has_waiting || matches!(decision, Decision::OfEndedCall(..)) {
            count = attributions.len() + 1;
        }
        let (owner, rule) = match decision {
            Decision::OfEndedCall(owner, rule) => (owner, rule),
            _ if witnesses.is_empty() => (Owner::Nobody, Rule::NoCall),
            _ => (Owner::Nobody, Rule::NoSign),
        };
        attributions.push(Attribution { owner, rule, witnesses });
    }
    attributions.truncate(count);
    attributions
}

/// `claims` are those of the running calls. Unless the step is the ended call's, that call becomes a witness.
fn decide(
    record: &mut FileRecord,
    position: usize,
    claims: &[(Arc<Call>, Claim)],
    ending: Option<&Ending<'_>>,
    signs: Signs,
) -> Decision {
    let unclaimed = if claims.is_empty() { Decision::Nobody } else { Decision::Wait };
    let Some(ending) = ending else { return unclaimed };
    let step = &record.steps[position];
    let signs = with_signs_of(record, step, ending, signs);
    let rule_with = |signs| rule_for_ended(ending.call, ending.end.at, &record.path, step.written, signs);
    let rule = rule_with(signs);
    let claim = rule.claim();
    if claim == Claim::None {
        return unclaimed;
    }
    let rivals = claims.iter().chain(&step.witnesses);
    let rivals = rivals.filter(|(other, _)| other.agent.session != ending.call.agent.session);
    let best_rival = rivals.map(|(_, claim)| *claim).max().unwrap_or(Claim::None);
    let is_outranked = claims.iter().any(|(_, other)| *other >= Claim::Strong && *other > claim);
    if !is_outranked && carries(claim, best_rival) {
        return Decision::OfEndedCall(Owner::EndedCall, rule);
    }
    // Only the job can read whether the change is just formatting.
    let may_be_formatting = step.before.is_some()
        && step.after.is_some()
        && carries(rule_with(Signs { is_layout_only: true, ..signs }).claim(), best_rival);
    record.steps[position].witnesses.push((ending.call.clone(), claim));
    if is_outranked {
        Decision::Wait
    } else if may_be_formatting {
        Decision::OfEndedCall(Owner::EndedCallIfFormatting, Rule::NoSign)
    } else if best_rival == Claim::None {
        Decision::OfEndedCall(Owner::Nobody, Rule::NoSign)
    } else {
        Decision::OfEndedCall(Owner::Nobody, Rule::Overlap)
    }
}

/// Adds the signs that can be seen only once the call has ended.
fn with_signs_of(record: &FileRecord, step: &Step, ending: &Ending<'_>, signs: Signs) -> Signs {
    let Ending { call, series, conflict_times, .. } = ending;
    Signs {
        is_in_burst: series.includes(step.written.first) && series.includes(step.written.last),
        is_of_merge: step.was_clean && is_near_any(step.written, conflict_times),
        is_new_file: record.base.is_none() && step.before.is_none(),
        is_output: record.may_be_rewritten_by(call),
        ..signs
    }
}
