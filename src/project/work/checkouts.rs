//! The repositories in a project: its own, its submodules, and those that merely lie in it.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use crate::{
    git::checkout::{Blob, Checkout, MovedBlob},
    project::history::{History, Source, Version},
    roots::{
        RelPath,
        path::{ancestors, below},
    },
};

/// Where git has failed, it is left alone for this long.
const RETRY_TIME: Duration = Duration::from_secs(30);

pub struct Checkouts {
    history: History,
    /// By the top of each work tree.
    all: BTreeMap<RelPath, Checkout>,
    /// The folders that have been found to be the top of none.
    plain_folders: HashSet<RelPath>,
    /// The tops of those that have been found since this was last emptied.
    pub discovered: Vec<RelPath>,
    pub failure: Option<(Instant, String)>,
}

/// A path, as its repository sees it.
pub struct InRepository<'a> {
    pub top: &'a RelPath,
    pub checkout: &'a Checkout,
    pub path: &'a [u8],
}

/// A path whose version in HEAD has changed.
pub struct Rebased {
    pub path: RelPath,
    pub old_base: Option<Version>,
}

pub fn version_of(repository: &RelPath, blob: Blob) -> Version {
    Version {
        mode: blob.mode,
        source: Source::Git { repository: repository.clone(), blob: blob.id.to_string() },
    }
}

impl Checkouts {
    pub fn new(history: History) -> Self {
        Self {
            history,
            all: BTreeMap::new(),
            plain_folders: HashSet::new(),
            discovered: Vec::new(),
            failure: None,
        }
    }

    pub fn get(&self, top: &[u8]) -> Option<&Checkout> {
        self.all.get(top)
    }

    /// The innermost of the known repositories that have a commit.
    pub fn around<'a>(&'a self, path: &'a [u8]) -> Option<InRepository<'a>> {
        let (top, checkout) = ancestors(path).find_map(|above| self.all.get_key_value(above))?;
        checkout.has_head().then_some(InRepository { top, checkout, path: below(path, top)? })
    }

    pub fn is_committed(&self, path: &[u8]) -> bool {
        self.around(path).is_some_and(|found| found.checkout.committed(found.path).is_some())
    }

    pub fn has_conflict_in(&self, path: &[u8]) -> bool {
        self.around(path).is_some_and(|found| found.checkout.has_conflict_in(found.path))
    }

    /// Looks for repositories on the way to a file.
    pub fn discover_above(&mut self, path: &[u8]) {
        if self.is_committed(path) {
            return;
        }
        for folder in ancestors(path).skip(1) {
            if !self.all.contains_key(folder) && !self.plain_folders.contains(folder) {
                self.try_to_open(folder.into());
            }
        }
    }

    fn try_to_open(&mut self, top: RelPath) {
        if self.failure.as_ref().is_none_or(|(at, _)| at.elapsed() > RETRY_TIME) {
            match Checkout::open(&self.history.absolute(&top)) {
                Ok(Some(checkout)) => {
                    self.all.insert(top.clone(), checkout);
                    self.discovered.push(top);
                    self.failure = None;
                    return;
                }
                Ok(None) => {}
                Err(cause) => self.failure = Some((Instant::now(), cause.to_string())),
            }
        }
        self.plain_folders.insert(top);
    }

    /// Catches up with each HEAD. A repository that has just got its first commit counts as discovered.
    pub fn follow_heads(&mut self) -> Vec<Rebased> {
        self.plain_folders.clear();
        let mut rebased = Vec::new();
        let mut note = |top: &RelPath, moved: Vec<MovedBlob>| {
            for MovedBlob { path, before } in moved {
                rebased.push(Rebased {
                    path: top.join(&path),
                    old_base: before.map(|blob| version_of(top, blob)),
                });
            }
        };
        for (top, checkout) in self.all.extract_if(.., |_, checkout| !checkout.exists()) {
            note(&top, checkout.into_moved());
        }
        for (top, checkout) in &mut self.all {
            let had_head = checkout.has_head();
            match checkout.follow_head() {
                Ok(moved) => note(top, moved.unwrap_or_default()),
                Err(cause) => self.failure = Some((Instant::now(), cause.to_string())),
            }
            if checkout.has_head() && !had_head {
                self.discovered.push(top.clone());
            }
        }
        if !self.all.contains_key(&b""[..]) {
            self.try_to_open(RelPath::default());
        }
        rebased
    }

    pub fn follow_indexes(&mut self) {
        for checkout in self.all.values_mut() {
            checkout.follow_index();
        }
    }
}
