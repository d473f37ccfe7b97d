//! Asking git which files a command means, without running the command.
//!
//! Each question brings a list of names, which git is given as a temporary index. So git can also be asked about
//! the index that earlier commands of the same line would leave.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    io::{BufWriter, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use gix_index::entry::{Flags, Mode, Stage, Stat};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{
    program::{Finished, GitError, output_of, run_with_index},
    repository::Location,
    spellings::{Spellings, speller_for},
};
use crate::{
    common::folding::composed,
    roots::{RelPath, path::resolve},
};

pub struct Query<'a> {
    /// Where the command runs, relative to the top of the work tree.
    pub folder: &'a RelPath,
    pub pathspecs: &'a [String],
    /// The files that git is to take for tracked, in any order.
    pub files: Vec<&'a RelPath>,
    pub submodules: &'a [RelPath],
    /// Those of the files that are in conflict. A pathspec that excludes one by name only excludes its first side.
    pub unmerged: &'a BTreeSet<RelPath>,
    /// Those of the real index. Pathspecs match git's spelling, and not the disk's.
    pub spellings: &'a Spellings,
}

impl Query<'_> {
    fn in_git(&self, path: &[u8]) -> RelPath {
        let path = self.spellings.in_git(path);
        match str::from_utf8(path) {
            // There git composes the accents of each name that it adds, and of each pathspec.
            Ok(text) if cfg!(target_os = "macos") => composed(text).as_bytes().into(),
            _ => path.into(),
        }
    }
}

/// Paths are relative to the top of the work tree.
#[derive(Default)]
pub struct Matches {
    pub paths: Vec<RelPath>,
    pub fault: Option<Fault>,
}

/// What is wrong with a pathspec.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// It matches nothing, at which most commands stop.
    Unmatched,
    /// Every command stops at it, as at one that leads out of the repository.
    Invalid,
}

fn fault_for(exit_code: Option<i32>) -> Option<Fault> {
    match exit_code {
        Some(0) => None,
        Some(1) => Some(Fault::Unmatched),
        _ => Some(Fault::Invalid),
    }
}

/// The options of `git clean` that decide what it deletes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CleanOptions {
    /// How often `-f` is given. Twice also deletes repositories that lie in the work tree.
    pub force: usize,
    pub takes_folders: bool,
    pub takes_ignored: bool,
    pub takes_only_ignored: bool,
    pub excluded: Vec<String>,
}

/// Those of the query's files and submodules that its pathspecs match.
pub fn matches(work_tree: &Path, query: &Query<'_>) -> Result<Matches, GitError> {
    let arguments = ["ls-files", "-z", "--full-name", "--error-unmatch"].map(String::from);
    let Finished { output, exit_code } = ask(work_tree, query, arguments.into())?;
    let paths = output.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    let mut on_disk = HashMap::new();
    for &path in &query.files {
        let in_git = query.in_git(path);
        if in_git != *path {
            on_disk.insert(in_git, path);
        }
    }
    let paths = paths.map(|path| on_disk.get(path).map_or_else(|| path.into(), |&path| path.clone()));
    Ok(Matches { paths: paths.collect(), fault: fault_for(exit_code) })
}

/// Whether `git rm` would take the pathspecs without `-r`, which it does not if one of them means a folder.
pub fn means_only_files(work_tree: &Path, query: &Query<'_>) -> Result<bool, GitError> {
    let arguments =
        ["rm", "--dry-run", "--quiet", "--cached", "--force", "--ignore-unmatch"].map(String::from);
    // Git would refuse to remove a submodule, since the temporary index does not have the real `.gitmodules`.
    let files = query.files.iter().copied().chain(query.submodules).collect();
    Ok(ask(work_tree, &Query { files, submodules: &[], ..*query }, arguments.into())?.exit_code == Some(0))
}

/// The files and folders that `git clean` would delete.
pub fn would_clean(work_tree: &Path, query: &Query<'_>, options: &CleanOptions) -> Result<Matches, GitError> {
    let mut arguments = Vec::from(["clean", "--dry-run"].map(String::from));
    for (flag, is_given) in [
        ("-ff", options.force > 1),
        ("-d", options.takes_folders),
        ("-x", options.takes_ignored),
        ("-X", options.takes_only_ignored),
    ] {
        if is_given {
            arguments.push(flag.into());
        }
    }
    arguments.extend(options.excluded.iter().map(|pattern| format!("--exclude={pattern}")));
    let Finished { output, exit_code } = ask(work_tree, query, arguments)?;
    let mut paths = Vec::new();
    let mut speller = speller_for(work_tree);
    for name in output.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"Would remove ")) {
        let (name, _) = gix_quote::ansi_c::undo(name.into()).map_err(|cause| {
            GitError::Failed(format!("git's list of files cannot be read: {cause}").into())
        })?;
        if let Some(path) = resolve(query.folder, &name) {
            paths.push((*speller.on_disk(work_tree, &path)).into());
        }
    }
    Ok(Matches { paths, fault: fault_for(exit_code) })
}

fn ask(work_tree: &Path, query: &Query<'_>, mut arguments: Vec<String>) -> Result<Finished, GitError> {
    let index = write_index(work_tree, query)?;
    arguments.push("--".into());
    arguments.extend_from_slice(query.pathspecs);
    let folder = work_tree.join(OsStr::from_bytes(query.folder));
    let finished = run_with_index(&folder, index.path(), &arguments)?;
    if finished.exit_code != Some(0) {
        // A git that fails at everything has not refused the pathspecs.
        output_of(&folder, &["rev-parse", "--git-dir"])?;
    }
    Ok(finished)
}

fn write_index(work_tree: &Path, query: &Query<'_>) -> Result<NamedTempFile, GitError> {
    let hash = Location::at(work_tree).map_or(gix_hash::Kind::Sha1, |location| location.hash_kind());
    let files = query.files.iter().map(|path| (*path, Mode::FILE));
    let all = files.chain(query.submodules.iter().map(|path| (path, Mode::COMMIT)));
    let mut names =
        Vec::from_iter(all.map(|(path, mode)| (query.in_git(path), mode, query.unmerged.contains(path))));
    names.sort_by(|(one, ..), (other, ..)| one.cmp(other));
    names.dedup_by(|(one, ..), (other, ..)| one == other);
    let mut index = gix_index::State::new(hash);
    for (path, mode, is_unmerged) in names {
        let stages: &[Stage] =
            if is_unmerged { &[Stage::Ours, Stage::Theirs] } else { &[Stage::Unconflicted] };
        for stage in stages {
            index.dangerously_push_entry(
                Stat::default(),
                hash.empty_blob(),
                Flags::from_stage(*stage),
                mode,
                (*path).into(),
            );
        }
    }
    let failed = |cause: &dyn std::fmt::Display| {
        GitError::Failed(format!("a temporary index cannot be written: {cause}").into())
    };
    let file = NamedTempFile::new().map_err(|cause| failed(&cause))?;
    let mut writer = BufWriter::new(file.as_file());
    let index = gix_index::File::from_state(index, PathBuf::new());
    index.write_to(&mut writer, Default::default()).map_err(|cause| failed(&cause))?;
    writer.flush().map_err(|cause| failed(&cause))?;
    drop(writer);
    Ok(file)
}
