//! Comparing what a reader knows with what there is. It does no I/O.

use std::{collections::HashMap, sync::Arc, time::Instant};

use super::{
    answer::NewsKind,
    authors::{AgentId, Attribution, Authorship},
    content::{Content, Hash, Key, Observed},
    diff,
    values::{Value, word_fields},
};
use crate::{common::json::Json, roots::path::split};

/// Something that a reader may know differently from how it is.
pub struct Candidate {
    pub key: Key,
    pub known: Content,
    pub now: Observed,
    pub is_seen: bool,
    /// Known only of a seen file.
    pub is_ignored: bool,
    pub authorship: Option<Authorship>,
    /// Of a seen file, as the reader knows it.
    pub known_text: Option<Arc<str>>,
    /// Of a seen file, as it is.
    pub present_text: Option<Arc<str>>,
    /// The ledger has it as deleted, and would not hear of its return.
    pub may_be_ignored: bool,
    /// Of a resource.
    pub value: Option<Value>,
    /// Of a large resource, as the reader knows it.
    pub known_value: Option<Json>,
}

/// One thing to tell.
pub struct Item {
    pub key: Key,
    pub kind: NewsKind,
    pub from: Option<Key>,
    pub known: Content,
    pub now: Observed,
    pub is_seen: bool,
    pub by: Option<Attribution>,
    /// Exact, for programs.
    pub hunks: Option<String>,
    /// The same for a model.
    pub quote: Option<String>,
    pub value: Option<Value>,
    /// For a value that is too large to quote, what changed in it.
    pub fields: Option<String>,
}

/// An answer that has not been delivered.
#[derive(Default)]
pub struct Draft {
    /// The seen files first, and then by key.
    pub items: Vec<Item>,
    /// What the reader will know of each candidate once it has been told.
    pub known: Vec<(Key, Content)>,
    pub texts: Vec<(Content, Arc<str>)>,
    /// The first of those that stay news, as they are.
    pub held_back: Vec<(Key, Observed)>,
}

/// All diffs of one answer together.
const DIFF_BYTES: usize = 4 * crate::common::limits::MIB;
const DIFF_TIME: std::time::Duration = std::time::Duration::from_millis(500);

const MAX_HELD_BACK: usize = 1000;

impl Candidate {
    pub fn new(key: Key, known: Content, now: Observed) -> Self {
        Self {
            key,
            known,
            now,
            is_seen: false,
            is_ignored: false,
            authorship: None,
            known_text: None,
            present_text: None,
            may_be_ignored: false,
            value: None,
            known_value: None,
        }
    }
    pub fn kind(&self) -> Option<NewsKind> {
        let was_there = !self.known.is_nothing() && self.known != Content::MaybeAbsent;
        match (&self.key, &self.now.content) {
            _ if self.known.is_same_as(&self.now) => None,
            // A repository that comes or goes has no two places to name.
            (Key::Head, now) => self.known.head().and(now.head()).map(|_| NewsKind::Updated),
            (_, Content::Ignored) => None,
            (_, Content::Absent) => Some(NewsKind::Deleted),
            _ => Some(if was_there { NewsKind::Updated } else { NewsKind::Added }),
        }
    }
}

impl Draft {
    /// What `is_wanted` refuses stays news. What `reader` has done itself is none.
    pub fn new(
        mut candidates: Vec<Candidate>,
        reader: Option<&AgentId>,
        is_wanted: impl Fn(&Candidate) -> bool,
    ) -> Self {
        candidates.sort_unstable_by(|a, b| (!a.is_seen, &a.key).cmp(&(!b.is_seen, &b.key)));
        let mut draft = Self::default();
        let deadline = Instant::now() + DIFF_TIME;
        let mut diff_bytes = 0;
        for candidate in candidates {
            let by = candidate
                .authorship
                .as_ref()
                .and_then(|by| by.attribute(&candidate.known, &candidate.now, reader));
            let kind = candidate.kind().filter(|_| !by.as_ref().is_some_and(Attribution::is_itself));
            let is_held_back = kind.is_some() && !is_wanted(&candidate);
            let Candidate { key, known, now, is_seen, known_text, present_text, value, known_value, .. } =
                candidate;
            if is_held_back {
                if draft.held_back.len() < MAX_HELD_BACK {
                    draft.held_back.push((key.clone(), now));
                }
                draft.known.push((key, known));
                continue;
            }
            draft.known.push((key.clone(), now.content.clone()));
            draft.texts.extend(present_text.clone().map(|text| (now.content.clone(), text)));
            let Some(kind) = kind else { continue };
            let fields = match (&known_value, &value) {
                (Some(known), Some(Value::Plain(now))) => word_fields(known, now),
                _ => None,
            };
            let mut item = Item {
                key,
                kind,
                from: None,
                known,
                now,
                is_seen,
                by,
                hunks: None,
                quote: None,
                value,
                fields,
            };
            if let Some((old, new)) = known_text.zip(present_text).filter(|_| diff_bytes < DIFF_BYTES) {
                item.hunks = diff::hunks(&old, &new, deadline);
                item.quote = diff::quote_with(item.hunks.as_deref(), &old, &new, deadline);
                diff_bytes += item.hunks.as_ref().map_or(0, String::len);
            }
            draft.items.push(item);
        }
        draft.pair_moves();
        // A move is the agent's, whoever wrote what is in the file.
        for item in draft.items.iter_mut().filter(|item| item.kind != NewsKind::Moved) {
            item.by.take_if(|by| by.has_others_work);
        }
        draft
    }

    /// Turns each file that left one path, and is at another, into one move.
    fn pair_moves(&mut self) {
        let mut is_paired = vec![false; self.items.len()];
        // Among equal files, those that kept their name belong together.
        for needs_same_name in [true, false] {
            let mut gone = HashMap::<_, Vec<usize>>::new();
            for (index, item) in self.items.iter().enumerate().rev() {
                if item.kind == NewsKind::Deleted
                    && !is_paired[index]
                    && let Some(identity) = FileIdentity::of(&item.key, &item.known, needs_same_name)
                {
                    gone.entry(identity).or_default().push(index);
                }
            }
            for index in 0..self.items.len() {
                let item = &self.items[index];
                if item.kind == NewsKind::Added
                    && let Some(identity) = FileIdentity::of(&item.key, &item.now.content, needs_same_name)
                    && let Some(from) = gone.get_mut(&identity).and_then(Vec::pop)
                {
                    is_paired[from] = true;
                    self.items[index].from = Some(self.items[from].key.clone());
                    self.items[index].is_seen |= self.items[from].is_seen;
                    self.items[index].kind = NewsKind::Moved;
                    self.items[index].hunks = None;
                    self.items[index].quote = None;
                }
            }
        }
        let mut is_paired = is_paired.into_iter();
        self.items.retain(|_| is_paired.next() == Some(false));
        self.items.sort_by_key(|item| !item.is_seen);
    }
}

/// What a moved file is recognised by.
#[derive(PartialEq, Eq, Hash)]
struct FileIdentity {
    hash: Hash,
    name: Option<Vec<u8>>,
}

impl FileIdentity {
    /// `None` for an empty file, since all of those are alike.
    fn of(key: &Key, content: &Content, with_name: bool) -> Option<Self> {
        let Key::File(_, path) = key else { return None };
        if *content == Content::of_bytes(b"") {
            return None;
        }
        let (_, name) = split(path)?;
        Some(Self { hash: *content.hash()?, name: with_name.then(|| name.to_vec()) })
    }
}
