//! Listing a repository's checkouts, each with its HEAD and its server's card.

use std::path::{Path, PathBuf};

use super::{
    ProjectServers,
    card::{Card, Snapshot},
    findings::Counterpart,
    storage::{self, CARD},
};
use crate::git::{
    GitHead,
    program::GitError,
    worktrees::{current_head, linked_worktrees, main_checkout, registry_of},
};

pub struct Checkout {
    /// Where its server keeps the card.
    pub folder: PathBuf,
    pub identity: Counterpart,
    pub head: Result<GitHead, GitError>,
    /// `None` unless its server runs.
    pub card: Option<Card>,
}

impl Checkout {
    /// Whether HEAD is the snapshot's. Otherwise the snapshot says nothing of the checkout as it is.
    pub fn is_at(&self, snapshot: &Snapshot) -> bool {
        self.head.as_ref().is_ok_and(|head| head.commit == snapshot.head)
    }
}

/// The main checkout comes first, if there is one. The list is empty if `own` has no other checkout.
///
/// The card of `own` is left to the caller.
pub fn list(own: &Path, servers: &dyn ProjectServers) -> Vec<Checkout> {
    let Some(registry) = registry_of(own) else { return Vec::new() };

    let linked = linked_worktrees(&registry);
    if linked.is_empty() {
        return Vec::new();
    }
    let main = main_checkout(&registry);
    let mut tops = Vec::from_iter(main.iter().cloned().chain(linked));
    if !tops.iter().any(|top| top == own) {
        tops.push(own.into());
    }
    let mut checkouts = Vec::new();
    for top in &tops {
        let Some(folder) = servers.folder_of(top) else { continue };
        // A card that cannot be read is like that of a server which has yet to write one.
        let card = if top == own { None } else { storage::read::<Card>(&folder.join(CARD)).ok().flatten() };
        let head = current_head(top);
        let identity = Counterpart {
            top: top.clone(),
            name: name_among(top, &tops),
            is_main: main.as_ref() == Some(top),
            branch: head.as_ref().ok().and_then(|head| head.branch.clone()),
            sessions: card.as_ref().map(|card| card.sessions.clone()).unwrap_or_default(),
        };
        let card = card.filter(|_| servers.is_running(top));
        checkouts.push(Checkout { folder, identity, head, card });
    }
    checkouts
}

/// The folder's name. Codex gives all worktrees the same one, and then only the whole path tells them apart.
fn name_among(top: &Path, all: &[PathBuf]) -> String {
    let is_shared = all.iter().any(|other| other != top && other.file_name() == top.file_name());
    let name = top.file_name().filter(|_| !is_shared).unwrap_or(top.as_os_str());
    name.to_string_lossy().into_owned()
}
