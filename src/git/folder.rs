//! What a folder itself says of what belongs to the project.

use std::{io::Read, os::fd::OwnedFd};

use rustix::fs::AtFlags;

use super::{
    ignore_file::{IgnoreFile, MAX_BYTES},
    repository::Location,
};
use crate::roots::{FileStamp, Root, open::pass_to, open_file};

/// The names that decide on their folder.
pub const RULE_FILES: [&[u8]; 7] =
    [b".gitignore", b".git", b"pyvenv.cfg", b"CACHEDIR.TAG", b"HEAD", b"objects", b"refs"];

#[derive(Default, PartialEq)]
pub struct Facts {
    pub ignore_file: Option<IgnoreFile>,
    /// What marks it as a virtual environment, a cache or a bare repository.
    pub marker: Option<&'static str>,
    /// The repository whose work tree begins here or, for a root, above.
    pub repository: Option<Location>,
}

pub struct Look {
    pub facts: Facts,
    /// They can change without an event: in a folder that is not watched, inside a `.git` that is
    /// still being made, or between two events that cancel out.
    pub is_unsettled: bool,
}

/// `None` if there is no such folder.
pub fn look(root: &Root, folder: &[u8]) -> Option<Look> {
    let handle = root.open().ok()?;
    let path = folder.to_vec();
    let absolute = root.absolute(folder);
    let mounts = root.mounts();
    let remote = mounts.remote_above(folder);
    // Git's own files are read on every call, which a mount that can hang does not allow.
    let seeks_repository = remote.is_none();
    let look = move |_: &dyn Fn()| {
        let handle: OwnedFd = pass_to(handle, &path)?;
        let has = |name: &str| rustix::fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
        let mut text = Vec::new();
        let has_dot_git = seeks_repository && has(".git");
        let stamp = open_file(&handle, b".gitignore").ok().and_then(|(file, stat)| {
            file.take(MAX_BYTES as u64).read_to_end(&mut text).ok().map(|_| FileStamp::of(&stat))
        });
        let marker = ["pyvenv.cfg", "CACHEDIR.TAG"].into_iter().find(|name| has(name));
        let is_bare = || ["HEAD", "objects", "refs"].into_iter().all(has);
        let facts = Facts {
            ignore_file: stamp.map(|_| IgnoreFile::parse(absolute.join(".gitignore"), &text)),
            // Whoever names such a folder as a root wants to hear of it.
            marker: marker
                .or_else(|| is_bare().then_some("bare git repository"))
                .filter(|_| !path.is_empty()),
            repository: if path.is_empty() {
                absolute.ancestors().find_map(Location::at)
            } else {
                has_dot_git.then(|| Location::at(&absolute)).flatten()
            },
        };
        let own = facts.repository.as_ref().filter(|location| location.work_tree == absolute);
        let is_unsettled = facts.marker.is_some()
            || stamp.is_some_and(|stamp| stamp.is_racy())
            || (has_dot_git && own.is_none_or(|location| location.is_linked_worktree() && !path.is_empty()));
        Ok(Look { facts, is_unsettled })
    };
    match remote {
        Some(mount) => mount.run(look).ok(),
        None => look(&|| {}).ok(),
    }
}
