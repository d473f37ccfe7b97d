//! The content of seen files, kept once for all readers, so that a change can be shown as a diff.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
};

use super::content::{Content, Hash};
use crate::common::limits::{KEPT_TEXT_BYTES, MIB};

#[derive(Default)]
pub struct Texts {
    by_hash: HashMap<Hash, Arc<str>>,
    /// Oldest first.
    order: VecDeque<Hash>,
    bytes: usize,
    bytes_after_sweep: usize,
    /// Added or dropped since they were last stored. `None` if nothing is stored.
    pub unsaved: Option<HashSet<Hash>>,
}

impl Texts {
    pub fn get(&self, hash: &Hash) -> Option<Arc<str>> {
        self.by_hash.get(hash).cloned()
    }

    /// What a diff can start from, or end in. A file that is not there is an empty one.
    pub fn of(&self, content: &Content) -> Option<Arc<str>> {
        if *content == Content::Absent { Some("".into()) } else { self.get(content.hash()?) }
    }

    pub fn keep(&mut self, content: &Content, text: Option<&Arc<str>>) {
        let (Some(hash), Some(text)) =
            (content.hash().filter(|hash| !self.by_hash.contains_key(*hash)), text)
        else {
            return;
        };
        self.bytes += text.len();
        self.by_hash.insert(*hash, text.clone());
        self.order.push_back(*hash);
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.insert(*hash);
        }
        while let Some(oldest) = self.order.pop_front_if(|_| self.bytes > KEPT_TEXT_BYTES) {
            self.drop_text(&oldest);
        }
    }

    fn drop_text(&mut self, hash: &Hash) {
        self.bytes -= self.by_hash.remove(hash).map_or(0, |text| text.len());
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.insert(*hash);
        }
    }

    pub fn has_grown(&self) -> bool {
        self.bytes > (2 * self.bytes_after_sweep + 2 * MIB).min(self.bytes_after_sweep + 32 * MIB)
    }

    pub fn sweep(&mut self, needed: &HashSet<Hash>) {
        let (kept, dropped): (_, VecDeque<_>) =
            std::mem::take(&mut self.order).into_iter().partition(|hash| needed.contains(hash));
        for hash in &dropped {
            self.drop_text(hash);
        }
        self.order = kept;
        self.bytes_after_sweep = self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beyond_256_mib_the_oldest_text_is_dropped() {
        let mut texts = Texts::default();
        let text: Arc<str> = "x".repeat(MIB).into();
        let content = |number: u16| Content::of_bytes(&number.to_le_bytes());
        for number in 0..=256 {
            texts.keep(&content(number), Some(&text));
        }
        assert!(texts.of(&content(0)).is_none());
        assert!(texts.of(&content(1)).is_some());
    }
}
