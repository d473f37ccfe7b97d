//! Which files of the project's own repository differ from HEAD.

use std::sync::Arc;

use super::{Keeper, Scan};
use crate::{
    git::{index::Index, tree::Tree},
    project::{history::Version, work::repositories::Head},
    roots::RelPath,
};

pub struct Uncommitted {
    pub head: Arc<Tree>,
    pub index: Arc<Index>,
    /// The files that are changed, new or deleted, sorted. One that git converts may be here although it is unchanged.
    pub paths: Vec<RelPath>,
}

/// Two equal versions stand for the same HEAD and the same files.
#[derive(PartialEq)]
pub struct WorkVersion {
    commit: String,
    last_change: u64,
    writes_seen: u64,
}

impl Keeper {
    /// HEAD's files, once all files have been compared with them.
    fn settled_head(&self) -> Option<&Arc<Tree>> {
        if !matches!(self.scan, Scan::Done { .. }) || self.has_due() || self.heads.is_waiting() {
            return None;
        }
        if let Head::Commit(tree) = &self.repositories().0.get(&RelPath::default())?.head {
            Some(tree)
        } else {
            None
        }
    }

    /// `None` whenever `uncommitted` is.
    pub fn work_version(&self) -> Option<WorkVersion> {
        let commit = self.settled_head()?.commit.clone();
        Some(WorkVersion { commit, last_change: self.last_number, writes_seen: self.writes_seen })
    }

    /// `None` while files are being looked at, and if HEAD is not known.
    pub fn uncommitted(&self) -> Option<Uncommitted> {
        let head = self.settled_head()?.clone();
        let top = RelPath::default();
        let mut paths = Vec::new();
        // Both lists are sorted, so one pass over them does, and a hook that comes meanwhile hardly waits.
        let mut committed = head.files().peekable();
        for (path, file) in &self.files {
            while let Some((deleted, _)) = committed.next_if(|(other, _)| *other < &**path) {
                paths.push(deleted.into());
            }
            let in_head = committed.next_if(|(other, _)| *other == &**path);
            let present = file.version.as_ref().filter(|version| !version.is_ignored());
            let differs = match in_head {
                Some((_, blob)) => {
                    present.filter(|version| version.is_in_git()).and_then(Version::blob) != Some(blob.id)
                }
                None => present.is_some() && self.repositories().top_around(path) == Some(&top),
            };
            if differs {
                paths.push(path.clone());
            }
        }
        paths.extend(committed.map(|(deleted, _)| RelPath::from(deleted)));
        Some(Uncommitted { index: self.repositories().0.get(&top)?.index.clone(), head, paths })
    }
}
