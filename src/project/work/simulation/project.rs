//! A project and its history in memory. It also keeps the truth: each file's bytes at each time.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use rustix::io::Errno;

use super::git::{Files, Git};
use crate::{
    common::report::Timestamp,
    git::{
        checkout::HeadMarker,
        dry_run::{CleanOptions, Matches, Query},
        index::Index,
        program::{BlobBytes, GitError},
        questions::{ReflogRow, Stash},
        tree::{BlobId, Tree},
    },
    project::{
        history::{
            Branch, IndexRow, ObjectId, ReadError, RestoreKind, SeenChange, Source, Version,
            timeline::{Timeline, TimelineRow},
        },
        work::{
            model::StateRow,
            world::{Disk, Lookup},
        },
    },
    roots::{
        FileStamp, RelPath,
        path::below,
        reader::{FileBytes, Reading},
    },
};

pub const FILE: u32 = 0o100644;
pub const LINK: u32 = 0o120000;

/// What the tree has yet to report.
#[derive(Clone, PartialEq)]
pub enum Unheard {
    File(RelPath),
    Folder(RelPath),
    Rules,
}

/// What survives a kill.
#[derive(Default)]
pub struct Stored {
    pub objects: HashMap<ObjectId, Bytes>,
    pub timeline: Vec<TimelineRow>,
    pub index: Vec<IndexRow>,
    pub state: Vec<StateRow>,
    pub watched_until: Option<Timestamp>,
}

pub struct Project {
    pub now: Timestamp,
    pub files: BTreeMap<RelPath, (Bytes, FileStamp)>,
    pub ignored: BTreeSet<RelPath>,
    /// Nothing below these can be looked at.
    pub locked_folders: BTreeSet<RelPath>,
    pub git: Git,
    pub stored: Stored,
    pub unheard: Vec<(Timestamp, Unheard)>,
    /// For each path, what it held from each time on.
    pub truth: BTreeMap<RelPath, Vec<(Timestamp, Option<Bytes>)>>,
    last_inode: u64,
}

