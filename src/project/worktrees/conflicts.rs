//! Comparing this checkout with one other: git's merge says which files conflict.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use similar::TextMerge;

use super::findings::Conflict;
use crate::{
    common::{limits::DIFFED_FILE_BYTES, report::LineRange},
    git::{
        changes::FileChange,
        index,
        merge::MergeConflict,
        program::{BlobBytes, BlobReader, GitError},
        scratch::{Driver, ScratchRepository},
        tree::BlobId,
    },
    roots::{RelPath, path::split},
};

/// So many conflicts with one checkout are listed, and for so many of those the lines.
pub const MAX_CONFLICTS: usize = 1000;
const MAX_WITH_LINES: usize = 100;

/// The commits that one comparison depends on.
#[derive(Clone, PartialEq)]
pub struct Commits {
    pub ours: String,
    /// The other checkout's snapshot, or its HEAD if it has none.
    pub theirs: String,
    pub their_head: String,
    pub is_main: bool,
    /// The main checkout's HEAD.
    pub base: Option<String>,
}

#[derive(Clone, Default)]
pub struct Compared {
    pub conflicts: Arc<[Conflict]>,
    /// The files that conflict as text, but for which git would run a merge driver.
    pub undecided: Vec<RelPath>,
    /// There are more conflicts than are listed.
    pub is_cut: bool,
}

pub fn compare(repository: &ScratchRepository, commits: &Commits) -> Result<Compared, GitError> {
    let Commits { ours, theirs, their_head, is_main, base } = commits;
    let mut found = repository.merge(ours, theirs)?;
    let mut committed = Vec::from_iter(found.keys().cloned());
    if theirs != their_head && (*is_main || !found.is_empty()) {
        let with_head = repository.merge(ours, their_head)?;
        committed = with_head.keys().cloned().collect();
        if *is_main {
            // A conflict with the base holds whatever the main checkout has not committed yet.
            found.extend(with_head);
        }
    }
    if found.is_empty() {
        return Ok(Compared::default());
    }
    let with_driver = repository.files_with(Driver::Merge, &Vec::from_iter(found.keys().cloned()))?;
    let undecided =
        found.extract_if(.., |path, _| with_driver.contains(path)).map(|(path, _)| path).collect();
    let own_changes = Changes::new(repository.changes_of(ours, theirs)?);
    let since_base = match base {
        // If the base cannot be merged with them, both worktrees' changes count as their own.
        Some(base) if !is_main => SinceBase::of(repository, commits, base).ok(),
        _ => None,
    };
    let mut blobs = repository.blob_reader();
    let mut conflicts = Vec::new();
    for (path, conflict) in found.iter().take(MAX_CONFLICTS) {
        let versions = &conflict.versions;
        conflicts.push(Conflict {
            path: path.clone(),
            causes: own_changes.behind(conflict, versions.ours),
            lines: if conflicts.len() < MAX_WITH_LINES {
                lines_of(versions, &mut blobs)?
            } else {
                Vec::new()
            },
            is_uncommitted: committed.binary_search(path).is_err(),
            is_inherited: since_base.as_ref().is_some_and(|since| since.is_inherited(path, conflict)),
        });
    }
    Ok(Compared { conflicts: conflicts.into(), undecided, is_cut: found.len() > MAX_CONFLICTS })
}

/// What each of two worktrees has changed itself, as opposed to having it from the base.
struct SinceBase {
    ours: Changes,
    theirs: Changes,
    our_conflicts: BTreeMap<RelPath, MergeConflict>,
}

impl SinceBase {
    fn of(repository: &ScratchRepository, commits: &Commits, base: &str) -> Result<Self, GitError> {
        Ok(Self {
            ours: Changes::new(repository.changes_of(&commits.ours, base)?),
            theirs: Changes::new(repository.changes_of(&commits.theirs, base)?),
            our_conflicts: repository.merge(&commits.ours, base)?,
        })
    }

    fn is_inherited(&self, path: &RelPath, conflict: &MergeConflict) -> bool {
        let is_ours_from_base = self.ours.behind(conflict, conflict.versions.ours).is_empty();
        let is_theirs_from_base = self.theirs.behind(conflict, conflict.versions.theirs).is_empty();
        is_ours_from_base || (is_theirs_from_base && self.our_conflicts.contains_key(path))
    }
}

/// The files that one side has changed.
#[derive(Default)]
struct Changes {
    paths: BTreeMap<RelPath, ()>,
    /// The files that held a blob before, or do now.
    by_blob: HashMap<BlobId, Vec<RelPath>>,
}

impl Changes {
    fn new(changes: Vec<FileChange>) -> Self {
        let mut all = Self::default();
        for FileChange { path, before, after } in changes {
            for blob in before.into_iter().chain(after) {
                all.by_blob.entry(blob).or_default().push(path.clone());
            }
            all.paths.insert(path, ());
        }
        all
    }

    /// Those that lead to a conflict, in which this side has `version`.
    fn behind(&self, conflict: &MergeConflict, version: Option<BlobId>) -> Vec<RelPath> {
        let within = |base: &RelPath| Vec::from_iter(base.within(&self.paths).map(|(path, ())| path.clone()));
        let mut causes = Vec::from_iter(conflict.paths.iter().flat_map(within));
        if causes.is_empty() {
            // The other side has renamed the file, so git names it as they do.
            let blob = version.or(conflict.versions.ancestor);
            causes.extend(blob.and_then(|blob| self.by_blob.get(&blob)).into_iter().flatten().cloned());
        }
        if causes.is_empty() && conflict.is_of_renamed_folder {
            // This side has renamed the folder in which the other has made a file.
            let folders = conflict.paths.iter().filter_map(|path| Some(RelPath::from(split(path)?.0)));
            causes.extend(folders.filter(|folder| !folder.is_empty()).flat_map(|folder| within(&folder)));
        }
        causes.sort();
        causes.dedup();
        causes
    }
}

/// The lines of our version on which the two sides disagree. There are none unless both have the file as a short text.
fn lines_of(versions: &index::Conflict, blobs: &mut BlobReader) -> Result<Vec<LineRange>, GitError> {
    let (Some(ours), Some(theirs)) = (versions.ours, versions.theirs) else { return Ok(Vec::new()) };
    let mut texts = <[String; 3]>::default();
    for (text, blob) in texts.iter_mut().zip([versions.ancestor, Some(ours), Some(theirs)]) {
        let Some(blob) = blob else { continue };
        match blobs.read(blob.to_string().as_bytes(), DIFFED_FILE_BYTES)? {
            // As for git, only a line feed ends a line.
            BlobBytes::Read(bytes) if !bytes.contains(&0) => {
                *text = String::from_utf8_lossy(&bytes).replace('\r', "␍")
            }
            _ => return Ok(Vec::new()),
        }
    }
    let [ancestor, ours, theirs] = &texts;
    let merge = TextMerge::from_lines(ancestor, ours, theirs);
    let mut lines = Vec::new();
    for region in merge.conflicts() {
        let range = region.ours_range();
        // Where our side has deleted the lines, the one that now stands there is named.
        let first = (range.start + 1).min(merge.ours_len()).max(1);
        lines.push(LineRange { first, last: range.end.max(first) });
    }
    Ok(lines)
}
