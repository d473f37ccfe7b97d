//! Whose work a call would destroy, and how much of that work a session has read.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Records, sources::Sources};
use crate::{
    git::program::GitError,
    news::{authors::SessionId, content::Content},
    project::{
        history::Version,
        work::{
            model::{
                authors::Author,
                lines::{LineKind, WorkLine, count_work, missing_from, work_lines},
                record::{FileRecord, content_of},
            },
            repositories::Repositories,
        },
    },
    roots::{RelPath, path::split},
};

/// Beyond so many files at risk, one that is plainly all someone else's is not read to count its lines.
const MAX_COUNTED_FILES: usize = 20;
const MAX_OWN_FILES: usize = 5;

/// What a git command throws away, at and below a path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Discard {
    /// What has not been staged in tracked files.
    Unstaged,
    /// All changes to tracked files.
    Tracked,
    /// Untracked files, but not those in untracked folders.
    UntrackedFiles,
    Untracked,
    Everything,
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

#[derive(Default)]
pub struct Assessment {
    pub at_risk: Vec<AtRisk>,
    /// Files to be replaced that are output, or whose new text keeps the work that is in them.
    pub harmless: HashSet<RelPath>,
    /// Some of the files that would be discarded and hold only the session's own work.
    pub own_files: Vec<RelPath>,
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
    /// The session that wrote all of those lines, if there is one.
    pub by: Option<SessionId>,
}

/// What a model was shown of a file.
pub struct ShownLines {
    pub path: RelPath,
    pub fingerprints: HashSet<u64>,
    /// The content that it has now read all of.
    pub whole: Option<Content>,
}

impl Target {
    /// Whether the call would touch a file that lies at or below its path.
    pub fn reaches(&self, path: &RelPath, repositories: &Repositories) -> bool {
        let discard = match self.threat {
            Threat::Replace(_) => return *path == self.path,
            Threat::Delete => return true,
            Threat::Discard(discard) => discard,
        };
        let Some(found) = repositories.around(path) else { return false };
        let is_staged = found.staged().is_some();
        match discard {
            Discard::Everything => true,
            // A repository that lies further in is not this command's.
            _ if found.top.len() > self.path.len() => false,
            Discard::Unstaged => is_staged,
            Discard::Tracked => is_staged || found.base().is_some(),
            Discard::Untracked => !is_staged,
            Discard::UntrackedFiles => {
                let is_at_top = split(path).is_some_and(|(parent, _)| parent.len() <= self.path.len());
                let folder = split(found.path).map_or(&b""[..], |(folder, _)| folder);
                !is_staged && (is_at_top || found.repository.index.tracks_any_in(folder))
            }
        }
    }
}

pub fn assess(
    session: &SessionId,
    targets: &[Target],
    records: &Records,
    sources: &mut Sources<'_>,
) -> Assessment {
    let repositories = sources.repositories;
    let mut assessment = Assessment::default();
    let mut found = HashSet::new();
    for target in targets {
        for (path, record) in target.path.within(records) {
            // Without HEAD, committed lines would pass for work. The caller reports git's failure.
            let is_unknown =
                repositories.around(path).is_some_and(|found| found.repository.failure().is_some());
            if is_unknown
                || !record.holds_work()
                || found.contains(path)
                || !target.reaches(path, repositories)
            {
                continue;
            }
            if let Some(file) = assess_file(record, session, &target.threat, &mut assessment, sources) {
                found.insert(path);
                assessment.at_risk.push(file);
            }
        }
    }
    assessment
}

/// `None` if the call may go ahead for this file. Then the file may be noted in the assessment's other lists.
fn assess_file(
    record: &FileRecord,
    session: &SessionId,
    threat: &Threat,
    assessment: &mut Assessment,
    sources: &mut Sources<'_>,
) -> Option<AtRisk> {
    if record.is_output() {
        assessment.harmless.insert(record.path.clone());
        return None;
    }
    let mut file = AtRisk {
        path: record.path.clone(),
        content: content_of(record.current.as_ref(), record.stamp),
        is_new: record.base.is_none(),
        is_replaced: matches!(threat, Threat::Replace(_)),
        lines: None,
        by: None,
    };
    let is_all_others =
        record.authors.all().all(|author| !author.is(session)) && !record.has_read_any(session);
    if is_all_others && assessment.at_risk.len() >= MAX_COUNTED_FILES {
        return Some(file);
    }
    let others = others_lines(record, session, sources);
    let threatened = threatened_lines(record, &others, session, threat, sources);
    if let Some(cause) = sources.git_failure.clone().filter(|_| !is_all_others && record.base.is_some()) {
        assessment.doubt = Some(Doubt::Git(cause));
        return None;
    }
    if others.is_empty() && assessment.own_files.len() < MAX_OWN_FILES {
        assessment.own_files.push(record.path.clone());
    } else if !others.is_empty() && threatened.is_empty() && file.is_replaced {
        assessment.harmless.insert(record.path.clone());
    }
    let first = threatened.first()?;
    file.lines = count_work(threatened.iter());
    if let author @ Author::Session(by) = record.authors.of(first.key)
        && threatened.iter().all(|line| record.authors.of(line.key) == author)
    {
        file.by = Some(by.clone());
    }
    Some(file)
}

fn others_lines(record: &FileRecord, session: &SessionId, sources: &mut Sources<'_>) -> Vec<WorkLine> {
    if record.authors.all().all(|author| author.is(session)) {
        return Vec::new();
    }
    let mut lines = sources.work_in(record.current.as_ref(), record.base.as_ref());
    lines.retain(|line| !record.authors.of(line.key).is(session));
    lines
}

/// Those of the lines that the threat would take, and that the session must be stopped for.
fn threatened_lines(
    record: &FileRecord,
    lines: &[WorkLine],
    session: &SessionId,
    threat: &Threat,
    sources: &mut Sources<'_>,
) -> Vec<WorkLine> {
    match threat {
        _ if lines.is_empty() => Vec::new(),
        Threat::Delete => lines.iter().filter(|line| !record.has_read(session, line.key)).cloned().collect(),
        Threat::Replace(Some(new)) => match sources.text_of(record.base.as_ref()) {
            Some(base) => missing_from(lines, &work_lines(&base, &new.clone().into())),
            None => lines.to_vec(),
        },
        Threat::Discard(Discard::Unstaged) => {
            let found = sources.repositories.around(&record.path);
            let staged = found.and_then(|found| Some(Version::in_git(found.top, found.staged()?)));
            missing_from(lines, &sources.work_in(staged.as_ref(), record.base.as_ref()))
        }
        Threat::Replace(None) | Threat::Discard(_) => lines.to_vec(),
    }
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
            let is_shown =
                is_whole || (line.kind == LineKind::Added && shown.fingerprints.contains(&line.fingerprint));
            if is_shown && !record.authors.of(line.key).is(session) && !record.has_read(session, line.key) {
                record.note_read(session, line.key);
                changed.insert(&shown.path);
            }
        }
    }
    records.retain(|path, _| changed.contains(path));
    records
}
