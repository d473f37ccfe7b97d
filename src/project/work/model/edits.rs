//! Doing and undoing an agent's edit.

use serde::{Deserialize, Serialize};

/// One part of an edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Replacement {
    /// The text to find.
    pub old: String,
    /// What takes its place.
    pub new: String,
    /// Otherwise `old` must be there just once.
    pub is_everywhere: bool,
}

/// Agents' tools match a file's line ends, and add a last one, without saying so.
pub fn differ_in_line_ends_at_most(one: &str, other: &str) -> bool {
    one.trim_start_matches('\u{feff}').lines().eq(other.trim_start_matches('\u{feff}').lines())
}

/// `None` unless there is no doubt where each goes.
fn replace<'a>(text: &str, pairs: impl Iterator<Item = (&'a str, &'a str, bool)>) -> Option<String> {
    let mut text = text.to_owned();
    for (old, new, is_everywhere) in pairs {
        let is_crlf = text.contains("\r\n") && !old.contains('\r') && !new.contains('\r');
        let [old, new] =
            [old, new].map(|part| if is_crlf { part.replace('\n', "\r\n") } else { part.into() });
        match text.matches(&old).count() {
            // What replacing everywhere would make of a small file has no bound of its own.
            found if old.is_empty() || found * new.len() > crate::common::limits::MIB => return None,
            0 => return None,
            2.. if !is_everywhere => return None,
            _ => text = text.replace(&old, &new),
        }
    }
    Some(text)
}

pub fn apply(edits: &[Replacement], text: &str) -> Option<String> {
    replace(text, edits.iter().map(|edit| (&*edit.old, &*edit.new, edit.is_everywhere)))
}

pub fn undo(edits: &[Replacement], text: &str) -> Option<String> {
    replace(text, edits.iter().rev().map(|edit| (&*edit.new, &*edit.old, edit.is_everywhere)))
}
