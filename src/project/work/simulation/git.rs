//! A repository in memory, whose git can be made to fail.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use gix_index::entry::{Flags, Mode, Stat, stat::Time};

use crate::{
    common::report::Timestamp,
    git::{
        index::Index,
        program::{BlobBytes, GitError},
        questions::{ReflogRow, Stash},
        tree::{Blob, BlobId, Tree},
    },
    roots::{FileStamp, RelPath},
};

pub type Files = BTreeMap<RelPath, Blob>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Sound,
    /// Each answer takes three seconds.
    Slow,
    Failing,
    /// Each question runs into the timeout.
    Hanging,
}

#[derive(Default)]
pub struct Git {
    pub health: Health,
    /// How long the questions since this was last taken have waited for their answers.
    pub waited: Duration,
    pub blobs: HashMap<BlobId, Bytes>,
    /// A commit's id is its position in here.
    pub commits: Vec<Files>,
    pub head: Option<usize>,
    pub staged: BTreeMap<RelPath, (Blob, FileStamp)>,
    pub index: Arc<Index>,
    pub reflog: Vec<ReflogRow>,
    pub stashes: Vec<Stash>,
}

impl Git {
    /// To be called for each question.
    pub fn check(&mut self) -> Result<(), GitError> {
        let (millis, outcome) = match self.health {
            Health::Sound => (2, Ok(())),
            Health::Slow => (3000, Ok(())),
            Health::Failing => (2, Err(GitError::Failed("git failed: dubious ownership".into()))),
            Health::Hanging => (10_000, Err(GitError::TimedOut)),
        };
        self.waited += Duration::from_millis(millis);
        outcome
    }

    pub fn add_blob(&mut self, bytes: &Bytes, mode: u32) -> Blob {
        let id = BlobId(gix_hash::Kind::Sha1.null()).of_other_bytes(bytes).unwrap();
        self.blobs.insert(id, bytes.clone());
        Blob { id, mode }
    }

    pub fn add_commit(&mut self, files: Files) -> usize {
        self.commits.push(files);
        self.commits.len() - 1
    }

    pub fn move_head(&mut self, commit: usize, is_new_commit: bool, now: Timestamp) {
        self.head = Some(commit);
        self.reflog.insert(0, ReflogRow { commit: commit.to_string(), at: now.0, is_new_commit });
    }

    pub fn write_index(&mut self) {
        let mut index = gix_index::State::new(gix_hash::Kind::Sha1);
        for (path, (blob, stamp)) in &self.staged {
            let time = |(secs, nsecs): (i64, u32)| Time { secs: secs as u32, nsecs };
            let stat = Stat {
                mtime: time(stamp.mtime),
                ctime: time(stamp.ctime),
                size: stamp.size as u32,
                ..Stat::default()
            };
            let mode = Mode::from_bits_retain(blob.mode);
            index.dangerously_push_entry(stat, blob.id.0, Flags::empty(), mode, (**path).into());
        }
        self.index = Arc::new(index.into());
    }

    pub fn files_of(&self, commit: &str) -> Option<&Files> {
        self.commits.get(commit.parse::<usize>().ok()?)
    }

    pub fn tree_of(&self, commit: &str) -> Tree {
        Tree::new(commit.into(), self.files_of(commit).unwrap().iter().map(|(path, blob)| (&**path, *blob)))
    }

    /// `name` is a blob's id, or `COMMIT:PATH`.
    pub fn read(&self, name: &[u8]) -> BlobBytes {
        let name = str::from_utf8(name).unwrap();
        let id = match name.split_once(':') {
            Some((commit, path)) => {
                self.files_of(commit).and_then(|files| Some(files.get(path.as_bytes())?.id))
            }
            None => Some(BlobId(name.parse().unwrap())),
        };
        id.map_or(BlobBytes::Missing, |id| BlobBytes::Read(self.blobs[&id].to_vec()))
    }
}
