//! Finding the project's files that a call names.

use std::{path::PathBuf, sync::Arc};

use super::{
    activity::NamedFile,
    event::{FileUse, Use},
};
use crate::{
    access::Principal,
    common::limits::MAX_FILES_PER_CALL,
    news::reader_request::locate,
    project::work::GitCommand,
    roots::{Follow, RelPath, Roots, spelling::Speller},
    supervise::blocking,
};

/// What lies outside the project is left out.
pub async fn locate_files(
    roots: &Arc<Roots>,
    principal: &Principal,
    mut files: Vec<FileUse>,
) -> Vec<NamedFile> {
    files.truncate(MAX_FILES_PER_CALL);
    if files.is_empty() {
        return Vec::new();
    }
    let roots = roots.clone();
    let principal = principal.clone();
    blocking(move || {
        let mut named = Vec::new();
        let mut speller = Speller::default();
        for FileUse { path, how, certainty, original } in files {
            let is_link_meant = matches!(how, Use::Delete | Use::MoveAway | Use::Discard(_));
            let follow = if is_link_meant { Follow::NoLink } else { Follow::Link };
            if let Ok(located) = locate(&roots, &principal, &path, follow, &mut speller) {
                named.push(NamedFile { key: located.key, how, certainty, original });
            }
        }
        named
    })
    .await
}

/// A command whose folder lies outside the project keeps its place, since later ones may depend on it.
pub async fn locate_git_commands(
    roots: &Arc<Roots>,
    principal: &Principal,
    commands: Vec<GitCommand<PathBuf>>,
) -> Vec<GitCommand<Option<RelPath>>> {
    if commands.is_empty() {
        return Vec::new();
    }
    let roots = roots.clone();
    let principal = principal.clone();
    blocking(move || {
        let mut located = Vec::new();
        for GitCommand { folder, actions, conditions, follows_writes } in commands {
            let found = locate(&roots, &principal, &folder, Follow::Link, &mut Speller::default()).ok();
            let folder = found.and_then(|found| found.key.path().cloned());
            located.push(GitCommand { folder, actions, conditions, follows_writes });
        }
        located
    })
    .await
}
