//! Joins the keeper to the model, and holds each question until what it depends on has been kept.

use std::{collections::HashSet, time::Duration};

use super::{
    keeper::{GitAnswer, GitQuestion, Keeper, Limits},
    model::{
        Answer, Clear, Effect, Event, Model, Prompt, RequestId, StateRow,
        call::{Call, CallEnd, Report},
        jobs::{Assessment, Doubt, Job, JobOutcome, ShownLines, Target, Threats},
    },
    world::{Disk, Lookup},
};
use crate::{
    common::report::Timestamp,
    news::authors::{AgentId, SessionId},
    project::history::{
        IndexRow, Turn,
        retention::{Kept, Needs},
        timeline::Timeline,
    },
    roots::RelPath,
};

/// A file is kept once it has not been written for this long, so that a version which lasts a second is.
const QUIET: Duration = Duration::from_millis(750);
/// During a call a file is kept sooner, so that a command's write and a person's save make two steps.
const QUIET_DURING_CALLS: Duration = Duration::from_millis(300);

pub enum Question {
    /// Keeps what is there, and makes entries of it.
    Prompt,
    /// Keeps what is there, and asks whose work the call would destroy.
    BeforeCall {
        agent: AgentId,
        /// The files and folders that the call plainly writes.
        named: Vec<RelPath>,
        threats: Threats,
        /// Whether every write so far has been heard of.
        is_caught_up: bool,
    },
    /// Answered once the call's entry has been made, and its reports have been sent.
    AfterCall { call: Call, end: CallEnd },
}

/// Work for another thread.
pub enum SlowWork {
    Git(GitQuestion),
    Job(Job),
}

pub enum SlowOutcome {
    Git(GitAnswer),
    Job(JobOutcome),
}

impl SlowWork {
    pub fn run(self, lookup: &mut dyn Lookup) -> SlowOutcome {
        match self {
            Self::Git(question) => SlowOutcome::Git(question.ask(lookup)),
            Self::Job(job) => SlowOutcome::Job(job.run(lookup)),
        }
    }

    /// What the tracker has to be told if running this panics.
    pub fn outcome_of_panic(&self) -> SlowOutcome {
        match self {
            Self::Git(question) => SlowOutcome::Git(question.clone().unanswered()),
            Self::Job(job) => SlowOutcome::Job(job.outcome_of_panic()),
        }
    }
}

/// What the tracker's owner has to do. The history has to be saved before a report or an answer is passed on.
pub enum Output {
    Run(SlowWork),
    Report(Report),
    Answer(RequestId, Answer),
}

struct Request {
    id: RequestId,
    question: Question,
    asked: Timestamp,
    /// How long the question waits for files to be kept. `None` means until all are.
    patience: Option<Duration>,
    /// The named paths that could not be listed.
    unlisted: Vec<RelPath>,
    /// The hook's files have been kept, or its patience is over.
    is_kept: bool,
}

pub struct Tracker {
    pub keeper: Keeper,
    pub model: Model,
    requests: Vec<Request>,
    /// Why each call that is being assessed may put more at risk than the model knows of.
    doubts: Vec<(RequestId, Doubt)>,
    /// The reads that wait for the model to be given their files' changes.
    reads: Vec<Event>,
    last_request: u64,
    /// A hook has come since the model was last given changes.
    has_hook_among_changes: bool,
    may_settle: bool,
    /// Up to when every write has been heard of.
    heard_until: Option<Timestamp>,
    /// The last time that `take_watched_until` gave.
    watched_until: Option<Timestamp>,
    outputs: Vec<Output>,
}

