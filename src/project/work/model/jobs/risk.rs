//! Whose work a call would destroy, and how much of that work a session has read.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{
    Records,
    git_line::{self, Discarded},
    not_work::remove_what_is_no_work,
    sources::Sources,
};
use crate::{
    git::program::GitError,
    news::{
        authors::{AgentId, SessionId},
        content::Content,
    },
    project::{
        history::Version,
        work::{
            model::{
                authors::{Author, Caller, Degree, Ownership},
                git_command::GitCommand,
                lines::{LineKind, WorkLine, count_work, missing_from, work_lines},
                record::{FileRecord, content_of},
            },
            repositories::Repositories,
        },
    },
    roots::RelPath,
};

/// Beyond so many files at risk, one that is plainly all someone else's is not read to count its lines.
const MAX_COUNTED_FILES: usize = 20;
const MAX_OWN_FILES: usize = 5;

/// Which files at and below a path a git command may throw away. Only git can say which of them it really would.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Discard {
    Tracked,
    Any,
}

#[derive(Clone)]
pub enum Threat {
    /// With the new text, if that is known.
    Replace(Option<String>),
    Delete,
    Discard(Discard),
}

#[derive(Clone)]
pub struct Target {
    pub path: RelPath,
    pub threat: Threat,
}

/// What a call would do that can destroy work.
#[derive(Clone, Default)]
pub struct Threats {
    pub targets: Vec<Target>,
    /// All git commands of its line, if any of them may discard. A folder is `None` if it is outside the project.
    pub git: Vec<GitCommand<Option<RelPath>>>,
}

pub struct AssessInput {
    pub agent: AgentId,
    pub cleared: Vec<SessionId>,
    pub threats: Threats,
    /// Each file that is not as committed, if there are git commands to follow.
    pub changed_files: Vec<(RelPath, Option<Version>)>,
}

#[derive(Default)]
pub struct Assessment {
    pub at_risk: Vec<AtRisk>,
    /// Files to be replaced that are output, or whose new text keeps the work that is in them.
    pub harmless: HashSet<RelPath>,
    /// Some of the files that would be discarded and hold only the session's own work.
    pub own_files: Vec<RelPath>,
    /// The files and folders that git would delete along with the ignored files in them.
    pub deleted_whole: Vec<RelPath>,
    /// Why more may be at risk than `at_risk` says.
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// Not every file that the call would touch has been looked at.
    Unfinished,
    Git(GitError),
}

/// A file with others' work in it.
pub struct AtRisk {
    pub path: RelPath,
    pub content: Content,
    pub is_new: bool,
    pub is_replaced: bool,
    pub lines: Option<usize>,
    /// The agent that wrote all of those lines, if there is one.
    pub by: Option<AgentId>,
    /// Of those lines, that which is least the caller's own.
    pub ownership: Ownership,
}

/// What a model was shown of a file.
pub struct ShownLines {
    pub path: RelPath,
    pub fingerprints: HashSet<u64>,
    /// The content that it has now read all of.
    pub whole: Option<Content>,
}

impl Threats {
    pub fn may_delete_ignored_files(&self) -> bool {
        self.git.iter().flat_map(|command| &command.actions).any(|action| action.may_delete_ignored_files())
    }
}

impl Target {
    /// Whether the call may touch a file that lies at or below its path.
    pub fn reaches(&self, path: &RelPath, repositories: &Repositories) -> bool {
        match self.threat {
            Threat::Replace(_) => *path == self.path,
            Threat::Delete | Threat::Discard(Discard::Any) => true,
            Threat::Discard(Discard::Tracked) => repositories.is_tracked(path),
        }
    }
}

