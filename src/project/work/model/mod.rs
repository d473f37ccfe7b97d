//! The model: whose each line of uncommitted work is, and what a call has lost.
//!
//! All of it is [`Model::apply`], which takes an event and the time, and returns effects. What takes reading
//! bytes or asking git is handed out as a [`Job`], whose outcome comes back as an event.

mod attribution;
pub mod authors;
pub mod call;
mod clears;
pub mod edits;
mod evidence;
pub mod git_command;
pub mod jobs;
pub mod lines;
mod record;
mod saved;
mod stashes;
mod steps;
mod tasks;
mod turns;
mod words;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
pub use clears::Clear;
use indexmap::IndexSet;
pub use saved::StateRow;
pub use turns::Prompt;

#[cfg(test)]
pub use self::evidence::Rule;
use self::{
    authors::Degree,
    call::{Call, CallEnd, CallKind, OwnChange, Report},
    clears::Clears,
    jobs::{Assessment, Job, JobOutcome, ShownLines, StashedWork, Threats},
    record::Records,
    saved::Unsaved,
    tasks::{TaskKind, Tasks},
    turns::Turns,
};
use super::repositories::Repositories;
use crate::{
    common::{
        limits::{HISTORY_LIFETIME, UNFINISHED_CALLS},
        report::Timestamp,
    },
    news::authors::{AgentId, SessionId},
    project::history::{Branch, IndexRow, ObjectId, Version, timeline::Change},
    roots::RelPath,
};

/// A call that has not reported back by then never will.
const CALL_LIFETIME: Duration = Duration::from_secs(6 * 3600);

/// Tells which question an answer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

pub enum Event {
    /// The keeper has seen these changes, and the repositories are now like this.
    Observed {
        repositories: Repositories,
        changes: Vec<Change>,
        has_hook_among_them: bool,
    },
    /// Each file's present version was there at a hook, so it has to get into an entry.
    Hook,
    /// A prompt has come while this branch was checked out.
    Prompted(Prompt, Option<Branch>),
    CallBegan(Call),
    /// These calls will not report back. Without ids, none of the agent's will.
    CallsDropped {
        agent: AgentId,
        ids: Option<Vec<String>>,
        except: Vec<String>,
    },
    /// The model must have been given every change that the call has made.
    CallEnded {
        request: RequestId,
        call: Call,
        end: CallEnd,
    },
    /// Asks whose work a call would destroy.
    Assess {
        request: RequestId,
        agent: AgentId,
        threats: Threats,
    },
    Cleared(Clear),
    Read {
        session: SessionId,
        files: Vec<ShownLines>,
    },
    /// Makes entries of the changes that no running call can have made.
    Settle(Option<RequestId>),
    JobDone(JobOutcome),
    /// Lets go of all that is too old.
    Tidy,
}

pub enum Effect {
    Run(Job),
    /// The history needs a copy of a text that a tool has reported.
    Keep(Bytes),
    Append(IndexRow),
    Report(Report),
    Answer(RequestId, Answer),
}

pub enum Answer {
    Done,
    Assessed(Assessment),
    /// The changes that are the ended call's own.
    Changed(Vec<OwnChange>),
}

struct RunningCall {
    call: Arc<Call>,
    /// For each repository whose HEAD has moved during the call, the commit that it was at first.
    first_heads: BTreeMap<RelPath, Option<String>>,
    /// The work whose base has changed during the call, as it was just before.
    rebased: BTreeMap<RelPath, jobs::RebasedWork>,
}

#[derive(Default)]
pub struct Model {
    repositories: Repositories,
    records: Records,
    /// The files that have steps which no job has been given.
    undecided: BTreeSet<RelPath>,
    /// The files whose records may no longer say anything.
    maybe_idle: BTreeSet<RelPath>,
    calls: Vec<RunningCall>,
    stashed: Vec<StashedWork>,
    clears: Clears,
    turns: Turns,
    /// The latest contents of the files that may hold secrets.
    secret_contents: IndexSet<ObjectId>,
    /// The files that commands write which were left running.
    background_files: IndexSet<RelPath>,
    tasks: Tasks,
    /// The number of the last change that was taken in.
    pub last_change: u64,
    last_entry: u64,
    unsaved: Unsaved,
    effects: Vec<Effect>,
}

