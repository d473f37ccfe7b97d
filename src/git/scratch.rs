//! A temporary repository that borrows a real one's objects, so that git can commit and merge without changing that.
//!
//! It has none of the user's configuration but for `COPIED_SETTINGS`. So it knows no filter, merge driver or hook to run.

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsString,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use gix_quote::ansi_c::quote;
use tempfile::TempDir;

use super::{
    changes::{self, FileChange},
    config::Config,
    index::Index,
    merge::{self, MergeConflict},
    program::{BlobReader, GitError, answer_to, output_of},
    repository::Location,
    tree::Tree,
};
use crate::roots::RelPath;

/// The first git whose `merge-tree` does a real merge.
const OLDEST_GIT: (u32, u32) = (2, 38);
/// The settings that decide what `git add` stores, and what a merge makes of it.
const COPIED_SETTINGS: [&str; 13] = [
    "core.attributesFile",
    "core.autocrlf",
    "core.eol",
    "core.fileMode",
    "core.symlinks",
    "diff.algorithm",
    "diff.renameLimit",
    "diff.renames",
    "merge.default",
    "merge.directoryRenames",
    "merge.renameLimit",
    "merge.renames",
    "merge.renormalize",
];
/// Nothing here has to be small, or to outlast a crash.
const OWN_SETTINGS: [&str; 4] =
    ["core.compression=0", "core.fsync=none", "core.safecrlf=false", "fastimport.unpackLimit=0"];
/// With a fixed date, the same files give the same commit. It is in 2099, since git walks all history below a commit that is older than its parents.
const COMMIT_HEADER: &str =
    "commit refs/heads/snapshot\nmark :1\ncommitter Tidings <> 4070908800 +0000\ndata 0\n";

/// A program that the user's configuration has git run for some files.
#[derive(Clone, Copy)]
pub enum Driver {
    Filter,
    Merge,
}

pub struct ScratchRepository {
    folder: TempDir,
    location: Location,
    config: Config,
}

/// Fails, with the reason, unless git is new enough for all of this.
pub fn check_git_version(top: &Path) -> Result<(), GitError> {
    let output = output_of(top, &["--version"])?;
    let text = String::from_utf8_lossy(&output);
    let version = text.split_whitespace().nth(2).unwrap_or_default();
    let mut numbers = version.split('.').map_while(|number| number.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(found) if found < OLDEST_GIT => {
            let (major, minor) = OLDEST_GIT;
            Err(GitError::Failed(format!("git {version} is too old, and {major}.{minor} is needed").into()))
        }
        _ => Ok(()),
    }
}

impl ScratchRepository {
    /// Makes one in `parent` for the checkout at `top`. It can also read the objects of the scratch repositories `others`.
    pub fn new(parent: &Path, top: &Path, others: &[PathBuf]) -> Result<Self, GitError> {
        let location = Location::of_checkout(top)?;
        let folder = make_git_folder(parent, &location, others).map_err(|cause| {
            GitError::Failed(format!("{} cannot be written: {cause}", parent.display()).into())
        })?;
        Ok(Self { folder, config: Config::read(top, &[]), location })
    }

    /// The repository lasts for as long as this folder is kept.
    pub fn into_folder(self) -> TempDir {
        self.folder
    }

