//! Where HEAD is.

use gix_ref::{Target, file::Store};
use serde::{Deserialize, Serialize};

/// Where a repository's HEAD is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct GitHead {
    /// Absent while HEAD is detached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The full id. It is all zeros on a branch that has no commit yet.
    pub commit: String,
}

/// `None` if it cannot be read, as in a repository that keeps its references in a reftable.
pub fn read(references: &Store, hash: gix_hash::Kind) -> Option<GitHead> {
    let mut target = references.try_find("HEAD").ok()??.target;
    let mut branch = None;
    // Git gives up on symbolic references at the same depth.
    for _ in 0..5 {
        let name = match target {
            Target::Object(commit) => return Some(GitHead { branch, commit: commit.to_string() }),
            Target::Symbolic(name) => name,
        };
        branch.get_or_insert_with(|| name.shorten().to_string());
        target = references
            .try_find(name.as_ref())
            .ok()?
            .map_or(Target::Object(hash.null()), |found| found.target);
    }
    None
}
