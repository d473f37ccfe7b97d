//! Work that has left the disk and is safe in git: in a commit, or for as long as a stash holds it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Records, judge::EndedCall, not_work::remove_what_is_no_work, sources::Sources};
use crate::{
    common::report::Timestamp,
    git::{
        program::{BlobBytes, GitError},
        questions::{ReflogRow, Stash},
    },
    project::{
        history::Version,
        work::{
            model::{
                authors::{Author, Ownership},
                lines::{LineKey, MAX_TEXT_BYTES, comparable, missing_from, work_lines},
            },
            repositories::InRepository,
        },
    },
    roots::RelPath,
};

/// A reflog has only whole seconds.
const REFLOG_SLACK: Duration = Duration::from_secs(2);

/// Work that a stash holds. Its JSON is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StashedWork {
    pub path: RelPath,
    pub repository: RelPath,
    pub stash: String,
    /// The entry in which the work left the disk.
    pub entry: u64,
    pub base: Option<Version>,
    pub lines: Vec<(LineKey, Author)>,
    pub at: Timestamp,
}

pub struct DroppedStash {
    pub work: StashedWork,
    /// The author of each line that is not back in any worktree, and is in no commit.
    pub gone: Vec<Author>,
    pub is_deleted: bool,
}

/// Work whose base moved during a call, as it was just before.
pub struct RebasedWork {
    pub work: Option<Version>,
    pub old_base: Option<Version>,
}

/// Which lines of work a commit has in one file.
pub enum HeldLines {
    These(HashSet<LineKey>),
    /// The commit has the file, which is too large to look into.
    Unread,
}

/// Git's answers about each repository, so that one job asks each question once.
#[derive(Default)]
pub struct RecentCommits {
    reflogs: HashMap<RelPath, Arc<[ReflogRow]>>,
    stashes: HashMap<RelPath, Arc<[Stash]>>,
    is_reachable: HashMap<String, bool>,
}

impl StashedWork {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.stash == other.stash && self.path == other.path
    }
}

fn is_since(logged: SystemTime, time: Timestamp) -> bool {
    logged + REFLOG_SLACK >= time.0
}

impl RecentCommits {
    fn reflog(&mut self, top: &RelPath, sources: &mut Sources<'_>) -> Result<Arc<[ReflogRow]>, GitError> {
        if !self.reflogs.contains_key(top) {
            self.reflogs.insert(top.clone(), sources.ask_git(|git| git.reflog(top))?.into());
        }
        Ok(self.reflogs[top].clone())
    }

    fn all_stashes(&mut self, top: &RelPath, sources: &mut Sources<'_>) -> Result<Arc<[Stash]>, GitError> {
        if !self.stashes.contains_key(top) {
            self.stashes.insert(top.clone(), sources.ask_git(|git| git.stashes(top))?.into());
        }
        Ok(self.stashes[top].clone())
    }

    /// HEAD, and the commits that it has been at since then, unless only the reflog still has them.
    pub fn commits_since(
        &mut self,
        found: &InRepository<'_>,
        time: Timestamp,
        sources: &mut Sources<'_>,
    ) -> Result<Vec<String>, GitError> {
        let mut commits = Vec::from_iter(found.repository.commit().map(String::from));
        for ReflogRow { commit, .. } in
            self.reflog(found.top, sources)?.iter().filter(|row| is_since(row.at, time))
        {
            if commits.contains(commit) {
                continue;
            }
            if !self.is_reachable.contains_key(commit) {
                let is_reachable = sources.ask_git(|git| git.is_reachable(found.top, commit))?;
                self.is_reachable.insert(commit.clone(), is_reachable);
            }
            if self.is_reachable[commit] {
                commits.push(commit.clone());
            }
        }
        Ok(commits)
    }

    /// The stashes that were made since then, and that of an unfinished merge or rebase.
    pub fn stashes_since(
        &mut self,
        top: &RelPath,
        time: Timestamp,
        sources: &mut Sources<'_>,
    ) -> Result<Vec<String>, GitError> {
        let stashes = self.all_stashes(top, sources)?;
        let recent = stashes.iter().filter(|stash| stash.at.is_none_or(|at| is_since(at, time)));
        Ok(recent.map(|stash| stash.commit.clone()).collect())
    }

    /// Whether HEAD moved to a new commit during the call, and the call is likely to have made it.
    pub fn has_made_any(&mut self, ended: &EndedCall, sources: &mut Sources<'_>) -> bool {
        // The person may commit during a long test run, so then the command has to be one of git's.
        let since = if ended.call.runs_git() { ended.call.started } else { ended.end.at };
        for (top, first_head) in &ended.first_heads {
            let Ok(reflog) = self.reflog(top, sources) else { continue };
            let mut moves = reflog.iter().take_while(|row| Some(&row.commit) != first_head.as_ref());
            if moves.any(|row| row.is_new_commit && is_since(row.at, since)) {
                return true;
            }
        }
        false
    }
}

