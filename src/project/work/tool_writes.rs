//! Telling a file tool's write from a save just before or after it, when both came as one step.

use super::{
    call::{ToolWrite, WriteKind},
    edits::{self, differ_in_line_ends_at_most},
    record::{Step, text_of},
    tracker::Tracker,
};
use crate::project::history::{Source, Version};

/// The parts of a step. The first and the last are someone else's.
pub struct Parts {
    pub earlier: Option<Step>,
    pub own: Step,
    pub later: Option<Step>,
}

/// What the tool found in the file and what it left there, where those are not the step's own ends.
fn inner_texts(write: &ToolWrite, before: &str, after: &str) -> (Option<String>, Option<String>) {
    let mut found = write.original.clone();
    let left = match &write.kind {
        WriteKind::Text(text) => Some(text.clone()),
        WriteKind::Edits(replacements) => {
            let edited = edits::apply(replacements, found.as_deref().unwrap_or(before));
            if edited.is_none() && found.is_none() {
                found = edits::undo(replacements, after);
            }
            edited
        }
        WriteKind::Unspecified => None,
    };
    (
        found.filter(|found| !differ_in_line_ends_at_most(found, before)),
        left.filter(|left| !differ_in_line_ends_at_most(left, after)),
    )
}

impl Tracker {
    pub fn split_by_tool(&mut self, step: Step, write: &ToolWrite) -> Parts {
        let mut parts = Parts { earlier: None, own: step, later: None };
        let mut contents = self.store.history.contents();
        let mut text = |version: &Option<Version>| {
            String::from_utf8(text_of(version.as_ref(), &mut contents)?.into()).ok()
        };
        let Some(mode) = parts.own.after.as_ref().map(|after| after.mode) else { return parts };
        let (Some(before), Some(after)) = (text(&parts.own.before), text(&parts.own.after)) else {
            return parts;
        };
        let (found, left) = inner_texts(write, &before, &after);
        if let Some(found) = found.and_then(|text| self.keep_text(&text, mode)) {
            parts.earlier =
                Some(Step { after: Some(found.clone()), is_clean: false, stamp: None, ..parts.own.clone() });
            parts.own.before = Some(found);
            parts.own.was_clean = false;
        }
        if let Some(left) = left.and_then(|text| self.keep_text(&text, mode)) {
            parts.later = Some(Step { before: Some(left.clone()), was_clean: false, ..parts.own.clone() });
            parts.own.after = Some(left);
            parts.own.is_clean = false;
            parts.own.stamp = None;
        }
        parts
    }

    fn keep_text(&mut self, text: &str, mode: u32) -> Option<Version> {
        let kept = self.store.keep(text.as_bytes());
        Some(Version {
            mode,
            source: Source::History { hash: self.note_outcome(kept)?, size: text.len() as u64 },
        })
    }
}
