//! One repository as a line of git commands would leave it: its HEAD, its index and its files. It does no I/O.
//!
//! Each method is given the paths that the command's pathspecs match, which only git can say.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use crate::{
    git::{
        spellings::Spellings,
        tree::{BlobId, Tree},
    },
    project::work::model::git_command::{Added, Conflicts, Force, ResetMode, RestoreOptions, Stashed},
    roots::{RelPath, path::ancestors},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    Blob(BlobId),
    /// What the changed file with this number holds before the line runs.
    Work(usize),
    /// Something that holds nobody's work, such as a side of a conflict.
    Other,
}

/// By their paths from the top of the work tree.
pub type Files = BTreeMap<RelPath, Content>;

/// Git would stop with an error, and change nothing.
pub struct Refusal;

/// A commit that exists, and the commits that the line has made on top of it.
#[derive(Clone, Default)]
pub struct Branch {
    /// `None` before the first commit.
    pub commit: Option<String>,
    files: Rc<Files>,
    pub new_commits: Vec<Rc<Files>>,
}

#[derive(Clone)]
struct Stash {
    base: Rc<Files>,
    index: Rc<Files>,
    files: Rc<Files>,
}

#[derive(Clone, Default)]
pub struct Checkout {
    pub head: Branch,
    pub index: Files,
    pub disk: Files,
    pub unmerged: BTreeSet<RelPath>,
    /// A merge has been begun, and has been neither committed nor given up.
    pub is_merging: bool,
    pub submodules: Vec<RelPath>,
    pub spellings: Arc<Spellings>,
    /// The branches that the line has made, as they began.
    pub new_branches: BTreeMap<String, Branch>,
    stashes: Vec<Stash>,
    /// What is safe wherever HEAD goes: commits that have another reference, and files that were moved away.
    kept: Vec<Rc<Files>>,
}

impl Branch {
    pub fn at(tree: &Tree) -> Self {
        let files = tree.files().map(|(path, blob)| (path.into(), Content::Blob(blob.id)));
        Self { commit: Some(tree.commit.clone()), files: Rc::new(files.collect()), new_commits: Vec::new() }
    }

    pub fn files(&self) -> &Rc<Files> {
        self.new_commits.last().unwrap_or(&self.files)
    }
}

/// Gives a path this content, or none. A file takes the place of a folder, and the other way round.
fn put(files: &mut Files, path: &RelPath, content: Option<&Content>) {
    let Some(content) = content else {
        files.remove(path);
        return;
    };
    if files.insert(path.clone(), *content).is_none() {
        for above in ancestors(path).skip(1) {
            files.remove(above);
        }
        files.extract_if(path.descendants(), |_, _| true).for_each(drop);
    }
}

/// Makes these paths in `to` as they are in `from`.
fn copy(paths: &[RelPath], from: &Files, to: &mut Files) {
    for path in paths {
        put(to, path, from.get(path));
    }
}

fn differences(one: &Files, other: &Files) -> Vec<RelPath> {
    let changed =
        one.iter().filter(|(path, content)| other.get(*path) != Some(content)).map(|(path, _)| path);
    changed.chain(other.keys().filter(|path| !one.contains_key(*path))).cloned().collect()
}

impl Checkout {
    pub fn new(head: Branch) -> Self {
        Self { disk: (**head.files()).clone(), head, ..Self::default() }
    }

    /// All sets of files in which content is still to be found. The index is not one, since nobody looks there.
    pub fn safe_places(&self) -> impl Iterator<Item = &Files> {
        let stashed = self.stashes.iter().flat_map(|stash| [&stash.index, &stash.files]);
        let committed = self.new_branches.values().chain([&self.head]).flat_map(|branch| &branch.new_commits);
        committed.chain(&self.kept).chain(stashed).map(|files| &**files).chain([&self.disk])
    }

    fn has_unstaged_change(&self, path: &RelPath) -> bool {
        self.disk.get(path).is_some_and(|content| self.index.get(path) != Some(content))
    }

    fn has_staged_change(&self, path: &RelPath) -> bool {
        self.index.get(path) != self.head.files().get(path)
    }

    pub fn has_changes_in(&self, paths: &[RelPath]) -> bool {
        paths
            .iter()
            .any(|path| self.has_staged_change(path) || self.disk.get(path) != self.head.files().get(path))
    }

    fn mark_resolved(&mut self, paths: &[RelPath]) {
        for path in paths {
            self.unmerged.remove(path);
        }
    }