fn keys_of_work(base_text: &Bytes, bytes: Vec<u8>) -> HashSet<LineKey> {
    work_lines(base_text, &comparable(bytes.into())).iter().map(|line| line.key).collect()
}

pub fn lines_in_commit(
    commit: &str,
    found: &InRepository<'_>,
    base_text: &Bytes,
    sources: &mut Sources<'_>,
) -> Result<HeldLines, GitError> {
    let name = [commit.as_bytes(), b":", found.repository.index.spellings.in_git(found.path)].concat();
    Ok(match sources.ask_git(|git| git.read_from_git(found.top, &name, MAX_TEXT_BYTES))? {
        BlobBytes::Read(text) => HeldLines::These(keys_of_work(base_text, text)),
        BlobBytes::TooLarge(_) => HeldLines::Unread,
        BlobBytes::Missing => HeldLines::These(HashSet::new()),
    })
}

/// The stashes that are gone.
///
/// A stash that git cannot say anything about is left out, and so is checked again with the next call.
pub fn find_dropped_stashes(
    stashed: Vec<StashedWork>,
    records: &Records,
    commits: &mut RecentCommits,
    sources: &mut Sources<'_>,
) -> Vec<DroppedStash> {
    let mut dropped = Vec::new();
    for work in stashed {
        let Ok(stashes) = commits.all_stashes(&work.repository, sources) else { continue };
        if stashes.iter().any(|stash| stash.commit == work.stash) {
            continue;
        }
        let current = records.get(&work.path).and_then(|record| record.current.as_ref());
        let Ok(gone) = lines_not_back(&work, current, commits, sources) else { continue };
        dropped.push(DroppedStash { gone, is_deleted: current.is_none() && work.base.is_none(), work });
    }
    dropped
}

/// The authors of the stashed lines that are not in any worktree, nor in a commit that HEAD has been at since.
fn lines_not_back(
    work: &StashedWork,
    current: Option<&Version>,
    commits: &mut RecentCommits,
    sources: &mut Sources<'_>,
) -> Result<Vec<Author>, GitError> {
    let mut back = HashSet::<LineKey>::from_iter(
        sources.work_in(current, work.base.as_ref()).iter().map(|line| line.key),
    );
    let repositories = sources.repositories;
    if let Some(found) = repositories.around(&work.path)
        && work.lines.iter().any(|(key, _)| !back.contains(key))
    {
        let base_text = sources.text_of(work.base.as_ref()).unwrap_or_default();
        for text in
            sources.ask_git(|git| Ok(git.read_in_other_worktrees(found.top, found.path, MAX_TEXT_BYTES)))?
        {
            back.extend(keys_of_work(&base_text, text));
        }
        for commit in commits.commits_since(&found, work.at, sources)? {
            if let HeldLines::These(held) = lines_in_commit(&commit, &found, &base_text, sources)? {
                back.extend(held);
            }
        }
    }
    if let Some(cause) = &sources.git_failure {
        return Err(cause.clone());
    }
    Ok(work.lines.iter().filter(|(key, _)| !back.contains(key)).map(|(_, author)| author.clone()).collect())
}

/// The files in which the call's commit took in what others changed during its session.
pub fn others_work_in_commit(
    ended: &EndedCall,
    records: &Records,
    sources: &mut Sources<'_>,
) -> Vec<(RelPath, Ownership)> {
    let session = &ended.call.agent.session;
    let mut paths = Vec::new();
    for (path, RebasedWork { work, old_base }) in &ended.rebased {
        let Some(record) = records.get(path) else { continue };
        if !record.others_changed_it_since(session, ended.end.session_started) {
            continue;
        }
        let new_base = sources.repositories.around(path).and_then(|found| found.base());
        let before = sources.work_in(work.as_ref(), old_base.as_ref());
        let left = sources.work_in(work.as_ref(), new_base.as_ref());
        let mut committed = missing_from(&before, &left);
        remove_what_is_no_work(&mut committed, |line| line, record, work, old_base, sources);
        let ownerships =
            committed.iter().map(|line| record.authors.of(line.key).ownership(ended.call.caller()));
        if let Some(ownership) = ownerships.max().filter(|ownership| ownership.is_guarded(false)) {
            paths.push((path.clone(), ownership));
        }
    }
    paths
}