impl Tracker {
    pub fn open(
        timeline: Timeline,
        state: Vec<StateRow>,
        last_entry: Option<u64>,
        limits: Limits,
        disk: &mut dyn Disk,
        now: Timestamp,
    ) -> Self {
        let has_scanned = state.iter().any(|row| matches!(row, StateRow::Scanned(true)));
        let model = Model::from_rows(state, last_entry);
        let mut keeper = Keeper::new(timeline, model.last_change, limits, disk, now);
        keeper.has_scanned |= has_scanned;
        for (path, file) in model.known_files(now) {
            keeper.adopt(path, file);
        }
        Self {
            keeper,
            model,
            requests: Vec::new(),
            doubts: Vec::new(),
            reads: Vec::new(),
            last_request: 0,
            // Nobody knows any more which of the changes that are given again were there at a hook.
            has_hook_among_changes: true,
            may_settle: true,
            heard_until: None,
            watched_until: None,
            outputs: Vec::new(),
        }
    }

    fn quiet(&self) -> Duration {
        if self.model.has_running_calls() { QUIET_DURING_CALLS } else { QUIET }
    }

    /// The answer comes as an output, under the id that this returns.
    pub fn ask(
        &mut self,
        question: Question,
        patience: Option<Duration>,
        disk: &mut dyn Disk,
        now: Timestamp,
    ) -> RequestId {
        let mut unlisted = Vec::new();
        match &question {
            Question::BeforeCall { named, is_caught_up, .. } => {
                unlisted = self.keeper.schedule_named(named, *is_caught_up, disk);
                self.keeper.verify_copies(named, disk);
                if *is_caught_up {
                    self.heard_until = Some(now);
                }
            }
            Question::Prompt | Question::AfterCall { .. } => {
                self.keeper.verify_copies(&[], disk);
                self.heard_until = Some(now);
            }
        }
        self.keeper.schedule(Duration::ZERO, true, disk, now);
        self.last_request += 1;
        let id = RequestId(self.last_request);
        self.requests.push(Request { id, question, asked: now, patience, unlisted, is_kept: false });
        id
    }

    pub fn begin_call(&mut self, call: Call, disk: &mut dyn Disk, now: Timestamp) {
        self.apply(Event::CallBegan(call), disk, now);
    }

    pub fn begin_turn(&mut self, prompt: Prompt, disk: &mut dyn Disk, now: Timestamp) {
        self.apply(Event::Prompted(prompt, disk.branch()), disk, now);
    }

    pub fn note_clear(&mut self, clear: Clear, disk: &mut dyn Disk, now: Timestamp) {
        self.apply(Event::Cleared(clear), disk, now);
    }

    /// These calls will not report back. Without ids, none of the agent's will.
    pub fn drop_calls(
        &mut self,
        agent: AgentId,
        ids: Option<Vec<String>>,
        disk: &mut dyn Disk,
        now: Timestamp,
    ) {
        let mut except = Vec::new();
        for request in &self.requests {
            if let Question::AfterCall { call, .. } = &request.question
                && call.agent == agent
            {
                except.push(call.id.clone());
            }
        }
        self.apply(Event::CallsDropped { agent, ids, except }, disk, now);
        self.may_settle = true;
    }

    pub fn note_read(
        &mut self,
        session: SessionId,
        files: Vec<ShownLines>,
        disk: &mut dyn Disk,
        now: Timestamp,
    ) {
        for shown in &files {
            self.keeper.keep_now(&shown.path, disk, now);
        }
        self.reads.push(Event::Read { session, files });
    }

    pub fn take_outcome(&mut self, outcome: SlowOutcome, disk: &mut dyn Disk, now: Timestamp) {
        match outcome {
            SlowOutcome::Git(answer) => self.keeper.take_answer(answer, disk),
            SlowOutcome::Job(outcome) => {
                // The model has to hear of this before it starts the jobs that have queued up behind that one.
                if outcome.has_git_timed_out {
                    self.keeper.note_git_hanging();
                    self.hand_over(disk, now);
                }
                self.apply(Event::JobDone(outcome), disk, now);
            }
        }
    }

