//! The queue of jobs: when each may start, and taking in its outcome.
//!
//! A task waits for the earlier tasks that use one of its files, so each file's jobs run in order. It also
//! waits for earlier small tasks, which keeps entries in the order of their changes. It never waits for a
//! large task on other files, so one session's huge rewrite holds up no other session.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::{
    Answer, Effect, Model, RequestId,
    call::Finding,
    evidence::Rule,
    jobs::{
        AssessInput, Assessment, Attribution, Doubt, EndedCall, Job, JobInput, JobOutcome, JobResult,
        JudgeInput, JudgedFile, Judgement, ShownLines, StashedWork, Threats,
    },
    record::{FileRecord, Origin, Records},
};
use crate::{
    common::limits::KIB,
    news::authors::{AgentId, SessionId},
    project::history::{IndexRow, Version},
    roots::RelPath,
};

/// A small task takes a few milliseconds.
pub const SMALL_TASK_BYTES: u64 = 256 * KIB as u64;
const SMALL_TASK_FILES: usize = 100;
/// Each large job holds its files' texts in memory.
const MAX_LARGE_JOBS: usize = 4;
/// A large save is not read if so many later versions of its file are queued behind it.
const MAX_BACKLOG: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Default)]
pub struct TaskId(u64);

/// A file, and to whom each of its first steps is put down.
pub type FileAttributions = (RelPath, Vec<Attribution>);

pub enum TaskKind {
    Judge {
        files: Vec<FileAttributions>,
        ended: Option<Arc<EndedCall>>,
        checks_stashes: bool,
    },
    Assess {
        request: RequestId,
        agent: AgentId,
        threats: Threats,
    },
    Read {
        session: SessionId,
        files: Arc<[ShownLines]>,
    },
    /// There is nothing to do but to answer, once the earlier tasks are done.
    Answer(RequestId),
}

struct Task {
    id: TaskId,
    paths: BTreeSet<RelPath>,
    kind: TaskKind,
    is_small: bool,
    is_running: bool,
    /// Its job has panicked. A judgement is then tried once more, without looking into any file.
    has_failed: bool,
}

#[derive(Default)]
pub struct Tasks {
    /// Oldest first.
    queue: Vec<Task>,
    last_id: TaskId,
    may_start: bool,
}

impl Tasks {
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn is_using(&self, path: &RelPath) -> bool {
        self.queue.iter().any(|task| task.paths.contains(path))
    }

    /// The position of the first task that may start.
    fn next(&self) -> Option<usize> {
        let large_jobs = self.queue.iter().filter(|task| task.is_running && !task.is_small).count();
        for (position, task) in self.queue.iter().enumerate() {
            if task.is_running && task.is_small {
                return None;
            }
            let earlier = &self.queue[..position];
            let is_blocked = earlier.iter().any(|earlier| !earlier.paths.is_disjoint(&task.paths));
            if !task.is_running && !is_blocked && (task.is_small || large_jobs < MAX_LARGE_JOBS) {
                return Some(position);
            }
        }
        None
    }
}

impl Model {
    pub(super) fn add_judgement(
        &mut self,
        files: Vec<FileAttributions>,
        ended: Option<EndedCall>,
        checks_stashes: bool,
    ) {
        let mut paths = BTreeSet::from_iter(files.iter().map(|(path, _)| path.clone()));
        paths.extend(ended.iter().flat_map(|ended| ended.rebased.keys()).cloned());
        match ended {
            Some(ended) if paths.is_empty() && !checks_stashes => {
                self.add_task(paths, TaskKind::Answer(ended.request))
            }
            ended => {
                if checks_stashes {
                    paths.extend(self.stashed.iter().map(|work| work.path.clone()));
                }
                self.add_task(paths, TaskKind::Judge { files, ended: ended.map(Arc::new), checks_stashes });
            }
        }
    }

