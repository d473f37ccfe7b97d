//! What one commit has that another lacks.

use std::path::Path;

use super::{
    program::{GitError, output_of},
    tree::BlobId,
};
use crate::roots::RelPath;

/// The arguments that make git print what `parse` reads. A rename is then a deletion and an addition.
pub(super) const DIFF: [&str; 6] = ["diff", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-color"];

#[derive(Clone, Debug, PartialEq)]
pub struct FileChange {
    pub path: RelPath,
    pub before: Option<BlobId>,
    pub after: Option<BlobId>,
}

/// Each file is `:MODE MODE ID ID STATUS` and then its path, and both end in a zero byte.
pub(super) fn parse(output: &[u8]) -> Vec<FileChange> {
    let mut fields = output.split(|byte| *byte == 0);
    let mut changes = Vec::new();
    while let Some((header, path)) = fields.next().zip(fields.next()) {
        let header = String::from_utf8_lossy(header);
        let blob = |position: usize| {
            let id: gix_hash::ObjectId = header.split(' ').nth(position)?.parse().ok()?;
            (!id.is_null()).then_some(BlobId(id))
        };
        changes.push(FileChange { path: path.into(), before: blob(2), after: blob(3) });
    }
    changes
}

/// How many commits `theirs` has that `ours` lacks.
pub fn commits_ahead(top: &Path, ours: &str, theirs: &str) -> Result<usize, GitError> {
    let output = output_of(top, &["rev-list", "--count", &format!("{ours}..{theirs}"), "--"])?;
    let count = String::from_utf8_lossy(&output).trim().parse();
    count.map_err(|_| GitError::Failed("git gave no count of commits".into()))
}

/// What those commits have changed. A file that is the same in `ours` is left out, as after a squash merge.
pub fn changes_ahead(top: &Path, ours: &str, theirs: &str) -> Result<Vec<FileChange>, GitError> {
    let changes_in = |range: String| Ok(parse(&output_of(top, &[&DIFF[..], &[&range, "--"]].concat())?));
    let differences: Result<_, GitError> = changes_in(format!("{ours}..{theirs}"));
    let differing =
        std::collections::HashSet::<_>::from_iter(differences?.into_iter().map(|change| change.path));
    let mut changes = changes_in(format!("{ours}...{theirs}"))?;
    changes.retain(|change| differing.contains(&change.path));
    Ok(changes)
}
