//! What is known of one file that differs from its base, or did not long ago. Its JSON is a stored format.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    authors::{Author, LineAuthors},
    call::Call,
    evidence::{Claim, WriteSpan},
    lines::{LineKey, MAX_TEXT_BYTES, WorkLine, work_lines},
};
use crate::{
    common::report::Timestamp,
    git::is_named_as_secret,
    news::{authors::SessionId, content::Content},
    project::history::{Contents, ObjectId, Source, Version},
    roots::RelPath,
};

/// Of so many sessions it is remembered what they have read of a file, and when they changed it.
const MAX_SESSIONS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileRecord {
    pub path: RelPath,
    /// As HEAD has it or, without a HEAD, as the server first saw it.
    pub base: Option<Version>,
    pub current: Option<Version>,
    /// The digest of the file's stamp when it was last looked at.
    pub stamp: Option<u64>,
    pub authors: LineAuthors,
    pub origin: Origin,
    pub was_ignored: bool,
    pub looked_at: Timestamp,
    /// The lines of its work that each session has read for itself.
    read: Vec<(SessionId, HashSet<LineKey>)>,
    /// When each author last changed it.
    changed: Vec<(Author, Timestamp)>,
    /// The changes that have not been put down to anyone yet, oldest first.
    pub steps: Vec<Step>,
}

/// How a new file came to be.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Origin {
    #[default]
    Ordinary,
    /// It has changed only during commands.
    Commands { of: Author, was_named: bool },
    /// A command that was left running writes to it.
    Background,
}

/// One new version of a file.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    pub before: Option<Version>,
    pub after: Option<Version>,
    /// What its lines of work are measured against.
    pub base: Option<Version>,
    /// Whether `before` was the base of its time, and `after` of its.
    pub was_clean: bool,
    pub is_clean: bool,
    pub written: WriteSpan,
    /// The digest of the file's stamp afterwards.
    pub stamp: Option<u64>,
    /// `after` was there at a hook, so it must not be folded away.
    pub is_at_hook: bool,
    /// The calls that ran at its time, and have ended without taking it.
    #[serde(skip)]
    pub witnesses: Vec<(Arc<Call>, Claim)>,
}

impl Step {
    /// Makes one step of this and the next.
    pub fn extend(&mut self, next: Self) {
        if self.was_clean && self.is_clean {
            self.base = next.base;
        }
        self.after = next.after;
        self.is_clean = next.is_clean;
        self.written.last = next.written.last;
        self.stamp = next.stamp;
        self.is_at_hook = next.is_at_hook;
    }

    pub fn changes_nothing(&self) -> bool {
        Version::is_same(self.before.as_ref(), self.after.as_ref())
    }
}

impl FileRecord {
    pub fn new(path: RelPath, base: Option<Version>, current: Option<Version>) -> Self {
        Self {
            path,
            base,
            current,
            stamp: None,
            authors: LineAuthors::default(),
            origin: Origin::Ordinary,
            was_ignored: false,
            looked_at: Timestamp::now(),
            read: Vec::new(),
            changed: Vec::new(),
            steps: Vec::new(),
        }
    }

    pub fn is_clean(&self) -> bool {
        Version::is_same(self.base.as_ref(), self.current.as_ref())
    }

    pub fn holds_work(&self) -> bool {
        self.current.is_some() && !self.is_clean()
    }

    /// Output is kept, but is neither guarded nor reported as lost.
    pub fn is_output(&self) -> bool {
        self.base.is_none()
            && matches!(self.origin, Origin::Commands { was_named: false, .. } | Origin::Background)
    }

    pub fn is_private(&self) -> bool {
        let is_committed = matches!(self.base, Some(Version { source: Source::Git { .. }, .. }));
        !is_committed && (self.was_ignored || is_named_as_secret(&self.path))
    }

    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        let of_steps = self.steps.iter().flat_map(|step| [&step.before, &step.after]);
        of_steps.chain([&self.base, &self.current]).flatten().filter_map(Version::object)
    }

    pub fn has_read(&self, session: &SessionId, line: LineKey) -> bool {
        self.read.iter().any(|(reader, lines)| reader == session && lines.contains(&line))
    }

    pub fn has_read_any(&self, session: &SessionId) -> bool {
        self.read.iter().any(|(reader, _)| reader == session)
    }

    pub fn note_read(&mut self, session: &SessionId, line: LineKey) {
        match self.read.iter_mut().find(|(reader, _)| reader == session) {
            Some((_, lines)) => {
                lines.insert(line);
            }
            None => push_within_limit(&mut self.read, (session.clone(), [line].into())),
        }
    }

    /// Forgets the reading of lines that are gone, unless they would be recognised on their return.
    pub fn keep_reads_of(&mut self, present: &HashSet<LineKey>) {
        for (_, lines) in &mut self.read {
            lines.retain(|line| present.contains(line) || self.authors.remembered(*line).is_some());
        }
        self.read.retain(|(_, lines)| !lines.is_empty());
    }

    pub fn note_change(&mut self, author: &Author, at: Timestamp) {
        self.changed.retain(|(earlier, _)| earlier != author);
        push_within_limit(&mut self.changed, (author.clone(), at));
    }

    pub fn others_changed_it_since(&self, session: &SessionId, time: Timestamp) -> bool {
        self.changed.iter().any(|(author, at)| !author.is(session) && *at > time)
    }
}

fn push_within_limit<T>(list: &mut Vec<T>, item: T) {
    list.push(item);
    if list.len() > MAX_SESSIONS {
        list.remove(0);
    }
}

/// A version as the ledger of news knows it. `stamp` is the digest of the file's.
pub fn content_of(version: Option<&Version>, stamp: Option<u64>) -> Content {
    let Some(version) = version else { return Content::Absent };
    match (version.object().filter(|_| !version.is_link()), stamp) {
        (Some(ObjectId(hash)), _) => Content::Hash(hash.into()),
        (None, Some(digest)) => Content::Stamp(digest),
        (None, None) => Content::Unknown,
    }
}

/// The bytes of a version that can be looked at line by line. A file that is not there is an empty one.
pub fn text_of(version: Option<&Version>, contents: &mut Contents) -> Option<Bytes> {
    version.map_or(Some(Bytes::new()), |version| contents.read(version, MAX_TEXT_BYTES).ok())
}

/// The work in `version`, given its text and its base's where those are at hand.
pub fn lines_of(version: Option<&Version>, text: Option<&Bytes>, base: Option<&Bytes>) -> Vec<WorkLine> {
    match (version.map(|version| &version.source), text, base) {
        (None, ..) => Vec::new(),
        (_, Some(text), Some(base)) => work_lines(base, text),
        (Some(Source::History { hash, .. }), ..) => vec![WorkLine::of_object(*hash)],
        (Some(Source::Nowhere { stamp, .. }), ..) => vec![WorkLine::whole(*stamp)],
        (Some(Source::Git { .. }), ..) => Vec::new(),
    }
}

/// As `lines_of`, reading what it needs.
pub fn read_lines(
    version: Option<&Version>,
    base: Option<&Version>,
    contents: &mut Contents,
) -> Vec<WorkLine> {
    if Version::is_same(version, base) {
        return Vec::new();
    }
    lines_of(version, text_of(version, contents).as_ref(), text_of(base, contents).as_ref())
}
