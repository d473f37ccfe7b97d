//! Comparing what a reader knows with what there is. It does no I/O.

use std::{collections::HashMap, sync::Arc, time::Instant};

use super::{
    NewsKind,
    content::{Content, Hash, Key, Observed},
    diff,
};
use crate::{json::Json, roots::path::split};

/// Something that a reader may know differently from how it is.
pub struct Candidate {
    pub key: Key,
    pub known: Content,
    pub now: Observed,
    pub is_seen: bool,
    pub by: Option<Arc<str>>,
    /// Of a seen file: what the reader knows, and what there is.
    pub texts: (Option<Arc<str>>, Option<Arc<str>>),
    /// Of a resource, if it is small.
    pub value: Option<Json>,
}

/// One thing to tell.
pub struct Item {
    pub key: Key,
    pub kind: NewsKind,
    pub from: Option<Key>,
    pub known: Content,
    pub now: Observed,
    pub is_seen: bool,
    pub by: Option<Arc<str>>,
    pub hunks: Option<String>,
    pub value: Option<Json>,
}

/// An answer that has not been delivered.
#[derive(Default)]
pub struct Draft {
    /// The seen files first, and then by key.
    pub items: Vec<Item>,
    /// What the reader will know of each candidate once it has been told.
    pub known: Vec<(Key, Content)>,
    pub texts: Vec<(Content, Arc<str>)>,
}

/// All diffs of one answer together.
const DIFF_BYTES: usize = 4 * crate::limits::MIB;
const DIFF_TIME: std::time::Duration = std::time::Duration::from_millis(500);

impl Candidate {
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
    /// What `is_wanted` refuses stays news.
    pub fn new(mut candidates: Vec<Candidate>, is_wanted: impl Fn(&Key) -> bool) -> Self {
        candidates.sort_unstable_by(|a, b| (!a.is_seen, &a.key).cmp(&(!b.is_seen, &b.key)));
        let (mut draft, deadline, mut diff_bytes) = (Self::default(), Instant::now() + DIFF_TIME, 0);
        for candidate in candidates {
            let kind = candidate.kind();
            let Candidate { key, known, now, is_seen, by, texts: (old, new), value } = candidate;
            if kind.is_some() && !is_wanted(&key) {
                draft.known.push((key, known));
                continue;
            }
            draft.known.push((key.clone(), now.content.clone()));
            draft.texts.extend(new.clone().map(|text| (now.content.clone(), text)));
            let Some(kind) = kind else { continue };
            let hunks = old
                .zip(new)
                .filter(|_| diff_bytes < DIFF_BYTES)
                .and_then(|(old, new)| diff::hunks(&old, &new, deadline));
            diff_bytes += hunks.as_ref().map_or(0, String::len);
            draft.items.push(Item { key, kind, from: None, known, now, is_seen, by, hunks, value });
        }
        draft.pair_moves();
        draft
    }

    fn pair_moves(&mut self) {
        let empty = Content::of_bytes(b"");
        let file_hash = |key: &Key, content: &Content| {
            content.hash().copied().filter(|_| matches!(key, Key::File(..)) && *content != empty)
        };
        let name = |key: &Key| {
            if let Key::File(_, path) = key { split(path).map(|(_, name)| name.to_vec()) } else { None }
        };
        let mut is_paired = vec![false; self.items.len()];
        // Among equal files, those that kept their name belong together.
        for needs_same_name in [true, false] {
            let trace =
                |key: &Key, content| Some((file_hash(key, content)?, name(key).filter(|_| needs_same_name)));
            let mut gone = HashMap::<(Hash, _), Vec<usize>>::new();
            for (index, item) in self
                .items
                .iter()
                .enumerate()
                .rev()
                .filter(|(index, item)| item.kind == NewsKind::Deleted && !is_paired[*index])
            {
                trace(&item.key, &item.known)
                    .into_iter()
                    .for_each(|trace| gone.entry(trace).or_default().push(index));
            }
            let arrived = self.items.iter().enumerate().filter(|(_, item)| item.kind == NewsKind::Added);
            let pairs: Vec<_> = arrived
                .filter_map(|(index, item)| {
                    Some((gone.get_mut(&trace(&item.key, &item.now.content)?)?.pop()?, index))
                })
                .collect();
            for (from, to) in pairs {
                is_paired[from] = true;
                let (from, was_seen) = (Some(self.items[from].key.clone()), self.items[from].is_seen);
                let item = &mut self.items[to];
                (item.kind, item.from, item.hunks, item.is_seen) =
                    (NewsKind::Moved, from, None, item.is_seen || was_seen);
            }
        }
        let mut is_paired = is_paired.into_iter();
        self.items.retain(|_| is_paired.next() == Some(false));
        self.items.sort_by_key(|item| !item.is_seen);
    }
}
