//! Following each repository's HEAD and index, and the keeper's questions for git.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    common::report::Timestamp,
    git::{
        checkout::HeadMarker,
        program::{BlobBytes, GitError},
        tree::{BlobId, Tree},
    },
    project::work::{
        repositories::{Head, Repositories, Repository},
        world::{Disk, Lookup},
    },
    roots::{RelPath, path::ancestors},
};

/// After a failure, git is asked again with each hook, and otherwise after this long.
const RETRY_TIME: Duration = Duration::from_secs(5);
/// The size of a smaller blob is found by reading it, which spares starting git again.
const MAX_READ_FOR_SIZE: u64 = 1 << 20;

#[derive(Clone)]
pub enum GitQuestion {
    Head {
        top: RelPath,
        marker: HeadMarker,
    },
    /// The size of each file's blob, which shows whether git converts the file.
    Sizes(Vec<SizeQuestion>),
}

#[derive(Clone)]
pub struct SizeQuestion {
    pub top: RelPath,
    pub blob: BlobId,
    pub path: RelPath,
}

pub enum GitAnswer {
    Head {
        top: RelPath,
        marker: HeadMarker,
        tree: Result<Option<Arc<Tree>>, GitError>,
    },
    /// A size is `None` if git could not say.
    Sizes(Vec<(SizeQuestion, Option<u64>)>),
}

impl GitQuestion {
    pub fn ask(self, lookup: &mut dyn Lookup) -> GitAnswer {
        match self {
            Self::Head { top, marker } => {
                let tree = lookup.head_tree(&top, &marker).map(|tree| tree.map(Arc::new));
                GitAnswer::Head { tree, top, marker }
            }
            Self::Sizes(questions) => {
                let mut sizes = Vec::new();
                let mut has_failed = false;
                for question in questions {
                    let name = question.blob.to_string();
                    let mut size = None;
                    if !has_failed {
                        match lookup.read_from_git(&question.top, name.as_bytes(), MAX_READ_FOR_SIZE) {
                            Ok(BlobBytes::Read(bytes)) => size = Some(bytes.len() as u64),
                            Ok(BlobBytes::TooLarge(bytes)) => size = Some(bytes),
                            Ok(BlobBytes::Missing) => {}
                            Err(_) => has_failed = true,
                        }
                    }
                    sizes.push((question, size));
                }
                GitAnswer::Sizes(sizes)
            }
        }
    }

    /// The answer if asking has panicked.
    pub fn unanswered(self) -> GitAnswer {
        match self {
            Self::Head { top, marker } => {
                GitAnswer::Head { top, marker, tree: Err(GitError::Failed("asking git has failed".into())) }
            }
            Self::Sizes(questions) => {
                GitAnswer::Sizes(questions.into_iter().map(|one| (one, None)).collect())
            }
        }
    }
}

/// The latest question about one repository's HEAD.
struct Asked {
    marker: HeadMarker,
    at: Timestamp,
    is_answered: bool,
}

#[derive(Default)]
pub struct Heads {
    pub repositories: Repositories,
    asked: HashMap<RelPath, Asked>,
    /// The folders that have been found to be the top of no work tree, since HEADs were last followed.
    plain_folders: HashSet<RelPath>,
    /// The repositories that have a new HEAD or are gone, so that their files have to be compared again.
    pub moved: Vec<RelPath>,
    questions: Vec<GitQuestion>,
    unasked_sizes: Vec<SizeQuestion>,
    awaited_sizes: usize,
    /// The sizes that git has given, until they are used.
    sizes: HashMap<(RelPath, BlobId), Option<u64>>,
}

impl Heads {
    /// Whether an answer is still to come that may change what counts as work.
    pub fn is_waiting(&self) -> bool {
        self.repositories.is_any_pending() || self.awaited_sizes > 0 || !self.unasked_sizes.is_empty()
    }

    pub fn take_questions(&mut self) -> Vec<GitQuestion> {
        if self.awaited_sizes == 0 && !self.unasked_sizes.is_empty() {
            self.awaited_sizes = self.unasked_sizes.len();
            self.questions.push(GitQuestion::Sizes(std::mem::take(&mut self.unasked_sizes)));
        }
        std::mem::take(&mut self.questions)
    }

    /// Notices the HEADs that have moved. `is_hook` says that someone is waiting for a verdict.
    pub fn follow(&mut self, disk: &mut dyn Disk, is_hook: bool, now: Timestamp) {
        self.plain_folders.clear();
        for top in Vec::from_iter(self.repositories.0.keys().cloned()) {
            match disk.head(&top) {
                Some(marker) => self.follow_one(top, marker, is_hook, now),
                None => {
                    self.repositories.0.remove(&top);
                    self.asked.remove(&top);
                    self.moved.push(top);
                }
            }
        }
        self.discover(b"", disk, now);
    }

