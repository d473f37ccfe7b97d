//! What each file is to hold after an undo or a redo.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use super::Direction;
use crate::{
    git::program::GitError,
    project::history::{
        archive::History,
        contents::{Contents, ReadError},
        entry::{ChangedFile, Entry, Version, joined_changes},
        merge::merge,
        moves::Moves,
        project_files::{Content, ProjectFiles, as_path},
    },
    roots::RelPath,
};

/// What happens to one file.
pub enum Action {
    /// It gets its other version, since nobody else has changed it.
    Replace,
    /// The turn's lines change, and others' changes stay.
    Merge,
    /// It is missing, and comes back.
    Create,
    /// It is deleted. The history has it.
    Delete,
    /// It is as wanted already.
    Already,
    /// It is left alone, since one of its versions is missing for this cause.
    NotKept(String),
    /// No file can be changed, for this cause.
    Conflict(String),
}

impl Action {
    /// Whether the file is written or deleted.
    pub fn is_change(&self) -> bool {
        matches!(self, Self::Replace | Self::Merge | Self::Create | Self::Delete)
    }
}

/// One file that a turn has changed.
pub struct PlannedFile {
    /// What happens to it.
    pub action: Action,
    /// Some of its changes are only probably the agent's.
    pub is_probable: bool,
    pub(super) rel_path: RelPath,
    /// `None` where no file is to be.
    pub(super) content: Option<Content>,
    /// The identity of the file that is there.
    pub(super) replaces: Option<u64>,
}

impl PlannedFile {
    /// Relative to the project.
    pub fn path(&self) -> PathBuf {
        as_path(&self.rel_path).into()
    }
}

/// Why a file cannot be given its other version.
enum Obstacle {
    Conflict(&'static str),
    Unread(ReadError),
}

pub fn changes_anything(entries: &[&Entry]) -> bool {
    !joined_changes(entries.iter().copied()).is_empty()
}

/// `finished` has the paths and identities of the files that an earlier try of this command has written.
pub fn plan_files(
    history: &History,
    entries: &[&Entry],
    direction: Direction,
    finished: &HashSet<(RelPath, u64)>,
    others_moves: &Moves<'_>,
) -> Result<Vec<PlannedFile>, GitError> {
    let project = ProjectFiles::new(&history.root);
    let mut contents = history.contents();
    let mut by_path = BTreeMap::<RelPath, Vec<ChangedFile>>::new();
    for change in joined_changes(entries.iter().copied()) {
        by_path.entry(change.path.clone()).or_default().push(change);
    }
    let mut files = Vec::new();
    for (path, mut changes) in by_path {
        if direction == Direction::Undo {
            changes.reverse();
            for change in &mut changes {
                std::mem::swap(&mut change.before, &mut change.after);
            }
        }
        let is_probable = changes.iter().any(|change| change.probable);
        let mut file = PlannedFile {
            action: Action::Already,
            is_probable,
            rel_path: path,
            content: None,
            replaces: None,
        };
        plan_file(&mut file, &changes, finished, &project, &mut contents)?;
        // A file that is to go may seem to be gone already, and live on under another name.
        if matches!(file.action, Action::Already)
            && project.stamp_of(&file.rel_path).is_none()
            && let Some(new_path) = others_moves.new_path_of(&file.rel_path, &mut contents)
        {
            file.action =
                Action::Conflict(format!("it has been moved to {} since", as_path(new_path).display()));
        }
        files.push(file);
    }
    let deletions = files.iter().filter(|file| matches!(file.action, Action::Delete));
    let deleted = HashSet::<RelPath>::from_iter(deletions.map(|file| file.rel_path.clone()));
    for file in files.iter_mut().filter(|file| matches!(file.action, Action::Create)) {
        if let Err(cause) = project.check_way(&file.rel_path, &|path| deleted.contains(path)) {
            file.action = Action::Conflict(cause.to_string());
        }
    }
    Ok(files)
}

/// Applies each change, from its `before` to its `after`, to what the file holds.
fn plan_file(
    file: &mut PlannedFile,
    changes: &[ChangedFile],
    finished: &HashSet<(RelPath, u64)>,
    project: &ProjectFiles,
    contents: &mut Contents,
) -> Result<(), GitError> {
    let mut versions = changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
    // Such a file may be huge, so it is not even read.
    if let Some(why) = versions.find_map(Version::why_not_kept) {
        file.action = Action::NotKept(ReadError::NotKept(why).to_string());
        return Ok(());
    }
    let present = match project.read(&file.rel_path) {
        Ok(present) => present,
        Err(cause) => {
            file.action = Action::Conflict(cause.to_string());
            return Ok(());
        }
    };
    if present.identity.is_some_and(|identity| finished.contains(&(file.rel_path.clone(), identity))) {
        return Ok(());
    }
    file.replaces = present.identity;
    file.action = match apply_all(changes, present.content.clone(), contents) {
        Ok((content, is_merged)) => {
            file.content = content;
            match (&present.content, &file.content) {
                (now, wanted) if Content::is_same(now.as_ref(), wanted.as_ref()) => Action::Already,
                (None, _) => Action::Create,
                (_, None) => Action::Delete,
                _ if is_merged => Action::Merge,
                _ => Action::Replace,
            }
        }
        Err(Obstacle::Conflict(cause)) => Action::Conflict(cause.into()),
        Err(Obstacle::Unread(ReadError::Git(cause))) => return Err(cause),
        Err(Obstacle::Unread(cause)) => Action::NotKept(cause.to_string()),
    };
    Ok(())
}

/// The file's content afterwards, and whether that has anyone else's changes in it.
fn apply_all(
    changes: &[ChangedFile],
    mut content: Option<Content>,
    contents: &mut Contents,
) -> Result<(Option<Content>, bool), Obstacle> {
    let mut is_merged = changes.len() > 1;
    for change in changes {
        let mut read = |version: &Option<Version>| {
            let content = version.as_ref().map(|version| contents.read_as_file(&change.path, version));
            content.transpose().map_err(Obstacle::Unread)
        };
        let from = read(&change.before)?;
        let to = read(&change.after)?;
        is_merged |= !Content::is_same(content.as_ref(), from.as_ref());
        content = match (content, from, to) {
            (now, _, to) if Content::is_same(now.as_ref(), to.as_ref()) => now,
            (Some(now), Some(from), Some(to)) if !now.is_link() && !from.is_link() && !to.is_link() => {
                let bytes = merge(&from.bytes, &now.bytes, &to.bytes);
                let bytes = bytes.ok_or(Obstacle::Conflict("a later change touches the same lines"))?;
                Some(Content { bytes: bytes.into(), mode: changed_mode(now.mode, change) })
            }
            (now, from, to) if Content::is_same(now.as_ref(), from.as_ref()) => to,
            (None, ..) => return Err(Obstacle::Conflict("it has been deleted or moved since")),
            (_, None, _) => return Err(Obstacle::Conflict("another file has taken its name since")),
            (_, _, None) => return Err(Obstacle::Conflict("it would be deleted, but has changed since")),
            _ => return Err(Obstacle::Conflict("it has changed since")),
        };
    }
    Ok((content, is_merged))
}

/// Only the bits that the change has changed are set. Git knows no more of a mode than whether the file can be run.
fn changed_mode(mode: u32, change: &ChangedFile) -> u32 {
    let (Some(from), Some(to)) = (&change.before, &change.after) else { return mode };
    let known = if from.is_in_git() || to.is_in_git() { 0o111 } else { 0o7777 };
    let changed = (from.mode ^ to.mode) & known;
    (mode & !changed) | (to.mode & changed)
}
