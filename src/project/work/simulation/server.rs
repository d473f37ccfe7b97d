//! What the actor, the tree and the hooks do around the tracker, on the project's virtual clock.

use std::{collections::HashMap, time::Duration};

use super::project::{Project, Unheard};
use crate::{
    common::report::Timestamp,
    news::{
        authors::AgentId,
        notices::{FileNotice, ListingCause, Presence},
    },
    project::{
        history::{
            Entry, Index, IndexRow, on_disk,
            retention::{self, Limits as RetentionLimits},
        },
        work::{
            keeper::Limits,
            model::{
                Answer, RequestId, StateRow,
                call::{Call, CallEnd, CallKind, Report},
                git_command::{GitAction, GitCommand, ResetMode},
                jobs::{Discard, Job, JobInput, Target, Threat, Threats},
            },
            tracker::{Output, Question, SlowOutcome, SlowWork, Tracker},
        },
    },
    roots::RelPath,
};

/// How long the tree takes to report a write.
pub const NOTICE_DELAY: Duration = Duration::from_millis(30);
/// A change of the rules is followed only after a quiet second, or at a hook.
pub const RULES_DELAY: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(1);
/// After this long, a hook goes on without an answer.
const HOOK_TIME: Duration = Duration::from_millis(1700);

pub struct Server {
    pub tracker: Tracker,
    /// Each with the time at which it is done.
    running: Vec<(Timestamp, SlowOutcome)>,
    pub answers: HashMap<RequestId, Answer>,
    pub reports: Vec<Report>,
    /// So many of the next jobs panic.
    pub panics: usize,
    /// How long each job takes that starts from now on, beside its wait for git.
    pub job_time: Duration,
    /// How much longer a judgement takes if it looks into the files.
    pub reading_time: Duration,
    /// Tidying fails, as on a full disk.
    pub fails_to_tidy: bool,
    pub retention: RetentionLimits,
    last_tick: Timestamp,
    /// How many rows the state had before it was last saved.
    pub state_before_last_save: usize,
}

fn later(time: Timestamp, wait: Duration) -> Timestamp {
    Timestamp(time.0 + wait)
}

pub fn call_of(agent: &str, now: Timestamp) -> Call {
    Call::new(AgentId::main(agent, "s"), "call".into(), CallKind::Command, "./script".into(), now)
}

/// What the hook makes of `git reset --hard`.
pub fn hard_reset() -> Threats {
    let actions = vec![GitAction::Reset { target: "HEAD".into(), mode: ResetMode::Hard }];
    Threats {
        targets: vec![Target { path: RelPath::default(), threat: Threat::Discard(Discard::Tracked) }],
        git: vec![GitCommand {
            folder: Some(RelPath::default()),
            actions,
            conditions: Vec::new(),
            follows_writes: false,
        }],
    }
}

/// A discard among the targets stands for `git reset --hard`.
pub fn threats_of(targets: Vec<Target>) -> Threats {
    let discards = targets.iter().any(|target| matches!(target.threat, Threat::Discard(_)));
    Threats { targets, git: if discards { hard_reset().git } else { Vec::new() } }
}

impl Project {
    pub fn entries(&self) -> Vec<Entry> {
        Index::new(self.stored.index.clone()).entries
    }

    fn last_entry(&self) -> Option<u64> {
        self.stored.index.iter().filter_map(IndexRow::id).max()
    }
}

impl Server {
    /// A server whose tree has not listed the project yet.
    pub fn unlisted(project: &mut Project, limits: Limits) -> Self {
        project.unheard.clear();
        let timeline = project.timeline();
        // A restart loses what the rows' JSON leaves out.
        let state = serde_json::from_slice(&serde_json::to_vec(&project.stored.state).unwrap()).unwrap();
        let last_entry = project.last_entry();
        let now = project.now;
        Self {
            tracker: Tracker::open(timeline, state, last_entry, limits, project, now),
            running: Vec::new(),
            answers: HashMap::new(),
            reports: Vec::new(),
            panics: 0,
            job_time: Duration::ZERO,
            reading_time: Duration::ZERO,
            fails_to_tidy: false,
            retention: RetentionLimits { object_bytes: u64::MAX, rows: usize::MAX },
            last_tick: now,
            state_before_last_save: project.stored.state.len(),
        }
    }

