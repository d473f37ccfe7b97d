//! Finding the project's files that a call names.

use std::sync::Arc;

use super::{
    activity::NamedFile,
    event::{FileUse, Use},
};
use crate::{
    access::Principal,
    common::limits::MAX_FILES_PER_CALL,
    news::reader_request::locate,
    roots::{Follow, Roots},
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
        for FileUse { path, how, certainty, original } in files {
            let is_link_meant = matches!(how, Use::Delete | Use::MoveAway | Use::Discard(_));
            let follow = if is_link_meant { Follow::NoLink } else { Follow::Link };
            if let Ok(located) = locate(&roots, &principal, &path, follow) {
                named.push(NamedFile { key: located.key, how, certainty, original });
            }
        }
        named
    })
    .await
}