/// How a call would destroy one file.
enum Way<'a> {
    /// With the new text, if that is known.
    Replace(Option<&'a str>),
    Delete,
    /// With the other versions of the file that would still be on the disk, in a commit or in a stash.
    Git(&'a [Version]),
}

pub fn assess(input: &AssessInput, records: &Records, sources: &mut Sources<'_>) -> Assessment {
    let AssessInput { agent, cleared, threats, changed_files } = input;
    let repositories = sources.repositories;
    let mut assessment = Assessment::default();
    let Discarded { files: discarded, deleted_whole } =
        git_line::follow(&threats.git, changed_files, sources).unwrap_or_else(|cause| {
            assessment.doubt = Some(Doubt::Git(cause));
            Discarded::default()
        });
    assessment.deleted_whole = deleted_whole;
    let mut ways = Vec::from_iter(discarded.iter().map(|(path, remains)| (path, Way::Git(remains))));
    for target in &threats.targets {
        match &target.threat {
            Threat::Replace(text) => ways.push((&target.path, Way::Replace(text.as_deref()))),
            Threat::Delete => ways.extend(target.path.within(records).map(|(path, _)| (path, Way::Delete))),
            Threat::Discard(_) => {}
        }
    }
    let mut found = HashSet::new();
    for (path, way) in ways {
        // Without HEAD, committed lines would pass for work. The caller reports git's failure.
        let is_unknown = repositories.around(path).is_some_and(|found| found.repository.failure().is_some());
        let Some(record) = records.get(path).filter(|record| record.holds_work() && !is_unknown) else {
            continue;
        };
        if !found.contains(path)
            && let Some(file) = assess_file(record, Caller { agent, cleared }, &way, &mut assessment, sources)
        {
            found.insert(path);
            assessment.at_risk.push(file);
        }
    }
    assessment
}

/// `None` if the call may go ahead for this file. Then the file may be noted in the assessment's other lists.
fn assess_file(
    record: &FileRecord,
    caller: Caller<'_>,
    way: &Way<'_>,
    assessment: &mut Assessment,
    sources: &mut Sources<'_>,
) -> Option<AtRisk> {
    let is_replaced = matches!(way, Way::Replace(_));
    if record.is_output_of(caller) || (is_replaced && record.is_output()) {
        assessment.harmless.insert(record.path.clone());
        return None;
    }
    let is_guarded = |author: &Author| author.ownership(caller).is_guarded(matches!(way, Way::Git(_)));
    let mut file = AtRisk {
        path: record.path.clone(),
        content: content_of(record.current.as_ref(), record.stamp),
        is_new: record.base.is_none(),
        is_replaced,
        lines: None,
        by: None,
        ownership: record.authors.default.ownership(caller),
    };
    let is_all_others = record.authors.all().all(is_guarded) && !record.has_read_any(&caller.agent.session);
    if is_all_others && assessment.at_risk.len() >= MAX_COUNTED_FILES {
        return Some(file);
    }
    let mut others = Vec::new();
    if record.authors.all().any(is_guarded) {
        others = sources.work_in(record.current.as_ref(), record.base.as_ref());
        others.retain(|line| is_guarded(record.authors.of(line.key)));
        remove_what_is_no_work(&mut others, |line| line, record, &record.current, &record.base, sources);
    }
    let threatened = threatened_lines(record, &others, &caller.agent.session, way, sources);
    if let Some(cause) = sources.git_failure.clone().filter(|_| !is_all_others && record.base.is_some()) {
        assessment.doubt = Some(Doubt::Git(cause));
        return None;
    }
    if others.is_empty() && record.was_changed_by(caller) && assessment.own_files.len() < MAX_OWN_FILES {
        assessment.own_files.push(record.path.clone());
    } else if !others.is_empty() && threatened.is_empty() && is_replaced {
        assessment.harmless.insert(record.path.clone());
    }
    let authors = || threatened.iter().map(|line| record.authors.of(line.key));
    file.ownership = authors().map(|author| author.ownership(caller)).max()?;
    file.lines = count_work(threatened.iter());
    file.by = authors().next()?.agent().filter(|first| authors().all(|author| author.is(&first.session)));
    Some(file)
}

/// Those of the lines that the call would take, and that the session must be stopped for.
fn threatened_lines(
    record: &FileRecord,
    lines: &[WorkLine],
    session: &SessionId,
    way: &Way<'_>,
    sources: &mut Sources<'_>,
) -> Vec<WorkLine> {
    let mut lines = lines.to_vec();
    match way {
        _ if lines.is_empty() => {}
        Way::Delete => lines.retain(|line| !record.has_read(session, line.key)),
        Way::Replace(Some(new)) => {
            if let Some(base) = sources.text_of(record.base.as_ref()) {
                lines = missing_from(&lines, &work_lines(&base, &new.to_string().into()));
            }
        }
        Way::Replace(None) => {}
        Way::Git(remains) => {
            for version in *remains {
                lines = missing_from(&lines, &sources.work_in(Some(version), record.base.as_ref()));
            }
        }
    }
    lines
}

/// Returns the records in which the session has now read more.
pub fn note_read(
    session: &SessionId,
    files: &[ShownLines],
    mut records: Records,
    sources: &mut Sources<'_>,
) -> Records {
    let mut changed = HashSet::new();
    for shown in files {
        let Some(record) = records.get_mut(&shown.path) else { continue };
        let is_whole = shown.whole == Some(content_of(record.current.as_ref(), record.stamp));
        for line in sources.work_in(record.current.as_ref(), record.base.as_ref()) {
            let is_shown = is_whole
                || (line.kind == LineKind::Added && shown.fingerprints.contains(&line.line_fingerprint));
            let is_surely_own = matches!(record.authors.of(line.key), Author::Agent(writer) if writer.session == *session && writer.degree == Degree::Sure);
            if is_shown && !is_surely_own && !record.has_read(session, line.key) {
                record.note_read(session, line.key);
                changed.insert(&shown.path);
            }
        }
    }
    records.retain(|path, _| changed.contains(path));
    records
}