    /// Gives their turn to the files that have gone quiet. To be called every second, and when `time_until_quiet` is over.
    pub fn schedule(&mut self, disk: &mut dyn Disk, now: Timestamp) {
        self.keeper.schedule(self.quiet(), false, disk, now);
    }

    /// To be called every second. Every write up to `heard_until` must have been noticed.
    pub fn tick(&mut self, heard_until: Timestamp, disk: &mut dyn Disk, now: Timestamp) {
        self.schedule(disk, now);
        self.heard_until = self.heard_until.max(Some(heard_until));
        self.may_settle = true;
    }

    pub fn time_until_quiet(&self, now: Timestamp) -> Option<Duration> {
        self.keeper.time_until_quiet(self.quiet(), now)
    }

    /// How long it is until a question's patience is over.
    pub fn time_until_impatient(&self, now: Timestamp) -> Option<Duration> {
        let waiting =
            self.requests.iter().filter_map(|request| Some((request.patience?, now.since(request.asked))));
        waiting
            .filter(|(patience, waited)| waited < patience)
            .map(|(patience, waited)| patience - waited)
            .min()
    }

    pub fn tidy(&mut self, disk: &mut dyn Disk, now: Timestamp) {
        self.apply(Event::Tidy, disk, now);
    }

    /// Has `tidy` trim the history. If that fails, the files that were to be purged still are.
    pub fn tidy_history<E>(
        &mut self,
        now: Timestamp,
        tidy: impl FnOnce(&Needs<'_>) -> Result<Kept, E>,
    ) -> Result<Kept, E> {
        let is_purge_due = self.keeper.is_purge_due();
        let none = HashSet::new();
        let kept = tidy(&Needs {
            in_use: self.keeper.objects_in_use().chain(self.model.objects_in_use()).collect(),
            waiting: self.keeper.waiting_objects().chain(self.model.waiting_objects()).collect(),
            purged: if is_purge_due { &self.keeper.purged } else { &none },
            is_tracked: &|path| self.keeper.repositories().is_tracked(path),
        })?;
        if is_purge_due {
            self.keeper.purged.clear();
        }
        self.keeper.note_tidied(&kept, now);
        Ok(kept)
    }

    /// The time up to which the timeline has every change, if that has moved on since the last call.
    pub fn take_watched_until(&mut self) -> Option<Timestamp> {
        if self.keeper.has_due() {
            return None;
        }
        let time = self.keeper.watched_until(self.heard_until.take()?);
        if time <= self.watched_until {
            return None;
        }
        self.watched_until = time;
        time
    }

    /// Gives the model what the keeper has seen, and the questions that can now be answered.
    pub fn advance(&mut self, disk: &mut dyn Disk, now: Timestamp) -> Vec<Output> {
        self.keeper.log_run(disk, now);
        let is_current = self.hand_over(disk, now);
        for request in std::mem::take(&mut self.requests) {
            self.advance_request(request, is_current, disk, now);
        }
        // A file that has moved is recognised only if both of its names are in one batch.
        let is_batch_whole = is_current && self.keeper.has_listed() && !self.keeper.has_due();
        if is_batch_whole && std::mem::take(&mut self.may_settle) {
            self.apply(Event::Settle(None), disk, now);
        }
        self.outputs.extend(
            self.keeper.take_questions().into_iter().map(|question| Output::Run(SlowWork::Git(question))),
        );
        std::mem::take(&mut self.outputs)
    }

    /// Gives the model all that the keeper has seen. False while that has to wait for git.
    fn hand_over(&mut self, disk: &mut dyn Disk, now: Timestamp) -> bool {
        let Some(changes) = self.keeper.take_changes() else { return false };
        // While a call runs its steps wait anyway, and going through them after every write would be slow.
        self.may_settle |= !changes.is_empty() && !self.model.has_running_calls();
        let repositories = self.keeper.repositories().clone();
        let has_hook_among_them = std::mem::take(&mut self.has_hook_among_changes);
        self.apply(Event::Observed { repositories, changes, has_hook_among_them }, disk, now);
        for read in std::mem::take(&mut self.reads) {
            self.apply(read, disk, now);
        }
        true
    }

    /// `is_current` says that the model has been given all that the keeper has seen.
    fn advance_request(
        &mut self,
        mut request: Request,
        is_current: bool,
        disk: &mut dyn Disk,
        now: Timestamp,
    ) {
        let is_all_kept = !self.keeper.has_due();
        let is_impatient = request.patience.is_some_and(|patience| now.has_passed(request.asked, patience));
        // However late a hook is, the files that its call names are kept.
        let lacks_named =
            matches!(request.question, Question::BeforeCall { .. }) && self.keeper.has_named_due();
        if !request.is_kept && (is_all_kept || (is_impatient && !lacks_named)) {
            request.is_kept = true;
            if !is_all_kept {
                self.keeper.pass_over();
            }
            self.has_hook_among_changes |= !is_current;
            self.apply(Event::Hook, disk, now);
        }
        let has_targets =
            matches!(&request.question, Question::BeforeCall { threats, .. } if !threats.targets.is_empty());
        let Request { id, .. } = request;
        if !request.is_kept || (!is_current && (has_targets || !is_impatient)) {
            return self.requests.push(request);
        }
        match request.question {
            Question::AfterCall { call, end } => {
                self.apply(Event::CallEnded { request: id, call, end }, disk, now)
            }
            Question::Prompt if is_current && is_all_kept => self.apply(Event::Settle(Some(id)), disk, now),
            Question::BeforeCall { agent, named, threats, .. } if is_current => {
                if let Some(doubt) = self.doubt_about(&named, &threats.targets, &request.unlisted) {
                    self.doubts.push((id, doubt));
                }
                self.may_settle = true;
                self.apply(Event::Assess { request: id, agent, threats }, disk, now);
            }
            Question::Prompt | Question::BeforeCall { .. } => {
                self.outputs.push(Output::Answer(id, Answer::Done))
            }
        }
    }

    fn doubt_about(&self, named: &[RelPath], targets: &[Target], unlisted: &[RelPath]) -> Option<Doubt> {
        let repositories = self.keeper.repositories();
        if let Some(cause) = repositories.failure_near(named) {
            return Some(Doubt::Git(cause.clone()));
        }
        let is_unfinished = |target: &Target| {
            unlisted.contains(&target.path)
                || self.keeper.unseen_within(&target.path).any(|path| target.reaches(path, repositories))
        };
        targets.iter().any(is_unfinished).then_some(Doubt::Unfinished)
    }

    fn apply(&mut self, event: Event, disk: &mut dyn Disk, now: Timestamp) {
        for effect in self.model.apply(event, now) {
            match effect {
                Effect::Keep(text) => {
                    // If this fails, so does the next save, which reports the cause.
                    disk.keep(text);
                }
                Effect::Append(IndexRow::Turn(turn)) => {
                    let branch = disk.branch();
                    disk.append_to_index(&IndexRow::Turn(Turn { branch, ..turn }));
                }
                Effect::Append(row) => disk.append_to_index(&row),
                Effect::Run(job) => self.outputs.push(Output::Run(SlowWork::Job(job))),
                Effect::Report(report) => self.outputs.push(Output::Report(report)),
                Effect::Answer(id, answer) => {
                    let answer = self.with_doubt(id, answer);
                    self.outputs.push(Output::Answer(id, answer));
                }
            }
        }
    }

    fn with_doubt(&mut self, id: RequestId, answer: Answer) -> Answer {
        let Some(position) = self.doubts.iter().position(|(other, _)| *other == id) else { return answer };
        let (_, doubt) = self.doubts.swap_remove(position);
        let assessment =
            if let Answer::Assessed(assessment) = answer { assessment } else { Assessment::default() };
        Answer::Assessed(Assessment { doubt: Some(doubt), ..assessment })
    }
}