    pub(super) fn add_task(&mut self, paths: BTreeSet<RelPath>, kind: TaskKind) {
        let bytes_of = |record: &FileRecord| {
            let current = record.current.as_ref().and_then(Version::size).unwrap_or(0);
            record.steps.iter().map(|step| step.bytes()).sum::<u64>().max(current)
        };
        let is_small = paths.len() <= SMALL_TASK_FILES
            && paths
                .iter()
                .filter_map(|path| self.records.get(path))
                .map(|record| bytes_of(record))
                .sum::<u64>()
                <= SMALL_TASK_BYTES;
        self.tasks.last_id.0 += 1;
        self.tasks.queue.push(Task {
            id: self.tasks.last_id,
            paths,
            kind,
            is_small,
            is_running: false,
            has_failed: false,
        });
        self.tasks.may_start = true;
    }

    pub(super) fn start_tasks(&mut self) {
        if !std::mem::take(&mut self.tasks.may_start) {
            return;
        }
        while let Some(position) = self.tasks.next() {
            let task = &self.tasks.queue[position];
            let records = || {
                task.paths
                    .iter()
                    .filter_map(|path| self.records.get(path))
                    .map(|record| record.without_steps())
            };
            let input = match &task.kind {
                TaskKind::Answer(request) => {
                    self.effects.push(Effect::Answer(*request, Answer::Done));
                    self.tasks.queue.remove(position);
                    continue;
                }
                TaskKind::Judge { files, ended, checks_stashes } => JobInput::Judge(JudgeInput {
                    files: files.iter().filter_map(|file| self.steps_for_job(file)).collect(),
                    ended: ended.clone(),
                    stashed: if *checks_stashes { self.stashed.clone() } else { Vec::new() },
                    may_read: !task.has_failed && (task.is_small || !self.are_outdated_saves(files)),
                }),
                TaskKind::Assess { agent, threats, .. } => JobInput::Assess(AssessInput {
                    agent: agent.clone(),
                    cleared: self.clears.before(&agent.session),
                    threats: threats.clone(),
                    changed_files: if threats.git.is_empty() { Vec::new() } else { self.changed_files() },
                }),
                TaskKind::Read { session, files } => JobInput::Read(session.clone(), files.clone()),
            };
            let records = records().map(|record| (record.path.clone(), record)).collect();
            self.effects.push(Effect::Run(Job {
                id: task.id,
                repositories: self.repositories.clone(),
                records,
                input,
            }));
            self.tasks.queue[position].is_running = true;
        }
    }

    /// Whether no call can have made these steps, and each file has long since changed again.
    ///
    /// If a file is saved faster than it can be read, the queue would otherwise grow without end, and keep every copy.
    fn are_outdated_saves(&self, files: &[FileAttributions]) -> bool {
        let is_outdated_save = |(path, attributions): &FileAttributions| {
            let queued = self.records.get(path).map_or(0, |record| record.steps_in_jobs);
            queued >= attributions.len() + MAX_BACKLOG
                && attributions.iter().all(|attribution| attribution.rule == Rule::NoCall)
        };
        !files.is_empty() && files.iter().all(is_outdated_save)
    }

    /// Each file that is not as committed, with what it holds.
    fn changed_files(&self) -> Vec<(RelPath, Option<Version>)> {
        let changed = self.records.values().filter(|record| !record.is_clean());
        changed.map(|record| (record.path.clone(), record.current.clone())).collect()
    }

    /// `None` if the file has been purged since the task was made.
    fn steps_for_job(&self, (path, attributions): &FileAttributions) -> Option<JudgedFile> {
        let record = self.records.get(path).filter(|record| record.steps_in_jobs >= attributions.len())?;
        let steps = record.steps.iter().cloned().zip(attributions.iter().cloned());
        Some(JudgedFile { path: path.clone(), steps: steps.collect() })
    }