    pub fn add(&mut self, paths: &[RelPath], takes: Added) {
        if takes != Added::Names {
            copy(paths, &self.disk, &mut self.index);
            return self.mark_resolved(paths);
        }
        for path in paths.iter().filter(|path| self.disk.contains_key(*path)) {
            self.index.entry(path.clone()).or_insert(Content::Other);
        }
    }

    /// Commits the index or, with `only`, those paths as the disk has them.
    pub fn commit(
        &mut self,
        only: Option<&[RelPath]>,
        amends: bool,
        may_be_empty: bool,
    ) -> Result<(), Refusal> {
        let mut files = self.index.clone();
        if let Some(paths) = only {
            files = (**self.head.files()).clone();
            copy(paths, &self.disk, &mut files);
        }
        let is_empty = !may_be_empty && !amends && files == **self.head.files();
        let is_refused = if self.is_merging { amends || only.is_some() } else { is_empty };
        if is_refused || !self.unmerged.is_empty() {
            return Err(Refusal);
        }
        self.is_merging = false;
        copy(only.unwrap_or_default(), &self.disk, &mut self.index);
        if amends {
            self.head.new_commits.pop();
        }
        self.head.new_commits.push(Rc::new(files));
        Ok(())
    }

    pub fn keep_commits(&mut self) {
        self.kept.extend_from_slice(&self.head.new_commits);
    }

    pub fn keep_files(&mut self, paths: &[RelPath]) {
        let mut files = self.index.clone();
        copy(paths, &self.disk, &mut files);
        self.kept.push(Rc::new(files));
    }

    pub fn stash(&mut self, paths: &[RelPath], takes: Stashed, keeps_index: bool) -> Result<(), Refusal> {
        let base = self.head.files().clone();
        let mut files = self.index.clone();
        let mut paths = paths.to_vec();
        if takes == Stashed::Staged {
            paths.retain(|path| self.has_staged_change(path) && !self.has_unstaged_change(path));
        }
        if !self.unmerged.is_empty()
            || self.head.commit.is_none()
            || (takes == Stashed::Staged && files == *base)
        {
            return Err(Refusal);
        }
        if takes != Stashed::Staged && !self.has_changes_in(&paths) {
            return Ok(());
        }
        copy(&paths, &self.disk, &mut files);
        self.stashes.push(Stash {
            base: base.clone(),
            index: Rc::new(self.index.clone()),
            files: Rc::new(files),
        });
        if !keeps_index {
            copy(&paths, &base, &mut self.index);
        }
        copy(&paths, &self.index, &mut self.disk);
        Ok(())
    }

    /// Applies the newest stash that the line has made. False if it has made none.
    pub fn apply_stash(&mut self, drops: bool) -> Result<bool, Refusal> {
        let Some(stash) = self.stashes.last() else { return Ok(false) };
        let paths = differences(&stash.base, &stash.files);
        // Where the file has changed since, git refuses or leaves a conflict. Either way it keeps the stash.
        let has_changed = |path: &RelPath| {
            self.has_unstaged_change(path)
                || ![&stash.base, &stash.files].iter().any(|files| files.get(path) == self.index.get(path))
        };
        if paths.iter().any(has_changed) {
            return Err(Refusal);
        }
        copy(&paths, &stash.files, &mut self.disk);
        // A change comes back unstaged, except that a file which was added stays in the index.
        for path in
            paths.iter().filter(|path| !stash.base.contains_key(*path) && stash.index.contains_key(*path))
        {
            put(&mut self.index, path, stash.files.get(path));
        }
        if drops {
            self.stashes.pop();
        }
        Ok(true)
    }

    /// Without a source, the files come from the index.
    pub fn restore(
        &mut self,
        source: Option<&Files>,
        paths: &[RelPath],
        options: RestoreOptions,
    ) -> Result<(), Refusal> {
        let mut paths = paths.to_vec();
        if source.is_none() {
            match options.conflicts {
                Conflicts::Refuse if paths.iter().any(|path| self.unmerged.contains(path)) => {
                    return Err(Refusal);
                }
                Conflicts::Skip => paths.retain(|path| !self.unmerged.contains(path)),
                _ => {}
            }
        }
        if options.to_disk {
            copy(&paths, source.unwrap_or(&self.index), &mut self.disk);
        }
        if let Some(source) = source.filter(|_| options.to_index) {
            copy(&paths, source, &mut self.index);
            self.mark_resolved(&paths);
        }
        Ok(())
    }