/// Who made a file's last change, for `tidings explain`.
pub struct LastChange {
    /// `None` if it is no agent's own.
    pub by: Option<Arc<str>>,
    pub is_sure: bool,
    pub rule: evidence::Rule,
}

impl RunningCall {
    fn new(call: Arc<Call>) -> Self {
        Self { call, first_heads: BTreeMap::new(), rebased: BTreeMap::new() }
    }

    fn is(&self, call: &Call) -> bool {
        self.call.agent == call.agent && self.call.id == call.id
    }
}

impl Model {
    pub fn apply(&mut self, event: Event, now: Timestamp) -> Vec<Effect> {
        match event {
            Event::Observed { repositories, changes, has_hook_among_them } => {
                self.take_changes(repositories, changes, has_hook_among_them, now);
            }
            Event::Hook => self.mark_steps_at_hook(),
            Event::Prompted(prompt, branch) => {
                self.begin_turn(prompt, branch, now);
            }
            Event::CallBegan(call) => self.begin_call(call),
            Event::CallsDropped { agent, ids, except } => self.drop_calls(&agent, ids.as_deref(), &except),
            Event::CallEnded { request, call, end } => self.end_call(request, call, end, now),
            Event::Assess { request, agent, threats } => self.assess(request, agent, threats, now),
            Event::Cleared(clear) => {
                self.clears.note(clear);
                self.unsaved.clears = true;
            }
            Event::Read { session, files } => self.note_read(session, files),
            Event::Settle(request) => {
                self.settle(&[], now);
                if let Some(request) = request {
                    self.add_task(BTreeSet::new(), TaskKind::Answer(request));
                }
            }
            Event::JobDone(outcome) => self.finish_task(outcome),
            Event::Tidy => self.tidy(now),
        }
        self.start_tasks();
        self.forget_idle(now);
        std::mem::take(&mut self.effects)
    }

    fn begin_call(&mut self, call: Call) {
        self.calls.retain(|running| !running.is(&call));
        let is_own = |running: &RunningCall| running.call.agent == call.agent;
        if self.calls.iter().filter(|running| is_own(running)).count() >= UNFINISHED_CALLS
            && let Some(oldest) = self.calls.iter().position(is_own)
        {
            self.calls.remove(oldest);
        }
        self.clears.note_call(&call.agent.session);
        let call = self.with_session_facts(call);
        self.calls.push(RunningCall::new(call));
        self.unsaved.calls = true;
    }

    /// Fills in what only the model knows of the call's session.
    fn with_session_facts(&mut self, call: Call) -> Arc<Call> {
        let turn = Some(self.present_turn(&call.agent.session, call.started));
        Arc::new(Call { cleared: self.clears.before(&call.agent.session), turn, ..call })
    }

    fn drop_calls(&mut self, agent: &AgentId, ids: Option<&[String]>, except: &[String]) {
        let is_dropped = |RunningCall { call, .. }: &mut RunningCall| {
            call.agent == *agent && !except.contains(&call.id) && ids.is_none_or(|ids| ids.contains(&call.id))
        };
        for RunningCall { call, .. } in Vec::from_iter(self.calls.extract_if(.., is_dropped)) {
            self.unsaved.calls = true;
            // The calls that a batch names have not run.
            if ids.is_none() && call.kind == CallKind::Command {
                self.note_unfinished(&call);
            }
        }
    }