impl Project {
    /// The index is dated by the real clock. So with a start in the future, git's stamps are all too recent to be trusted.
    pub fn new(is_index_racy: bool) -> Self {
        let seconds = if is_index_racy { 4_000_000_000 } else { 1_000_000_000 };
        Self {
            now: Timestamp(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)),
            files: BTreeMap::new(),
            ignored: BTreeSet::new(),
            locked_folders: BTreeSet::new(),
            git: Git::default(),
            stored: Stored::default(),
            unheard: Vec::new(),
            truth: BTreeMap::new(),
            last_inode: 0,
        }
    }

    pub fn covers(&self, path: &RelPath) -> bool {
        !self.ignored.contains(path) || self.git.staged.contains_key(path)
    }

    pub fn covered_within(&self, base: &RelPath) -> Vec<RelPath> {
        base.within(&self.files).map(|(path, _)| path.clone()).filter(|path| self.covers(path)).collect()
    }

    pub fn timeline(&self) -> Timeline {
        Timeline::new(self.stored.timeline.clone(), self.stored.watched_until)
    }

    /// No two things happen at the same time.
    fn tick(&mut self) {
        self.now.0 += Duration::from_millis(1);
    }

    fn set(&mut self, path: &RelPath, file: Option<(Bytes, FileStamp)>) {
        let bytes = file.as_ref().map(|(bytes, _)| bytes.clone());
        self.truth.entry(path.clone()).or_default().push((self.now, bytes));
        match file {
            Some(file) => self.files.insert(path.clone(), file),
            None => self.files.remove(path),
        };
    }

    pub fn write(&mut self, path: &RelPath, bytes: Bytes, mode: u32) {
        let in_the_way = |other: &&RelPath| {
            *other != path && (below(path, other).is_some() || below(other, path).is_some())
        };
        for other in Vec::from_iter(self.files.keys().filter(in_the_way).cloned()) {
            self.delete(&other);
        }
        self.tick();
        self.last_inode += 1;
        let time = self.now.0.duration_since(SystemTime::UNIX_EPOCH).unwrap();
        let time = (time.as_secs() as i64, time.subsec_nanos());
        let stamp = FileStamp {
            inode: self.last_inode,
            size: bytes.len() as u64,
            mode,
            links: 1,
            mtime: time,
            ctime: time,
        };
        self.set(path, Some((bytes, stamp)));
        self.unheard.push((self.now, Unheard::File(path.clone())));
    }

    pub fn append(&mut self, path: &str, line: &str) {
        let old = self.files.get(path.as_bytes()).map(|(bytes, _)| bytes.clone()).unwrap_or_default();
        self.write(&path.into(), [&old[..], line.as_bytes(), b"\n"].concat().into(), FILE);
    }

    pub fn delete(&mut self, path: &RelPath) {
        if self.files.contains_key(path) {
            self.tick();
            self.set(path, None);
            self.unheard.push((self.now, Unheard::File(path.clone())));
        }
    }

    /// The files in it keep their stamps, ctime and all.
    pub fn move_folder(&mut self, from: &RelPath, to: &RelPath) {
        if to.within(&self.files).next().is_some() || self.files.contains_key(from) {
            return;
        }
        self.tick();
        for (path, file) in
            Vec::from_iter(from.within(&self.files).map(|(path, file)| (path.clone(), file.clone())))
        {
            self.set(&path, None);
            self.set(&to.join(below(&path, from).unwrap()), Some(file));
        }
        self.unheard.extend([from, to].map(|folder| (self.now, Unheard::Folder(folder.clone()))));
    }

    pub fn toggle_ignored(&mut self, path: &RelPath) {
        self.tick();
        if !self.ignored.remove(path) {
            self.ignored.insert(path.clone());
        }
        self.unheard.push((self.now, Unheard::Rules));
    }

    fn finish_index(&mut self) {
        self.tick();
        self.git.write_index();
        // What is tracked is never ignored, so the index is among the rules.
        if !self.ignored.is_empty() {
            self.unheard.push((self.now, Unheard::Rules));
        }
    }

    /// `git add -A`
    pub fn add_all(&mut self) {
        let paths = self.covered_within(&RelPath::default());
        self.git.staged.clear();
        for path in paths {
            let (bytes, stamp) = &self.files[&path];
            let blob = self.git.add_blob(bytes, stamp.mode);
            self.git.staged.insert(path, (blob, *stamp));
        }
        self.finish_index();
    }

    fn staged_files(&self) -> Files {
        self.git.staged.iter().map(|(path, (blob, _))| (path.clone(), *blob)).collect()
    }

    /// `git add -A; git commit`
    pub fn commit_all(&mut self) {
        self.add_all();
        let commit = self.git.add_commit(self.staged_files());
        self.git.move_head(commit, true, self.now);
    }

    /// `git reset --hard COMMIT`
    pub fn reset_hard(&mut self, commit: usize) {
        let files = self.git.commits[commit].clone();
        for path in std::mem::take(&mut self.git.staged).keys().filter(|path| !files.contains_key(*path)) {
            self.delete(path);
        }
        for (path, blob) in files {
            let bytes = self.git.blobs[&blob.id].clone();
            if self.files.get(&path).is_none_or(|(present, _)| *present != bytes) {
                self.write(&path, bytes, blob.mode);
            }
            self.git.staged.insert(path.clone(), (blob, self.files[&path].1));
        }
        self.finish_index();
        self.git.move_head(commit, false, self.now);
    }

    /// `git stash -u`
    pub fn stash(&mut self) {
        let Some(head) = self.git.head else { return };
        self.add_all();
        let commit = self.git.add_commit(self.staged_files());
        self.git.stashes.push(Stash { commit: commit.to_string(), at: Some(self.now.0) });
        self.reset_hard(head);
    }
}

impl Disk for Project {
    fn branch(&mut self) -> Option<Branch> {
        None
    }

    fn restore_behind(&mut self, _: &RelPath, _: &SeenChange) -> Option<RestoreKind> {
        None
    }

    fn read(&mut self, path: &RelPath, max_bytes: u64) -> Reading {
        if self.locked_folders.iter().any(|folder| below(path, folder).is_some()) {
            return Reading::Unreachable(Errno::ACCESS);
        }
        match self.files.get(path) {
            Some((_, stamp)) if stamp.size > max_bytes => Reading::Present(*stamp, FileBytes::TooLarge),
            Some((bytes, stamp)) => Reading::Present(*stamp, FileBytes::Read(bytes.to_vec())),
            None => Reading::Absent,
        }
    }