    pub(super) fn finish_task(&mut self, JobOutcome { id, result, .. }: JobOutcome) {
        let Some(position) = self.tasks.queue.iter().position(|task| task.id == id) else { return };
        self.tasks.may_start = true;
        let task = &mut self.tasks.queue[position];
        if result.is_none() && matches!(task.kind, TaskKind::Judge { .. }) && !task.has_failed {
            task.has_failed = true;
            task.is_running = false;
            return;
        }
        let Task { paths, kind, .. } = self.tasks.queue.remove(position);
        match (kind, result) {
            (TaskKind::Judge { files, ended, .. }, result) => {
                let judgement = if let Some(JobResult::Judged(judgement)) = result {
                    judgement
                } else {
                    Judgement::default()
                };
                self.take_judgement(&files, ended.as_deref(), judgement);
            }
            (TaskKind::Assess { request, .. }, Some(JobResult::Assessed(assessment))) => {
                self.effects.push(Effect::Answer(request, Answer::Assessed(assessment)));
            }
            (TaskKind::Assess { request, .. }, _) => {
                let assessment = Assessment { doubt: Some(Doubt::Unfinished), ..Assessment::default() };
                self.effects.push(Effect::Answer(request, Answer::Assessed(assessment)));
            }
            (_, Some(JobResult::Read(records))) => self.take_findings(records),
            _ => {}
        }
        self.maybe_idle.extend(paths);
    }

    fn take_findings(&mut self, judged: Records) {
        for judged in judged.into_values() {
            if let Some(record) = self.records.get_mut(&judged.path) {
                self.unsaved.files.insert(judged.path.clone());
                record.take_findings(*judged);
            }
        }
    }

    fn take_judgement(
        &mut self,
        files: &[FileAttributions],
        ended: Option<&EndedCall>,
        judgement: Judgement,
    ) {
        let Judgement { records, texts, entries, reports, stashed, dropped_stashes, mut own_changes } =
            judgement;
        self.take_findings(records);
        let mut purged = HashSet::new();
        for (path, attributions) in files {
            match self.records.get_mut(path) {
                Some(record) if record.steps_in_jobs >= attributions.len() => {
                    record.steps.drain(..attributions.len());
                    record.steps.shrink_to_fit();
                    record.steps_in_jobs -= attributions.len();
                    if self.background_files.contains(path) {
                        record.origin = Origin::Background;
                    }
                    self.unsaved.files.insert(path.clone());
                }
                _ => {
                    purged.insert(path);
                }
            }
        }
        for (path, text) in texts {
            if !purged.contains(&path) {
                self.effects.push(Effect::Keep(text));
            }
        }
        // The job has numbered its entries from 0.
        let first_id = self.last_entry + 1;
        for (mut entry, call) in entries {
            entry.id += first_id;
            self.last_entry = entry.id;
            entry.files.retain(|file| !purged.contains(&file.path));
            if !entry.files.is_empty() {
                entry.turn = call.and_then(|call| self.turn_for_entry(&call, entry.id));
                self.effects.push(Effect::Append(IndexRow::Entry(entry)));
            }
        }
        for mut report in reports.0 {
            if let Finding::Loss { files, .. } | Finding::Taken { files, .. } = &mut report.finding {
                files.retain(|file| !purged.contains(&file.path));
                for file in files.iter_mut() {
                    file.entry = file.entry.map(|number| first_id + number);
                }
                if files.is_empty() {
                    continue;
                }
            }
            self.effects.push(Effect::Report(report));
        }
        for work in stashed {
            self.note_stashed(StashedWork { entry: first_id + work.entry, ..work });
        }
        self.take_dropped_stashes(dropped_stashes, ended.map(|ended| &ended.call));
        if let Some(ended) = ended {
            for change in &mut own_changes {
                change.is_committed = self.records.get(&change.path).is_none_or(|record| record.is_clean());
            }
            self.effects.push(Effect::Answer(ended.request, Answer::Changed(own_changes)));
        }
    }
}