    fn assess(&mut self, request: RequestId, agent: AgentId, threats: Threats, now: Timestamp) {
        let bases = Vec::from_iter(threats.targets.iter().map(|target| target.path.clone()));
        if !bases.is_empty() {
            self.settle(&bases, now);
        }
        // A stash that someone has dropped by now must not be put down to this call.
        let has_stashes = !self.stashed.is_empty();
        if has_stashes {
            self.add_judgement(Vec::new(), None, true);
        }
        let within = bases.iter().flat_map(|base| base.within(&self.records));
        let paths = BTreeSet::from_iter(
            within.filter(|(_, record)| record.holds_work()).map(|(path, _)| path.clone()),
        );
        if !paths.is_empty() || threats.may_delete_ignored_files() {
            self.add_task(paths, TaskKind::Assess { request, agent, threats });
        } else if has_stashes {
            self.add_task(paths, TaskKind::Answer(request));
        } else {
            self.effects.push(Effect::Answer(request, Answer::Done));
        }
    }

    fn note_read(&mut self, session: SessionId, mut files: Vec<ShownLines>) {
        files.retain(|shown| self.records.get(&shown.path).is_some_and(|record| record.holds_work()));
        if !files.is_empty() {
            let paths = files.iter().map(|shown| shown.path.clone()).collect();
            self.add_task(paths, TaskKind::Read { session, files: files.into() });
        }
    }

    fn tidy(&mut self, now: Timestamp) {
        self.calls.retain(|running| now.since(running.call.started) < CALL_LIFETIME);
        self.stashed.retain(|work| now.since(work.at) < HISTORY_LIFETIME);
        self.turns.forget_old(now);
        self.maybe_idle.extend(self.records.keys().cloned());
    }

    /// Forgets the files that are as committed or ignored, unless their records still say something.
    fn forget_idle(&mut self, now: Timestamp) {
        for path in std::mem::take(&mut self.maybe_idle) {
            let Some(record) = self.records.get(&path) else { continue };
            // Without a HEAD, the record is the only place that has the base.
            // While git fails, the index only stands in for HEAD, and staged work would pass for committed.
            let has_known_base = match self.repositories.around(&path) {
                Some(found) => found.repository.failure().is_none(),
                None => record.base.is_none(),
            };
            let is_old = now.since(record.looked_at) > HISTORY_LIFETIME;
            let says_nothing = record.authors.is_blank() && !record.was_ignored;
            let is_idle = record.is_clean() && has_known_base && (says_nothing || is_old);
            let is_ignored = record.current.as_ref().is_some_and(Version::is_ignored);
            let is_needed = !record.steps.is_empty()
                || self.tasks.is_using(&path)
                || self.calls.iter().any(|running| running.rebased.contains_key(&path));
            if (is_idle || is_ignored) && !is_needed {
                self.forget(&path);
            }
        }
    }

    fn forget(&mut self, path: &RelPath) {
        if self.records.remove(path).is_some() {
            self.undecided.remove(path);
            self.unsaved.files.insert(path.clone());
        }
    }

    /// Whether every change has become an entry, and every question has been answered.
    #[cfg(test)]
    pub fn is_settled(&self) -> bool {
        self.tasks.is_empty() && self.records.values().all(|record| record.steps.is_empty())
    }

    pub fn has_running_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Each file that holds uncommitted work, with its version.
    pub fn work(&self) -> impl Iterator<Item = (&RelPath, &Version)> {
        let records = self.records.values().filter(|record| record.holds_work());
        records.filter_map(|record| Some((&record.path, record.current.as_ref()?)))
    }

    pub fn last_change_of(&self, path: &RelPath) -> Option<LastChange> {
        let record =
            self.records.get(path).filter(|record| record.holds_work() && record.steps.is_empty())?;
        let (author, rule) = record.last_rule()?;
        let by = author.agent().map(|agent| agent.session.agent);
        Some(LastChange { by, is_sure: rule.degree() == Some(Degree::Sure), rule: *rule })
    }

    pub fn objects_in_use(&self) -> impl Iterator<Item = ObjectId> {
        let versions = self.records.values().flat_map(|record| [&record.base, &record.current]);
        versions.flatten().filter_map(Version::object)
    }

    /// The copies of the changes that are in no entry yet.
    pub fn waiting_objects(&self) -> impl Iterator<Item = ObjectId> {
        let steps = self.records.values().flat_map(|record| &record.steps);
        steps.flat_map(|step| [&step.before, &step.after]).flatten().filter_map(Version::object)
    }
}
