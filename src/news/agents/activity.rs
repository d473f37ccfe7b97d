//! What an agent is in the middle of. It is not stored.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::event::{Certainty, Use};
use crate::{
    limits::UNFINISHED_CALLS,
    news::{book::Pin, content::Key, look::Look},
    roots::path::below,
};

/// What has been news for this many steps running is told only with prompts.
const STEPS_TO_MUTE: u8 = 3;

/// A path that a call names, in the project.
pub struct Named {
    pub key: Key,
    pub how: Use,
    pub certainty: Certainty,
}

pub struct Unfinished {
    pub files: Vec<Named>,
    pub before: HashMap<Key, Look>,
    pub began: Pin,
}

#[derive(Default)]
pub struct Activity {
    pub calls: IndexMap<String, Unfinished>,
    /// For how many steps running each has been news.
    streaks: HashMap<Key, u8>,
    /// Followed for a partial read alone, as a log is after `tail`, and so still muted when busy.
    pub partly_read: HashSet<Key>,
    pub must_hear_of_expiry: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    Prompt,
    Call,
    /// It follows a call at once, so a file is not quiet just because it is no news here.
    Batch,
}

/// Whether the key is the other's file, or lies in its folder.
pub fn is_within(key: &Key, base: &Key) -> bool {
    matches!((key, base), (Key::File(root, path), Key::File(base_root, base)) if root == base_root && below(path, base).is_some())
}

impl Activity {
    pub fn begin(&mut self, id: String, call: Unfinished) {
        self.calls.insert(id, call);
        if self.calls.len() > UNFINISHED_CALLS {
            self.calls.shift_remove_index(0);
        }
    }

    pub fn withheld(&self) -> HashSet<Key> {
        self.calls.values().flat_map(|call| &call.files).map(|file| file.key.clone()).collect()
    }

    pub fn muted(&self, is_seen: impl Fn(&Key) -> bool) -> HashSet<Key> {
        let busy = self.streaks.iter().filter(|(_, steps)| **steps >= STEPS_TO_MUTE).map(|(key, _)| key);
        busy.filter(|key| **key != Key::Head && (!is_seen(key) || self.partly_read.contains(key)))
            .cloned()
            .collect()
    }

    /// A muted file is heard again once it has been quiet from one prompt to the next.
    pub fn note_told(&mut self, told: HashSet<Key>, occasion: Occasion) {
        self.streaks.retain(|key, steps| match occasion {
            Occasion::Prompt => told.contains(key),
            Occasion::Call => told.contains(key) || *steps >= STEPS_TO_MUTE,
            Occasion::Batch => true,
        });
        for key in told {
            let steps = self.streaks.entry(key).or_default();
            *steps = steps.saturating_add(1);
        }
    }
}