    fn is_spelled_so(&mut self, _: &RelPath) -> bool {
        true
    }

    fn forget_index(&mut self, _: &RelPath) {}

    fn is_ignored(&mut self, path: &RelPath) -> bool {
        !self.covers(path)
    }

    fn list(&mut self, base: &RelPath) -> Option<Vec<RelPath>> {
        // The whole project stands for a folder that is too large.
        (!base.is_empty()).then(|| self.covered_within(base))
    }

    fn head(&mut self, top: &RelPath) -> Option<HeadMarker> {
        let marker =
            self.git.head.map_or(HeadMarker::Unborn, |commit| HeadMarker::Commit(commit.to_string()));
        top.is_empty().then_some(marker)
    }

    fn index(&mut self, _: &RelPath) -> Result<Arc<Index>, GitError> {
        Ok(self.git.index.clone())
    }

    fn keep(&mut self, bytes: Bytes) -> Option<ObjectId> {
        let id = ObjectId::of(&bytes);
        self.stored.objects.insert(id, bytes);
        Some(id)
    }

    fn is_intact(&mut self, id: ObjectId) -> bool {
        self.stored.objects.contains_key(&id)
    }

    fn append_to_timeline(&mut self, row: &TimelineRow) {
        self.stored.timeline.push(row.clone());
    }

    fn append_to_index(&mut self, row: &IndexRow) {
        self.stored.index.push(row.clone());
    }
}

impl Lookup for Project {
    fn read(&mut self, version: &Version, max_bytes: u64) -> Result<Bytes, ReadError> {
        let bytes = match &version.source {
            Source::History { hash, .. } => self.stored.objects.get(hash).ok_or(ReadError::Damaged)?,
            Source::Git { blob, .. } => self.git.check().map(|()| &self.git.blobs[blob])?,
            Source::Nowhere { why, .. } => return Err(ReadError::NotKept(*why)),
        };
        if bytes.len() as u64 > max_bytes { Err(ReadError::TooLarge) } else { Ok(bytes.clone()) }
    }

    fn read_from_git(&mut self, _: &RelPath, name: &[u8], _: u64) -> Result<BlobBytes, GitError> {
        self.git.check().map(|()| self.git.read(name))
    }

    fn head_tree(&mut self, _: &RelPath, marker: &HeadMarker) -> Result<Option<Tree>, GitError> {
        let HeadMarker::Commit(commit) = marker else { return Ok(None) };
        self.git.check().map(|()| Some(self.git.tree_of(commit)))
    }

    fn reflog(&mut self, _: &RelPath) -> Result<Vec<ReflogRow>, GitError> {
        self.git.check().map(|()| self.git.reflog.clone())
    }

    fn is_reachable(&mut self, _: &RelPath, commit: &str) -> Result<bool, GitError> {
        self.git.check().map(|()| commit.parse().ok() <= self.git.head)
    }

    fn stashes(&mut self, _: &RelPath) -> Result<Vec<Stash>, GitError> {
        self.git.check().map(|()| self.git.stashes.clone())
    }

    fn has_unfinished_merge(&mut self, _: &RelPath) -> bool {
        false
    }

    // The days use no revision and no pathspec. Real git is the oracle for those, in the server's tests.
    fn tree_at(&mut self, _: &RelPath, _: &str) -> Result<Option<Tree>, GitError> {
        unreachable!()
    }

    fn matches(&mut self, _: &RelPath, _: &Query<'_>) -> Result<Matches, GitError> {
        unreachable!()
    }

    fn means_only_files(&mut self, _: &RelPath, _: &Query<'_>) -> Result<bool, GitError> {
        unreachable!()
    }

    fn would_clean(&mut self, _: &RelPath, _: &Query<'_>, _: &CleanOptions) -> Result<Matches, GitError> {
        unreachable!()
    }

    fn blob_after_filters(
        &mut self,
        _: &RelPath,
        _: &[u8],
        bytes: &[u8],
    ) -> Result<Option<BlobId>, GitError> {
        self.git.check().map(|()| BlobId(gix_hash::Kind::Sha1.null()).of_other_bytes(bytes))
    }

    fn read_in_other_worktrees(&mut self, _: &RelPath, _: &[u8], _: u64) -> Vec<Vec<u8>> {
        Vec::new()
    }
}