    pub fn start(project: &mut Project, limits: Limits) -> Self {
        Self::start_slowly(project, limits, Duration::ZERO)
    }

    /// In a huge project, git answers before the tree has listed it.
    pub fn start_slowly(project: &mut Project, limits: Limits, listing_time: Duration) -> Self {
        let mut server = Self::unlisted(project, limits);
        if !listing_time.is_zero() {
            server.wait(listing_time, project);
        }
        server.list(RelPath::default(), ListingCause::Start, project);
        server.turn(project);
        server
    }

    fn list(&mut self, base: RelPath, cause: ListingCause, project: &Project) {
        let with_stamp = |path: RelPath| (path.clone(), project.files[&path].1.digest());
        let files = project.covered_within(&base).into_iter().map(with_stamp).collect();
        let notice = FileNotice::Listed { files, bases: vec![base], cause, at: project.now };
        self.tracker.keeper.notice(notice);
    }

    /// Reports what the tree would have by now or, for a hook, everything.
    fn hear(&mut self, is_hook: bool, project: &mut Project) {
        let now = project.now;
        let is_due = |(time, what): &mut (Timestamp, Unheard)| is_hook || later(*time, delay_of(what)) <= now;
        let mut due = Vec::from_iter(project.unheard.extract_if(.., is_due));
        due.sort_by_key(|(_, what)| *what == Unheard::Rules);
        for (time, what) in due {
            let heard = now.min(later(time, NOTICE_DELAY));
            match what {
                Unheard::File(path) if project.files.contains_key(&path) && !project.covers(&path) => {}
                Unheard::File(path) => {
                    let presence =
                        if project.files.contains_key(&path) { Presence::Present } else { Presence::Absent };
                    self.tracker.keeper.notice(FileNotice::Changed { files: vec![(path, presence)], heard });
                }
                Unheard::Folder(folder) => self.list(folder, ListingCause::Folders(heard), project),
                Unheard::Rules => self.list(RelPath::default(), ListingCause::Rules, project),
            }
        }
    }

    /// All that is due at the present time.
    fn turn(&mut self, project: &mut Project) {
        let now = project.now;
        self.hear(false, project);
        for (_, outcome) in Vec::from_iter(self.running.extract_if(.., |(done, _)| *done <= now)) {
            self.tracker.take_outcome(outcome, project, now);
        }
        if now.since(self.last_tick) >= TICK {
            self.last_tick = now;
            self.tracker.tick(Timestamp(now.0 - 2 * NOTICE_DELAY), project, now);
        } else if self.tracker.time_until_quiet(now) == Some(Duration::ZERO) {
            self.tracker.schedule(project, now);
        }
        while self.tracker.keeper.keep_next(project, now) {}
        for output in self.tracker.advance(project, now) {
            match output {
                Output::Run(work) => self.start_work(work, project),
                Output::Report(report) => self.reports.push(report),
                Output::Answer(id, answer) => assert!(self.answers.insert(id, answer).is_none()),
            }
        }
        self.save(project);
        if self.tracker.keeper.is_purge_due() {
            self.tidy(project);
        }
    }

    fn start_work(&mut self, work: SlowWork, project: &mut Project) {
        let is_job = matches!(work, SlowWork::Job(_));
        let is_reading =
            matches!(&work, SlowWork::Job(Job { input: JobInput::Judge(input), .. }) if input.may_read);
        let outcome = if is_job && self.panics > 0 {
            self.panics -= 1;
            work.outcome_of_panic()
        } else {
            work.run(project)
        };
        let own_time = if is_job { self.job_time } else { Duration::ZERO };
        let reading_time = if is_reading { self.reading_time } else { Duration::ZERO };
        let time =
            Duration::from_millis(1) + own_time + reading_time + std::mem::take(&mut project.git.waited);
        self.running.push((later(project.now, time), outcome));
    }