    fn variables(&self) -> [(&'static str, OsString); 6] {
        [
            ("GIT_DIR", self.folder.path().into()),
            ("GIT_WORK_TREE", self.location.work_tree.clone().into()),
            ("GIT_CONFIG_GLOBAL", "/dev/null".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("GIT_CONFIG_COUNT", "0".into()),
            ("GIT_CONFIG_PARAMETERS", "".into()),
        ]
    }

    fn run(&self, command: &[&str], input: Vec<u8>) -> Result<Vec<u8>, GitError> {
        let copied =
            COPIED_SETTINGS.iter().filter_map(|key| Some(format!("{key}={}", self.config.text(key)?)));
        let mut arguments = Vec::new();
        for setting in copied.chain(OWN_SETTINGS.map(String::from)) {
            arguments.extend(["-c".into(), setting]);
        }
        arguments.extend(command.iter().copied().map(String::from));
        answer_to(&self.location.work_tree, &self.variables(), &arguments, input)
    }

    pub fn blob_reader(&self) -> BlobReader {
        BlobReader::with_variables(self.location.work_tree.clone(), &self.variables())
    }

    /// Those of the files for which the real repository would run such a program.
    pub fn files_with(&self, driver: Driver, paths: &[RelPath]) -> Result<HashSet<RelPath>, GitError> {
        let (attribute, keys): (&str, &[&str]) = match driver {
            Driver::Filter => ("filter", &["clean", "process"]),
            Driver::Merge => ("merge", &["driver"]),
        };
        let output = self.run(&["check-attr", "-z", "--stdin", attribute], with_zero_bytes(paths))?;
        let fields = Vec::from_iter(output.split(|byte| *byte == 0));
        let mut files = HashSet::new();
        for [path, _, value] in fields.as_chunks().0 {
            let name = match *value {
                b"unspecified" => self.config.text(&format!("{attribute}.default")).unwrap_or_default(),
                name => String::from_utf8_lossy(name).into_owned(),
            };
            if keys.iter().any(|key| self.config.text(&format!("{attribute}.{name}.{key}")).is_some()) {
                files.insert((*path).into());
            }
        }
        Ok(files)
    }

    /// The commit that `git add` and `git commit` would make of these files, as they are on the disk.
    ///
    /// It takes as long as the files do, however many others the repository has.
    pub fn commit(&self, head: &Tree, written: &[RelPath], deleted: &[RelPath]) -> Result<String, GitError> {
        let in_git = |path: &RelPath| RelPath::from(head.spellings.in_git(path));
        let written = &Vec::from_iter(written.iter().map(in_git));
        let deleted = Vec::from_iter(deleted.iter().map(in_git));
        let index = self.add(head, written)?;
        let mut script = format!("{COMMIT_HEADER}from {}\n", head.commit).into_bytes();
        for parent in self.location.merge_heads() {
            script.extend(format!("merge {parent}\n").bytes());
        }
        let mut add_line =
            |start: &str, path: &[u8]| script.extend([start.as_bytes(), &quote(path.into()), b"\n"].concat());
        // Deletions come first, since a file may have taken a folder's name, or a folder a file's.
        for path in deleted.iter().chain(written.iter().filter(|path| index.staged(path).is_none())) {
            add_line("D ", path);
        }
        for path in written {
            if let Some(blob) = index.staged(path) {
                add_line(&format!("M {:o} {} ", blob.mode, blob.id), path);
            }
        }
        script.extend(b"\nget-mark :1\n");
        let output = self.run(&["fast-import", "--quiet"], script)?;
        Ok(String::from_utf8_lossy(&output).trim().into())
    }

    /// Stores the files, and returns an index that has only them.
    fn add(&self, head: &Tree, paths: &[RelPath]) -> Result<Index, GitError> {
        if paths.is_empty() {
            return Ok(Index::default());
        }
        // How git converts line ends, and which mode it takes, depends on the version that the index has.
        let mut committed = Vec::new();
        for path in paths {
            if let Some(blob) = head.get(head.spellings.on_disk(path)) {
                committed.extend([format!("{:o} {}\t", blob.mode, blob.id).as_bytes(), path, b"\0"].concat());
            }
        }
        self.run(&["update-index", "-z", "--index-info"], committed)?;
        self.run(&["update-index", "--add", "--remove", "-z", "--stdin"], with_zero_bytes(paths))?;
        Index::read(&self.folder.path().join("index"), self.location.hash_kind())
    }

    /// Where merging two commits would conflict.
    pub fn merge(&self, ours: &str, theirs: &str) -> Result<BTreeMap<RelPath, MergeConflict>, GitError> {
        let output = self.run(&["merge-tree", "--write-tree", "-z", ours, theirs], Vec::new())?;
        Ok(merge::parse(&output, [ours, theirs]))
    }

    /// What a commit has changed since its merge base with another.
    pub fn changes_of(&self, commit: &str, other: &str) -> Result<Vec<FileChange>, GitError> {
        let range = format!("{other}...{commit}");
        Ok(changes::parse(&self.run(&[&changes::DIFF[..], &[&range, "--"]].concat(), Vec::new())?))
    }
}

fn with_zero_bytes(paths: &[RelPath]) -> Vec<u8> {
    paths.iter().flat_map(|path| path.iter().chain(b"\0")).copied().collect()
}

fn make_git_folder(parent: &Path, real: &Location, others: &[PathBuf]) -> std::io::Result<TempDir> {
    if !parent.is_dir() {
        fs::create_dir(parent)?;
    }
    let folder = tempfile::Builder::new().prefix("git-").tempdir_in(parent)?;
    let inside = |name: &str| folder.path().join(name);
    for name in ["objects/info", "refs", "info"] {
        fs::create_dir_all(inside(name))?;
    }
    fs::write(inside("HEAD"), "ref: refs/heads/snapshot\n")?;
    if real.hash_kind() == gix_hash::Kind::Sha256 {
        fs::write(
            inside("config"),
            "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n",
        )?;
    }
    let mut alternates = Vec::new();
    for objects in others.iter().map(|other| other.join("objects")).chain([real.common("objects")]) {
        alternates.extend_from_slice(&quote(objects.as_os_str().as_bytes().into()));
        alternates.push(b'\n');
    }
    fs::write(inside("objects/info/alternates"), alternates)?;
    for name in ["shallow", "info/attributes"].into_iter().filter(|name| real.common(name).is_file()) {
        fs::copy(real.common(name), inside(name))?;
    }
    Ok(folder)
}