    pub fn switch(&mut self, target: Branch, force: Force) -> Result<(), Refusal> {
        let left = self.head.new_commits.clone();
        let is_untracked = |path: &RelPath| self.disk.contains_key(path) && !self.index.contains_key(path);
        match force {
            Force::Nothing => self.carry_changes_to(target)?,
            Force::TrackedChanges if target.files().keys().any(is_untracked) => return Err(Refusal),
            Force::TrackedChanges | Force::Everything => self.reset(target, ResetMode::Hard)?,
        }
        // The branch that is left keeps its commits.
        self.kept.extend(left);
        Ok(())
    }

    /// Git refuses if a file that differs in the target has been changed, or is in the way.
    fn carry_changes_to(&mut self, target: Branch) -> Result<(), Refusal> {
        let mut paths = differences(self.head.files(), target.files());
        paths.retain(|path| self.index.get(path) != target.files().get(path));
        let is_in_the_way = |path: &RelPath| self.has_staged_change(path) || self.has_unstaged_change(path);
        if !self.unmerged.is_empty() || paths.iter().any(is_in_the_way) {
            return Err(Refusal);
        }
        copy(&paths, target.files(), &mut self.index);
        copy(&paths, target.files(), &mut self.disk);
        self.head = target;
        Ok(())
    }

    pub fn reset(&mut self, target: Branch, mode: ResetMode) -> Result<(), Refusal> {
        let files = target.files().clone();
        match mode {
            ResetMode::Soft | ResetMode::Keep if self.is_merging || !self.unmerged.is_empty() => {
                return Err(Refusal);
            }
            ResetMode::Soft | ResetMode::Mixed => {}
            ResetMode::Keep => self.carry_changes_to(target.clone())?,
            ResetMode::Hard => {
                let paths = Vec::from_iter(self.index.keys().chain(files.keys()).cloned());
                copy(&paths, &files, &mut self.disk);
            }
            ResetMode::Merge => {
                let paths = differences(&self.index, &files);
                if paths.iter().any(|path| self.has_unstaged_change(path) && !self.unmerged.contains(path)) {
                    return Err(Refusal);
                }
                copy(&paths, &files, &mut self.disk);
            }
        }
        if mode != ResetMode::Soft {
            self.index = (*files).clone();
            self.unmerged.clear();
            self.is_merging = false;
        }
        self.head = target;
        Ok(())
    }

    pub fn remove(&mut self, paths: &[RelPath], is_cached: bool, is_forced: bool) -> Result<(), Refusal> {
        let would_lose = |path: &RelPath| match (self.has_staged_change(path), self.has_unstaged_change(path))
        {
            _ if !self.disk.contains_key(path) || self.unmerged.contains(path) => false,
            (is_staged, is_unstaged) if is_cached => is_staged && is_unstaged,
            (is_staged, is_unstaged) => is_staged || is_unstaged,
        };
        if !is_forced && paths.iter().any(would_lose) {
            return Err(Refusal);
        }
        copy(paths, &Files::new(), &mut self.index);
        if !is_cached {
            copy(paths, &Files::new(), &mut self.disk);
        }
        self.mark_resolved(paths);
        Ok(())
    }

    /// Deletes the untracked files at and below a path.
    pub fn clean(&mut self, path: &RelPath) {
        take_within(&mut self.disk, path, |path| !self.index.contains_key(path));
    }

    pub fn move_file(&mut self, from: &RelPath, to: &RelPath, is_forced: bool) -> Result<(), Refusal> {
        let is_there = |path: &RelPath, files: &Files| path.within(files).next().is_some();
        let may_replace = is_forced && self.disk.contains_key(from) && self.disk.contains_key(to);
        let is_movable =
            is_there(from, &self.index) && is_there(from, &self.disk) && !self.unmerged.contains(from);
        if from == to || !is_movable || (is_there(to, &self.disk) && !may_replace) {
            return Err(Refusal);
        }
        for files in [&mut self.index, &mut self.disk] {
            for (path, content) in take_within(files, from, |_| true) {
                put(files, &[to, &path[from.len()..]].concat().as_slice().into(), Some(&content));
            }
        }
        Ok(())
    }

    pub fn move_away(&mut self, path: &RelPath) {
        self.kept.push(Rc::new(take_within(&mut self.disk, path, |_| true)));
    }
}

/// Takes out the files at and below a path that `is_taken` holds for.
fn take_within(files: &mut Files, base: &RelPath, is_taken: impl Fn(&RelPath) -> bool) -> Files {
    let within = base.within(files).filter(|(path, _)| is_taken(path));
    let taken = Files::from_iter(within.map(|(path, content)| (path.clone(), *content)));
    for path in taken.keys() {
        files.remove(path);
    }
    taken
}