    fn save(&mut self, project: &mut Project) {
        let rows = Vec::from_iter(self.tracker.model.take_unsaved());
        if !rows.is_empty() {
            self.state_before_last_save = project.stored.state.len();
            project.stored.state.extend(rows);
            project.stored.state.push(StateRow::Scanned(self.tracker.keeper.has_scanned));
        }
        if let Some(time) = self.tracker.take_watched_until() {
            project.stored.watched_until = Some(time);
        }
    }

    pub fn tidy(&mut self, project: &mut Project) {
        let now = project.now;
        self.tracker.tidy(project, now);
        let _ = self.tracker.tidy_history(now, |needs| {
            if self.fails_to_tidy {
                return Err(());
            }
            let mut index = Index::new(project.stored.index.clone());
            let mut timeline = project.timeline();
            let sizes =
                project.stored.objects.iter().map(|(id, bytes)| (*id, on_disk(bytes.len() as u64))).collect();
            let kept = retention::trim(&mut index, &mut timeline, &sizes, needs, &self.retention, now);
            project.stored.index = index.into_rows().collect();
            project.stored.timeline = timeline.into_rows().collect();
            project.stored.objects.retain(|id, _| kept.objects.contains(id));
            Ok(kept)
        });
        self.state_before_last_save = project.stored.state.len();
    }

    /// Lets time pass until `is_done` holds, or for this long at most. Idle time is skipped.
    fn run(&mut self, time: Duration, project: &mut Project, is_done: impl Fn(&Self) -> bool) {
        let end = later(project.now, time);
        loop {
            self.turn(project);
            if is_done(self) || project.now >= end {
                return;
            }
            let now = project.now;
            let waits = [self.tracker.time_until_quiet(now), self.tracker.time_until_impatient(now)];
            let mut times = Vec::from_iter(waits.into_iter().flatten().map(|wait| later(now, wait)));
            times.extend(self.running.iter().map(|(done, _)| *done));
            times.extend(project.unheard.iter().map(|(time, what)| later(*time, delay_of(what))));
            // A git that hangs is asked again and again, which a long pause need not play out.
            let next = times.into_iter().min().unwrap_or(end).clamp(now, end);
            project.now =
                if end.since(now) < time.saturating_sub(Duration::from_secs(30)) { end } else { next };
        }
    }

    pub fn wait(&mut self, time: Duration, project: &mut Project) {
        self.run(time, project, |_| false);
    }

    /// Asks without waiting for the answer.
    pub fn send(&mut self, question: Question, project: &mut Project) -> RequestId {
        if !matches!(question, Question::BeforeCall { is_caught_up: false, .. }) {
            self.hear(true, project);
        }
        let patience = (!matches!(question, Question::AfterCall { .. })).then_some(PATIENCE);
        let now = project.now;
        self.tracker.ask(question, patience, project, now)
    }

    /// `None` if the answer does not come in a hook's time.
    pub fn ask(&mut self, question: Question, project: &mut Project) -> Option<Answer> {
        let id = self.send(question, project);
        self.run(HOOK_TIME, project, |server| server.answers.contains_key(&id));
        self.answers.remove(&id)
    }

    pub fn before_call(
        &mut self,
        agent: &str,
        targets: Vec<Target>,
        project: &mut Project,
    ) -> Option<Answer> {
        let named = targets.iter().map(|target| target.path.clone()).collect();
        let threats = threats_of(targets);
        let question =
            Question::BeforeCall { agent: AgentId::main(agent, "s"), named, threats, is_caught_up: true };
        let answer = self.ask(question, project);
        let now = project.now;
        self.tracker.begin_call(call_of(agent, now), project, now);
        answer
    }

    pub fn after_call(&mut self, agent: &str, project: &mut Project) -> Option<Answer> {
        let now = project.now;
        let end = CallEnd { at: now, caught_up_at: now, writes: Vec::new(), session_started: now };
        self.ask(Question::AfterCall { call: call_of(agent, now), end }, project)
    }
}

fn delay_of(what: &Unheard) -> Duration {
    if *what == Unheard::Rules { RULES_DELAY } else { NOTICE_DELAY }
}
