//! What is known of one file that differs from its base, or did not long ago. Its JSON is a stored format.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    authors::{Author, Caller, LineAuthors},
    call::{Call, CallKind},
    evidence::{Claim, Rule},
    lines::LineKey,
};
use crate::{
    common::report::Timestamp,
    git::{index::Conflict, is_named_as_secret},
    news::{authors::SessionId, content::Content},
    project::history::{ObjectId, RestoreKind, Version, timeline::WriteSpan},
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
    /// Its content was moved or copied from a file that may hold secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_secret: bool,
    /// The conflict with which git began its present changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<Box<Conflict>>,
    pub looked_at: Timestamp,
    /// The lines of its work that each session has read for itself.
    read: Vec<(SessionId, HashSet<LineKey>)>,
    /// When each author last changed it.
    changed: Vec<(Author, Timestamp)>,
    /// The rule that decided whose its last change was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_rule: Option<(Author, Rule)>,
    /// The changes that are in no entry yet, oldest first.
    pub steps: Vec<Step>,
    /// So many of the first steps have been handed to a job. They stay here until it is done, so that neither
    /// a panic nor a crash loses them.
    #[serde(skip)]
    pub steps_in_jobs: usize,
}

/// The records are boxed, because a B-tree's nodes are often half empty.
pub type Records = BTreeMap<RelPath, Box<FileRecord>>;

/// How a new file came to be.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Origin {
    #[default]
    Ordinary,
    /// A command probably made it, and only commands have changed it since. It is output once they have rewritten it.
    Commands {
        /// The first command mentioned it.
        was_named: bool,
        /// The hash of the first command's text.
        #[serde(default)]
        command: u64,
        #[serde(default)]
        was_rewritten: bool,
    },
    /// A command that was left running writes to it.
    Background,
}

impl Origin {
    pub fn made_by(call: &Call, path: &[u8]) -> Self {
        Self::Commands {
            was_named: call.mentions(path),
            command: xxh3_64(call.text.as_bytes()),
            was_rewritten: false,
        }
    }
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
    /// The command of Tidings that wrote it, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<RestoreKind>,
    /// The calls that ran at its time, and have ended without taking it.
    #[serde(skip)]
    pub witnesses: Vec<(Arc<Call>, Claim)>,
    /// A command that had begun by then, and never reported back. It may have been interrupted, or denied.
    #[serde(skip)]
    pub unfinished_call: Option<Arc<Call>>,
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
        if self.restore != next.restore {
            self.restore = None;
        }
    }

    /// What judging it has to read, not counting what is in git.
    pub fn bytes(&self) -> u64 {
        [&self.before, &self.after].into_iter().flatten().filter_map(Version::size).sum()
    }

    pub fn changes_nothing(&self) -> bool {
        Version::is_same(self.before.as_ref(), self.after.as_ref())
    }
}

impl FileRecord {
    pub fn new(path: RelPath, base: Option<Version>, current: Option<Version>, now: Timestamp) -> Self {
        Self {
            path,
            base,
            current,
            stamp: None,
            authors: LineAuthors::default(),
            origin: Origin::Ordinary,
            was_ignored: false,
            is_from_secret: false,
            conflict: None,
            looked_at: now,
            read: Vec::new(),
            changed: Vec::new(),
            last_rule: None,
            steps: Vec::new(),
            steps_in_jobs: 0,
        }
    }

    /// A copy for a job to work on.
    pub fn without_steps(&self) -> Box<Self> {
        Box::new(Self {
            path: self.path.clone(),
            base: self.base.clone(),
            current: self.current.clone(),
            authors: self.authors.clone(),
            origin: self.origin.clone(),
            conflict: self.conflict.clone(),
            read: self.read.clone(),
            changed: self.changed.clone(),
            last_rule: self.last_rule.clone(),
            steps: Vec::new(),
            steps_in_jobs: 0,
            ..*self
        })
    }

    /// Takes over what a job has found out about the lines. The file itself may have moved on meanwhile.
    pub fn take_findings(&mut self, judged: Self) {
        self.authors = judged.authors;
        self.origin = judged.origin;
        self.is_from_secret |= judged.is_from_secret;
        self.read = judged.read;
        self.changed = judged.changed;
        self.last_rule = judged.last_rule;
    }

    /// The steps that have not been put down to anyone.
    pub fn open_steps(&mut self) -> &mut [Step] {
        &mut self.steps[self.steps_in_jobs..]
    }

    pub fn last_rule(&self) -> Option<&(Author, Rule)> {
        self.last_rule.as_ref()
    }

    pub fn note_rule(&mut self, author: Author, rule: Rule) {
        self.last_rule = Some((author, rule));
    }

    pub fn is_clean(&self) -> bool {
        Version::is_same(self.base.as_ref(), self.current.as_ref())
    }

    pub fn holds_work(&self) -> bool {
        self.current.as_ref().is_some_and(|current| !current.is_in_git() && !current.is_ignored())
            && !self.is_clean()
    }

    /// Whether it is a new file that commands keep rewriting.
    pub fn is_output(&self) -> bool {
        self.base.is_none()
            && matches!(self.origin, Origin::Commands { was_rewritten: true, .. } | Origin::Background)
    }

    /// Whether it is output, or would turn out to be if this call rewrote it.
    pub fn may_be_rewritten_by(&self, call: &Call) -> bool {
        if call.kind != CallKind::Command || self.base.is_some() {
            return false;
        }
        match self.origin {
            Origin::Commands { was_named, command, was_rewritten } => {
                was_rewritten
                    || !was_named
                    || self.was_changed_by(call.caller())
                    || command == xxh3_64(call.text.as_bytes())
            }
            Origin::Background => true,
            Origin::Ordinary => false,
        }
    }

    /// Whether the caller's session has changed it, now or before a `/clear`.
    pub fn was_changed_by(&self, Caller { agent, cleared }: Caller<'_>) -> bool {
        let is_callers =
            |author: &Author| cleared.iter().chain([&agent.session]).any(|session| author.is(session));
        self.changed.iter().any(|(author, _)| is_callers(author))
    }

    /// Whether it is output that the caller may delete. What a command left running has made is anyone's.
    pub fn is_output_of(&self, caller: Caller<'_>) -> bool {
        let is_anyones = self.changed.iter().all(|(author, _)| !matches!(author, Author::Agent(_)));
        self.is_output() && (is_anyones || self.was_changed_by(caller))
    }

    pub fn is_private(&self) -> bool {
        let is_committed = self.base.as_ref().is_some_and(Version::is_in_git);
        self.is_from_secret || (!is_committed && (self.was_ignored || is_named_as_secret(&self.path)))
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
            None => push_within_limit(&mut self.read, (session.clone(), HashSet::from_iter([line]))),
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

    /// When it was last saved while no call ran.
    pub fn last_save(&self) -> Option<Timestamp> {
        self.changed.iter().find(|(author, _)| *author == Author::Other).map(|(_, at)| *at)
    }

    pub fn others_changed_it_since(&self, session: &SessionId, time: Timestamp) -> bool {
        self.changed.iter().any(|(author, at)| !author.is(session) && *at > time)
    }
}

fn push_within_limit<T>(list: &mut Vec<T>, item: T) {
    // Most files only ever have one item, and there may be very many files.
    list.reserve_exact(1);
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
