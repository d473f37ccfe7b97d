//! Where git spells a path otherwise than the disk does.
//!
//! On a Mac, git keeps a name's old case after a rename, and composes its accents. The index and each commit are
//! given the disk's spellings as they are read, so that the rest of Tidings knows a file by one name.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    common::folding::folded,
    roots::{RelPath, spelling::Speller},
};

/// On most machines this is empty.
#[derive(Default)]
pub struct Spellings {
    on_disk: HashMap<RelPath, RelPath>,
    in_git: HashMap<RelPath, RelPath>,
    /// A digest of the folded form of each path that the disk may come to spell otherwise.
    folded_paths: HashSet<u64>,
}

/// Git tells in the same way how to set `core.ignoreCase`. The disk is asked anew, as the repository may have been copied.
fn ignores_case(work_tree: &Path) -> bool {
    work_tree.join(".GIT").symlink_metadata().is_ok()
}

pub fn speller_for(work_tree: &Path) -> Speller {
    if ignores_case(work_tree) { Speller::default() } else { Speller::where_case_counts() }
}

impl Spellings {
    /// `paths` are git's, and sorted. On a disk that ignores case, this lists their folders.
    pub fn find<'a>(work_tree: &Path, paths: impl Iterator<Item = &'a [u8]>) -> Self {
        let ignores_case = ignores_case(work_tree);
        let paths = Vec::from_iter(paths.filter(|path| ignores_case || !path.is_ascii()));
        let mut speller = speller_for(work_tree);
        let mut spellings = Self::default();
        for &path in &paths {
            spellings.folded_paths.insert(xxh3_64(&folded(path)));
            let on_disk = speller.on_disk(work_tree, path);
            // Git can have two files where the disk has room for one. Only one of them gets the disk's name.
            let is_taken =
                || paths.binary_search(&&*on_disk).is_ok() || spellings.in_git.contains_key(&*on_disk);
            if on_disk != path && !is_taken() {
                spellings.on_disk.insert(path.into(), (*on_disk).into());
                spellings.in_git.insert((*on_disk).into(), path.into());
            }
        }
        spellings
    }

    pub fn is_empty(&self) -> bool {
        self.on_disk.is_empty()
    }

    pub fn on_disk<'a>(&'a self, in_git: &'a [u8]) -> &'a [u8] {
        self.on_disk.get(in_git).map_or(in_git, |path| path)
    }

    pub fn in_git<'a>(&'a self, on_disk: &'a [u8]) -> &'a [u8] {
        self.in_git.get(on_disk).map_or(on_disk, |path| path)
    }

    /// Whether a file that seems untracked may be one of git's, which has got another spelling since these were found.
    pub fn may_be_outdated_by(&self, untracked: &[u8]) -> bool {
        !self.folded_paths.is_empty() && self.folded_paths.contains(&xxh3_64(&folded(untracked)))
    }
}
