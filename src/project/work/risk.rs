//! Whose work a call would destroy, and how much of that work a session has read.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{
    authors::Author,
    checkouts::version_of,
    lines::{LineKind, WorkLine, missing_from, work_lines},
    record::{FileRecord, content_of, read_lines, text_of},
    tracker::Tracker,
};
use crate::{
    news::{authors::SessionId, content::Content},
    project::history::Contents,
    roots::{
        RelPath,
        path::{below, split},
    },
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

impl Tracker {
    pub fn assess(&mut self, session: &SessionId, targets: &[Target]) -> Assessment {
        let mut assessment = Assessment::default();
        if targets.is_empty() {
            return assessment;
        }
        self.settle(|path| targets.iter().any(|target| below(path, &target.path).is_some()));
        self.checkouts.follow_indexes();
        let mut contents = self.store.history.contents();
        let mut found = HashSet::new();
        for target in targets {
            let is_replaced = matches!(target.threat, Threat::Replace(_));
            for record in self.records_within(&target.path).filter(|record| record.holds_work()) {
                if (is_replaced && record.path != target.path)
                    || found.contains(&record.path)
                    || !self.is_reached(record, target)
                {
                    continue;
                }
                if record.is_output() {
                    assessment.harmless.insert(record.path.clone());
                    continue;
                }
                let content = content_of(record.current.as_ref(), record.stamp);
                let mut file = AtRisk {
                    path: record.path.clone(),
                    content,
                    is_new: record.base.is_none(),
                    is_replaced,
                    lines: None,
                    by: None,
                };
                let is_all_others =
                    record.authors.all().all(|author| !author.is(session)) && !record.has_read_any(session);
                if !is_all_others || assessment.at_risk.len() < MAX_COUNTED_FILES {
                    let others = self.others_lines(record, session, &mut contents);
                    let doomed = self.doomed(record, &others, session, &target.threat, &mut contents);
                    if others.is_empty() && assessment.own_files.len() < MAX_OWN_FILES {
                        assessment.own_files.push(record.path.clone());
                    } else if !others.is_empty() && doomed.is_empty() && is_replaced {
                        assessment.harmless.insert(record.path.clone());
                    }
                    let Some(first) = doomed.first() else { continue };
                    let of_kind = |kind| doomed.iter().filter(|line| line.kind == kind).count();
                    file.lines = [LineKind::Added, LineKind::Removed]
                        .map(of_kind)
                        .into_iter()
                        .find(|count| *count > 0);
                    if let author @ Author::Session(by) = record.authors.of(first.key) {
                        file.by = doomed
                            .iter()
                            .all(|line| record.authors.of(line.key) == author)
                            .then(|| by.clone());
                    }
                }
                found.insert(&record.path);
                assessment.at_risk.push(file);
            }
        }
        assessment
    }

    /// Whether git would touch the file.
    fn is_reached(&self, record: &FileRecord, target: &Target) -> bool {
        let Threat::Discard(discard) = target.threat else { return true };
        let Some(found) = self.checkouts.around(&record.path) else { return false };
        let is_staged = found.checkout.staged(found.path).is_some();
        let folder = split(found.path).map_or(&b""[..], |(folder, _)| folder);
        match discard {
            Discard::Everything => true,
            // A repository that lies further in is not this command's.
            _ if found.top.len() > target.path.len() => false,
            Discard::Unstaged => is_staged,
            Discard::Tracked => is_staged || record.base.is_some(),
            Discard::Untracked => !is_staged,
            Discard::UntrackedFiles => {
                let is_at_top =
                    split(&record.path).is_some_and(|(parent, _)| parent.len() <= target.path.len());
                !is_staged && (is_at_top || found.checkout.tracks_any_in(folder))
            }
        }
    }

    fn others_lines(
        &self,
        record: &FileRecord,
        session: &SessionId,
        contents: &mut Contents,
    ) -> Vec<WorkLine> {
        if record.authors.all().all(|author| author.is(session)) {
            return Vec::new();
        }
        let mut lines = read_lines(record.current.as_ref(), record.base.as_ref(), contents);
        lines.retain(|line| !record.authors.of(line.key).is(session));
        lines
    }

    /// Those of the lines that the threat would take, and that the session must be stopped for.
    fn doomed(
        &self,
        record: &FileRecord,
        lines: &[WorkLine],
        session: &SessionId,
        threat: &Threat,
        contents: &mut Contents,
    ) -> Vec<WorkLine> {
        match threat {
            _ if lines.is_empty() => Vec::new(),
            Threat::Delete => {
                lines.iter().filter(|line| !record.has_read(session, line.key)).cloned().collect()
            }
            Threat::Replace(Some(new)) => match text_of(record.base.as_ref(), contents) {
                Some(base) => missing_from(lines, &work_lines(&base, &new.clone().into())),
                None => lines.to_vec(),
            },
            Threat::Discard(Discard::Unstaged) => {
                let found = self.checkouts.around(&record.path);
                let staged =
                    found.and_then(|found| Some(version_of(found.top, found.checkout.staged(found.path)?)));
                missing_from(lines, &read_lines(staged.as_ref(), record.base.as_ref(), contents))
            }
            Threat::Replace(None) | Threat::Discard(_) => lines.to_vec(),
        }
    }

    pub fn note_read(&mut self, session: &SessionId, shown: &ShownLines) {
        self.look_if_touched(&shown.path);
        let Some(record) = self.records.get(&shown.path).filter(|record| record.holds_work()) else { return };
        let mut contents = self.store.history.contents();
        let mut lines = if record.steps.is_empty() {
            self.others_lines(record, session, &mut contents)
        } else {
            read_lines(record.current.as_ref(), record.base.as_ref(), &mut contents)
        };
        let is_whole = shown.whole == Some(content_of(record.current.as_ref(), record.stamp));
        let is_shown = |line: &WorkLine| {
            is_whole || (line.kind == LineKind::Added && shown.fingerprints.contains(&line.fingerprint))
        };
        lines.retain(|line| is_shown(line) && !record.has_read(session, line.key));
        if let Some(record) = self.records.get_mut(&shown.path).filter(|_| !lines.is_empty()) {
            for line in lines {
                record.note_read(session, line.key);
            }
            self.unsaved.files.insert(shown.path.clone());
        }
    }
}
