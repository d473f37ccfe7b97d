//! What only the `git` program can say about a work tree. Each question blocks, up to git's timeout.

use std::{
    ffi::OsStr,
    io::Write,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, SystemTime},
};

use super::{
    checkout::HeadMarker,
    program::{GitError, output_of},
    repository::Location,
    spellings::Spellings,
    tree::{BlobId, Tree},
};

/// How far back the reflog of HEAD is searched for the commits of one call.
const MAX_REFLOG_ROWS: &str = "--max-count=20";

/// One move of a reference.
#[derive(Clone)]
pub struct ReflogRow {
    pub commit: String,
    /// In whole seconds.
    pub at: SystemTime,
    /// The move made this commit, as `git commit` does and `git switch` does not.
    pub is_new_commit: bool,
}

#[derive(Clone)]
pub struct Stash {
    pub commit: String,
    /// In whole seconds. The autostash of an unfinished merge or rebase has no time.
    pub at: Option<SystemTime>,
}

/// The files of HEAD. `None` before the first commit.
pub fn head_tree(work_tree: &Path, marker: &HeadMarker) -> Result<Option<Tree>, GitError> {
    let commit = match marker {
        HeadMarker::Unborn => None,
        HeadMarker::Commit(commit) => Some(commit.clone()),
        HeadMarker::Opaque(_) => resolve(work_tree, "HEAD")?,
    };
    commit.map(|commit| tree_of(work_tree, commit)).transpose()
}

pub fn tree_of(work_tree: &Path, commit: String) -> Result<Tree, GitError> {
    let listing = output_of(work_tree, &["ls-tree", "-r", "-z", &commit])?;
    let tree = Tree::parse(commit, &listing);
    let spellings = Spellings::find(work_tree, tree.paths());
    Ok(tree.spelled(spellings))
}

/// The files of the commit that a command line calls `revision`. `None` if there is no such commit.
pub fn tree_at(work_tree: &Path, revision: &str) -> Result<Option<Tree>, GitError> {
    let revision = if revision == "-" { "@{-1}" } else { revision };
    if revision.starts_with(['-', ':', '^']) || revision.contains(['*', '?', '[']) {
        return Ok(None);
    }
    let name = format!("{revision}^{{commit}}");
    let mut commit = match output_of(work_tree, &["rev-parse", "--verify", "--quiet", &name]) {
        Ok(output) => Some(String::from_utf8_lossy(&output).trim().to_owned()),
        Err(GitError::TimedOut) => return Err(GitError::TimedOut),
        // If git itself is broken, the next question says so.
        Err(GitError::Failed(_)) => None,
    };
    if commit.is_none() {
        // `git switch` makes a branch of a remote one that has this name.
        commit = resolve(work_tree, &format!("--remotes=*/{revision}"))?;
    }
    commit.map(|commit| tree_of(work_tree, commit)).transpose()
}

/// What `git checkout` would write for this blob at this path. It runs the file's filter, as that does.
pub fn checked_out(work_tree: &Path, path: &[u8], blob: BlobId) -> Result<Vec<u8>, GitError> {
    let option = [b"--path=", path].concat();
    let blob = blob.to_string();
    output_of(
        work_tree,
        &[OsStr::new("cat-file"), OsStr::new("--filters"), OsStr::from_bytes(&option), OsStr::new(&blob)],
    )
}

/// The last commits of the twenty branches that have the newest ones.
pub fn latest_branches(repository: &Path) -> Result<Vec<String>, GitError> {
    let asking =
        ["for-each-ref", "--sort=-committerdate", "--count=20", "--format=%(objectname)", "refs/heads"];
    Ok(String::from_utf8_lossy(&output_of(repository, &asking)?).lines().map(String::from).collect())
}

/// The blob that `git add` would make of these bytes at this path. It runs the file's filter, as `git status` does.
pub fn blob_after_filters(work_tree: &Path, path: &[u8], bytes: &[u8]) -> Result<Option<BlobId>, GitError> {
    let mut copy = tempfile::NamedTempFile::new()?;
    copy.write_all(bytes)?;
    let option = [b"--path=", path].concat();
    let output = output_of(
        work_tree,
        &[OsStr::new("hash-object"), OsStr::from_bytes(&option), copy.path().as_os_str()],
    )?;
    Ok(String::from_utf8_lossy(&output).trim().parse().ok().map(BlobId))
}

/// Whether the index has the file.
pub fn is_tracked(work_tree: &Path, file: &Path) -> Result<bool, GitError> {
    let listed = output_of(work_tree, &[OsStr::new("ls-files"), OsStr::new("--"), file.as_os_str()])?;
    Ok(!listed.is_empty())
}

/// The latest moves of HEAD, newest first.
pub fn reflog(work_tree: &Path) -> Result<Vec<ReflogRow>, GitError> {
    reflog_of(work_tree, &[MAX_REFLOG_ROWS, "HEAD"])
}

/// Whether a reference leads to the commit, and not only the reflog.
pub fn is_reachable(work_tree: &Path, commit: &str) -> Result<bool, GitError> {
    Ok(output_of(work_tree, &["rev-list", "--max-count=1", commit, "--not", "--all", "--"])?.is_empty())
}

pub fn stashes(work_tree: &Path) -> Result<Vec<Stash>, GitError> {
    let mut stashes = Vec::new();
    for row in reflog_of(work_tree, &["--ignore-missing", "refs/stash"])? {
        stashes.push(Stash { commit: row.commit, at: Some(row.at) });
    }
    let of_merge = resolve(work_tree, "MERGE_AUTOSTASH")?;
    let of_rebase = Location::at(work_tree).and_then(|location| location.autostash_of_rebase());
    for commit in of_merge.into_iter().chain(of_rebase) {
        stashes.push(Stash { commit, at: None });
    }
    Ok(stashes)
}

/// `None` if there is no such reference. With `--revs-only`, git does not count that as a failure.
fn resolve(work_tree: &Path, name: &str) -> Result<Option<String>, GitError> {
    let output = output_of(work_tree, &["rev-parse", "--revs-only", name])?;
    Ok(String::from_utf8_lossy(&output).lines().next().map(String::from))
}

fn reflog_of(work_tree: &Path, selection: &[&str]) -> Result<Vec<ReflogRow>, GitError> {
    let arguments = [&["log", "-g", "--date=unix", "--format=%H %gd %gs"], selection, &["--"]].concat();
    let log = output_of(work_tree, &arguments)?;
    Ok(String::from_utf8_lossy(&log).lines().filter_map(parse_reflog_row).collect())
}

/// A row is `COMMIT NAME@{SECONDS} SUBJECT`.
fn parse_reflog_row(row: &str) -> Option<ReflogRow> {
    let (commit, rest) = row.split_once(' ')?;
    let (seconds, subject) = rest.split_once('{')?.1.split_once('}')?;
    let at = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.parse().ok()?))?;
    Some(ReflogRow { commit: commit.into(), at, is_new_commit: subject.starts_with(" commit") })
}
