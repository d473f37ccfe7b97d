//! A git command as the hook has read it from a command line. What it would do is for the server to work out.

use serde::{Deserialize, Serialize};

use crate::git::dry_run::CleanOptions;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GitCommand<Folder> {
    pub folder: Folder,
    /// In order. There are none if it is not known what the command does, or whether it succeeds.
    pub actions: Vec<GitAction>,
    /// It runs only if all of these hold.
    pub conditions: Vec<Condition>,
    /// Another program may have changed files earlier in the line, so the disk need not be as it is now.
    pub follows_writes: bool,
}

/// What `&&` or `||` makes a command depend on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Condition {
    /// The position of an earlier git command in the line.
    pub command: usize,
    pub needs_success: bool,
}

/// Each `paths` holds pathspecs. Where git needs none, an empty list stands for the whole work tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum GitAction {
    Add {
        paths: Vec<String>,
        takes: Added,
        ignores_unmatched: bool,
    },
    /// With `only`, it commits those files as they are on the disk, and nothing else.
    Commit {
        only: Vec<String>,
        amends: bool,
        allows_empty: bool,
    },
    Stash {
        paths: Vec<String>,
        takes: Stashed,
        keeps_index: bool,
    },
    ApplyStash {
        drops: bool,
    },
    NewBranch {
        name: String,
        start: String,
    },
    /// Any other use of `branch`, `tag` or `push` is taken to give HEAD's commits another reference.
    KeepCommits,
    /// Without a source, the files come from the index.
    Restore {
        source: Option<String>,
        paths: Vec<String>,
        options: RestoreOptions,
    },
    Switch {
        target: String,
        force: Force,
    },
    Reset {
        target: String,
        mode: ResetMode,
    },
    Clean {
        paths: Vec<String>,
        options: CleanOptions,
    },
    Remove {
        paths: Vec<String>,
        is_cached: bool,
        is_forced: bool,
        is_recursive: bool,
        ignores_unmatched: bool,
    },
    /// Both paths are relative to the top of the work tree.
    Move {
        from: String,
        to: String,
        is_forced: bool,
    },
    /// The shell's `mv` takes this name out of the command's folder, and so out of git's reach.
    MoveAway {
        name: String,
    },
    InSubmodules {
        paths: Vec<String>,
        is_recursive: bool,
        actions: Vec<GitAction>,
    },
    DeleteSubmodules {
        paths: Vec<String>,
    },
    /// Git takes the word for a revision if there is one of that name, and otherwise for a path.
    RevisionOrPath {
        word: String,
        as_revision: Vec<GitAction>,
        as_path: Vec<GitAction>,
    },
    /// `checkout -b` leaves the files and the index as they are, and git no longer takes a merge to be under way.
    ForgetMerge,
    /// The command succeeds, and changes no file.
    Nothing,
    /// Git would stop at the command's options, as at `clean` without `-f`.
    Refused,
    RefusedDuringMerge,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Added {
    All,
    Tracked,
    /// Only the names of new files, as with `-N`.
    Names,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stashed {
    Staged,
    Tracked,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestoreOptions {
    pub to_index: bool,
    pub to_disk: bool,
    /// Files that the source lacks are left alone, as `checkout` does and `restore` does not.
    pub is_overlay: bool,
    /// A pathspec that matches nothing is no error.
    pub ignores_unmatched: bool,
    pub conflicts: Conflicts,
}

/// What a change of branch may overwrite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Force {
    Nothing,
    TrackedChanges,
    Everything,
}

/// What restoring from the index does about a file that is in conflict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Conflicts {
    #[default]
    Refuse,
    Skip,
    Overwrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResetMode {
    Soft,
    Mixed,
    Hard,
    Merge,
    Keep,
}

impl GitAction {
    pub fn may_delete_ignored_files(&self) -> bool {
        match self {
            Self::Clean { options, .. } => {
                options.takes_ignored || options.takes_only_ignored || options.force > 1
            }
            Self::Move { is_forced, .. } => *is_forced,
            Self::DeleteSubmodules { .. } => true,
            Self::InSubmodules { actions, .. } => actions.iter().any(Self::may_delete_ignored_files),
            _ => false,
        }
    }
}
