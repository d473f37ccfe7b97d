//! The model's slow work: reading versions, comparing lines and asking git.
//!
//! A job has copies of the records that it needs, and gets all else through a [`Lookup`]. So it can run on
//! any thread, and the model goes on meanwhile. Its budgets count work and not time, so its outcome does
//! not depend on how busy the machine is.

mod analysis;
mod commits;
mod deciding;
mod git_line;
mod judge;
mod losses;
mod not_work;
mod reports;
mod risk;
mod sources;
mod survival;
mod tool_writes;

use std::sync::Arc;

use self::sources::Sources;
pub use self::{
    commits::{DroppedStash, RebasedWork, StashedWork},
    judge::{Attribution, EndedCall, JudgeInput, JudgedFile, Judgement, Owner},
    reports::Reports,
    risk::{AssessInput, Assessment, AtRisk, Discard, Doubt, ShownLines, Target, Threat, Threats},
};
use super::{record::Records, tasks::TaskId};
use crate::{
    git::program::GitError,
    news::authors::SessionId,
    project::work::{repositories::Repositories, world::Lookup},
};

pub struct Job {
    pub(super) id: TaskId,
    pub(super) repositories: Repositories,
    pub(super) records: Records,
    pub input: JobInput,
}

pub enum JobInput {
    /// Makes entries of steps, and finds what was lost with them.
    Judge(JudgeInput),
    /// Finds whose work a call would destroy.
    Assess(AssessInput),
    /// Notes which lines of work a session has been shown.
    Read(SessionId, Arc<[ShownLines]>),
}

pub struct JobOutcome {
    pub(super) id: TaskId,
    /// `None` if the job panicked.
    pub(super) result: Option<JobResult>,
    /// The job has waited for git in vain.
    pub has_git_timed_out: bool,
}

pub enum JobResult {
    Judged(Judgement),
    Assessed(Assessment),
    /// The records that have changed.
    Read(Records),
}

impl Job {
    pub fn run(self, lookup: &mut dyn Lookup) -> JobOutcome {
        let Self { id, repositories, records, input } = self;
        let mut sources = Sources::new(&repositories, lookup);
        let result = match input {
            JobInput::Judge(input) => JobResult::Judged(judge::judge(input, records, &mut sources)),
            JobInput::Assess(input) => JobResult::Assessed(risk::assess(&input, &records, &mut sources)),
            JobInput::Read(session, files) => {
                JobResult::Read(risk::note_read(&session, &files, records, &mut sources))
            }
        };
        let has_git_timed_out =
            sources.git_failure == Some(GitError::TimedOut) && !repositories.is_git_hanging();
        JobOutcome { id, result: Some(result), has_git_timed_out }
    }

    /// What the model has to be told if running this job panics.
    pub fn outcome_of_panic(&self) -> JobOutcome {
        JobOutcome { id: self.id, result: None, has_git_timed_out: false }
    }
}
