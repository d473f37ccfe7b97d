//! The files that an agent is reading page by page. It is not stored.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::content::{Content, Key};

const MAX_FILES: usize = 64;

/// For each file, the content that is being read, and how often each of its lines has yet to be shown.
#[derive(Default)]
pub struct Pages(IndexMap<Key, (Content, HashMap<u64, usize>)>);

impl Pages {
    /// True once the pages of this content add up to all of it.
    pub fn add(
        &mut self,
        key: &Key,
        content: &Content,
        all_lines: impl FnOnce() -> HashMap<u64, usize>,
        shown: &HashMap<u64, usize>,
    ) -> bool {
        let earlier = self.0.shift_remove(key).filter(|(earlier, _)| earlier == content);
        let mut unseen = earlier.map_or_else(all_lines, |(_, unseen)| unseen);
        unseen.retain(|line, count| {
            *count = count.saturating_sub(shown.get(line).copied().unwrap_or(0));
            *count > 0
        });
        if unseen.is_empty() {
            return true;
        }
        self.0.insert(key.clone(), (content.clone(), unseen));
        if self.0.len() > MAX_FILES {
            self.0.shift_remove_index(0);
        }
        false
    }
}
