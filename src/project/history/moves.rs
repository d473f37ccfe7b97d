//! Recognising that a file was moved: one entry deletes it, and adds a file with the same bytes.

use std::collections::HashMap;

use super::{
    contents::Contents,
    entry::{Entry, ObjectId, Version},
};
use crate::roots::RelPath;

#[derive(Default)]
pub struct Moves<'a> {
    /// The files that were deleted while others were added, each with its last version and that entry's id.
    deleted: HashMap<&'a RelPath, (&'a Version, u64)>,
    /// By the entry's id and the content.
    added: HashMap<(u64, ObjectId), &'a RelPath>,
}

impl<'a> Moves<'a> {
    /// The entries are oldest first.
    pub fn within(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let mut moves = Self::default();
        for entry in entries {
            let count = moves.added.len();
            for file in entry.files.iter().filter(|file| file.before.is_none()) {
                // All empty files are alike, so they show nothing.
                let content =
                    file.after.as_ref().filter(|after| after.size() > Some(0)).and_then(Version::object);
                moves.added.extend(content.map(|content| ((entry.id, content), &file.path)));
            }
            if moves.added.len() > count {
                for file in entry.files.iter().filter(|file| file.after.is_none()) {
                    moves.deleted.extend(file.before.as_ref().map(|before| (&file.path, (before, entry.id))));
                }
            }
        }
        moves
    }

    pub fn new_path_of(&self, path: &RelPath, contents: &mut Contents) -> Option<&'a RelPath> {
        let (version, entry) = *self.deleted.get(path)?;
        let content = ObjectId::of(&contents.read_as_file(path, version).ok()?.bytes);
        self.added.get(&(entry, content)).copied()
    }
}
