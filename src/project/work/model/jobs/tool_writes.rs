//! Telling what a file tool meant to write from a save beside it, and from what it changed by accident.

use bytes::Bytes;

use super::sources::Sources;
use crate::project::{
    history::{ObjectId, Source, Version},
    work::model::{
        call::{ToolWrite, WriteKind},
        edits::{self, Replacement, differ_in_line_ends_at_most},
        lines::{LineKind, MAX_TEXT_BYTES, WorkLine, bare},
        record::Step,
    },
};

/// The parts of a step. The first and the last are someone else's.
pub struct Parts {
    pub earlier: Option<Step>,
    pub own: Step,
    pub later: Option<Step>,
    /// The versions between the parts, which were never seen on the disk.
    pub texts: Vec<Bytes>,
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

pub fn split_by_tool(step: Step, write: &ToolWrite, sources: &mut Sources<'_>) -> Parts {
    let mut parts = Parts { earlier: None, own: step, later: None, texts: Vec::new() };
    let mut text = |version: &Option<Version>| match version {
        Some(version) => String::from_utf8(sources.read(version, MAX_TEXT_BYTES).ok()?.into()).ok(),
        None => Some(String::new()),
    };
    let Some(mode) = parts.own.after.as_ref().map(|after| after.mode) else { return parts };
    let (Some(before), Some(after)) = (text(&parts.own.before), text(&parts.own.after)) else {
        return parts;
    };
    let mut version_of = |text: String| {
        let text = Bytes::from(text);
        let hash = ObjectId::of(&text);
        let source = Source::History { hash, size: text.len() as u64, blob: None };
        sources.reported.insert(hash, text.clone());
        parts.texts.push(text);
        Version::new(mode, source)
    };
    let (found, left) = inner_texts(write, &before, &after);
    if let Some(found) = found.map(&mut version_of) {
        parts.earlier =
            Some(Step { after: Some(found.clone()), is_clean: false, stamp: None, ..parts.own.clone() });
        parts.own.before = Some(found);
        parts.own.was_clean = false;
    }
    if let Some(left) = left.map(&mut version_of) {
        parts.later = Some(Step { before: Some(left.clone()), was_clean: false, ..parts.own.clone() });
        parts.own.after = Some(left);
        parts.own.is_clean = false;
        parts.own.stamp = None;
    }
    parts
}

/// The text that an edit quotes, without white space and quotes, since tools match those loosely.
pub struct Quotes {
    old: Vec<Vec<u8>>,
    new: Vec<Vec<u8>>,
    /// The first and the last line of each old text, which may be only a part of a line in the file.
    ends: Vec<Vec<u8>>,
}

impl Quotes {
    pub fn of(edits: &[Replacement]) -> Self {
        let mut quotes = Self { old: Vec::new(), new: Vec::new(), ends: Vec::new() };
        for Replacement { old, new, .. } in edits {
            quotes.old.push(bare(old.as_bytes()));
            quotes.new.push(bare(new.as_bytes()));
            let ends = old.lines().take(1).chain(old.lines().last());
            quotes.ends.extend(ends.map(|end| bare(end.as_bytes())).filter(|end| !end.is_empty()));
        }
        quotes
    }

    /// Whether the agent has spelled out the change that ends this line of work.
    pub fn include(&self, line: &WorkLine) -> bool {
        let text = bare(&line.text);
        let contains = |whole: &[u8], part: &[u8]| memchr::memmem::find(whole, part).is_some();
        match line.kind {
            LineKind::Added => {
                self.old.iter().any(|old| contains(old, &text))
                    || self.ends.iter().any(|end| contains(&text, end))
            }
            // The base's line is back. That is the edit's doing if the edit spells out any part of it.
            LineKind::Removed => self.new.iter().any(|new| contains(new, &text) || contains(&text, new)),
            LineKind::Layout | LineKind::Whole => true,
        }
    }
}