    fn follow_one(&mut self, top: RelPath, marker: HeadMarker, is_hook: bool, now: Timestamp) {
        let Some(repository) = self.repositories.0.get_mut(&top) else { return };
        let asked = self.asked.get(&top);
        let has_moved = asked.is_none_or(|asked| asked.marker != marker);
        match &repository.head {
            _ if has_moved && marker == HeadMarker::Unborn => {
                repository.head = Head::Unborn;
                self.moved.push(top.clone());
                self.asked.insert(top, Asked { marker, at: now, is_answered: true });
                return;
            }
            // Nobody waits a second time for a git that hangs, so its repository stays unknown meanwhile.
            Head::Unknown(GitError::TimedOut) if asked.is_some_and(|asked| !asked.is_answered) => return,
            Head::Unknown(GitError::TimedOut) => {}
            Head::Unknown(_) if is_hook || asked.is_none_or(|asked| now.has_passed(asked.at, RETRY_TIME)) => {
                repository.head = Head::Pending;
            }
            _ if has_moved => repository.head = Head::Pending,
            _ => return,
        }
        self.asked.insert(top.clone(), Asked { marker: marker.clone(), at: now, is_answered: false });
        self.questions.push(GitQuestion::Head { top, marker });
    }

    /// Counts each HEAD as unknown until git has listed it again, so that no job waits for git meanwhile.
    pub fn note_git_hanging(&mut self) {
        for repository in self.repositories.0.values_mut().filter(|repository| repository.commit().is_some())
        {
            repository.head = Head::Unknown(GitError::TimedOut);
        }
    }

    pub fn follow_indexes(&mut self, disk: &mut dyn Disk) {
        for (top, repository) in &mut self.repositories.0 {
            read_index(top, repository, disk);
        }
    }

    /// Looks for repositories on the way to a file that no known one tracks.
    pub fn discover_above(&mut self, path: &[u8], disk: &mut dyn Disk, now: Timestamp) {
        if !self.repositories.is_tracked(path) {
            for folder in ancestors(path).skip(1) {
                self.discover(folder, disk, now);
            }
        }
    }

    /// Reads the index and HEAD again if a new file may be one of theirs, under another spelling.
    pub fn follow_spelling(&mut self, path: &[u8], disk: &mut dyn Disk, now: Timestamp) {
        let Some(found) = self.repositories.around(path) else { return };
        if found.staged().is_some() || !found.repository.index.spellings.may_be_outdated_by(found.path) {
            return;
        }
        let top = found.top.clone();
        disk.forget_index(&top);
        let Some(repository) = self.repositories.0.get_mut(&top) else { return };
        read_index(&top, repository, disk);
        if let Some(Asked { marker, .. }) = self.asked.remove(&top) {
            self.follow_one(top, marker, false, now);
        }
    }

    fn discover(&mut self, folder: &[u8], disk: &mut dyn Disk, now: Timestamp) {
        if self.repositories.0.contains_key(folder) || self.plain_folders.contains(folder) {
            return;
        }
        let top = RelPath::from(folder);
        let Some(marker) = disk.head(&top) else {
            self.plain_folders.insert(top);
            return;
        };
        let mut repository = Repository { head: Head::Pending, index: Arc::default(), index_failure: None };
        read_index(&top, &mut repository, disk);
        self.repositories.0.insert(top.clone(), repository);
        self.follow_one(top, marker, false, now);
    }

    /// Whether the blob has another size than the file, as when git converts it. Until git has answered, and
    /// if it cannot, this is false, which gets the file copied.
    pub fn is_converted(&mut self, question: SizeQuestion, file_size: u64) -> bool {
        match self.sizes.remove(&(question.path.clone(), question.blob)) {
            Some(size) => size.is_some_and(|size| size != file_size),
            None => {
                self.unasked_sizes.push(question);
                false
            }
        }
    }

    /// Returns the files that have to be looked at again, beside those of the repositories in `moved`.
    pub fn take_answer(&mut self, answer: GitAnswer) -> Vec<RelPath> {
        match answer {
            GitAnswer::Head { top, marker, tree } => {
                // HEAD may have moved again since git was asked.
                if let Some(asked) = self.asked.get_mut(&top).filter(|asked| asked.marker == marker)
                    && let Some(repository) = self.repositories.0.get_mut(&top)
                {
                    asked.is_answered = true;
                    repository.head = match tree {
                        Ok(Some(tree)) => Head::Commit(tree),
                        Ok(None) => Head::Unborn,
                        Err(cause) => Head::Unknown(cause),
                    };
                    if !matches!(repository.head, Head::Unknown(_)) {
                        self.moved.push(top);
                    }
                }
                Vec::new()
            }
            GitAnswer::Sizes(sizes) => {
                self.awaited_sizes = 0;
                self.sizes = sizes
                    .into_iter()
                    .map(|(question, size)| ((question.path, question.blob), size))
                    .collect();
                self.sizes.keys().map(|(path, _)| path.clone()).collect()
            }
        }
    }
}

fn read_index(top: &RelPath, repository: &mut Repository, disk: &mut dyn Disk) {
    let index = disk.index(top);
    repository.index_failure = index.as_ref().err().cloned();
    repository.index = index.unwrap_or_default();
}
