//! Putting back what an entry changed or deleted. A restore deletes nothing, and writes only in the project.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use super::{
    archive::{History, HistoryError},
    contents::Contents,
    entry::{ChangedFile, Entry, ObjectId, Source, Version},
    timeline::{NearestTimes, Timeline},
};
use crate::{
    git::program::{GitError, output_of},
    roots::{
        FileStamp, RelPath, Root,
        path::{below, temporary_name},
        reader::{FileBytes, FileReader, Reading},
    },
};

/// How far a restore may go.
#[derive(Clone, Copy)]
pub struct RestoreOptions {
    /// A file whose later changes conflict is replaced all the same.
    pub force: bool,
    /// Nothing is written.
    pub dry_run: bool,
}

/// What became of one file.
pub enum Restored {
    /// It is as it was before the entry.
    Whole,
    /// The same, with what has changed in it since.
    Merged,
    /// It was as wanted already.
    Already,
    /// The entry made it, so it stays.
    Added,
    /// It was replaced. What it held is in the history, or else in this file.
    Replaced(Option<PathBuf>),
    /// It has changed since in a way that cannot be merged, and is left alone.
    Conflict,
    /// It was as committed, and git converts it, so only git can make it again.
    OnlyByGit {
        /// The top of its work tree.
        work_tree: PathBuf,
        /// Relative to that.
        path: PathBuf,
        /// Its content's id.
        blob: String,
    },
    /// It did not exist at that time, so it stays.
    MadeLater,
    /// It was not part of the project at that time: it did not exist, or was ignored.
    NotInProject,
    /// Its bytes at that time are not known, so it is left alone.
    Unknown(NearestTimes),
    /// It is left alone.
    Failed(io::Error),
}

/// What is at a path now.
struct Present {
    bytes: Vec<u8>,
    mode: u32,
    is_link: bool,
}

/// How a version is put back over what the file holds now.
pub(super) enum Method<'a> {
    /// Takes back the change to this later version, and keeps what has changed since.
    Revert { after: Option<&'a Version> },
    /// The file gets exactly the version's bytes.
    Exact,
}

/// One run of `tidings restore`.
pub(super) struct Restorer<'a> {
    history: &'a History,
    root: Arc<Root>,
    contents: Contents,
    options: RestoreOptions,
    /// The versions that a later restore could bring back, for each file.
    recorded: HashMap<RelPath, Vec<Version>>,
}

impl History {
    /// Restores each of the entry's files that can be. Their paths are relative to the project.
    pub fn restore(
        &self,
        entry: &Entry,
        options: RestoreOptions,
    ) -> Result<Vec<(PathBuf, Restored)>, HistoryError> {
        let mut restorer = Restorer::new(self, options);
        if options.force {
            restorer.note_recorded(&self.timeline()?);
        }
        let mut outcomes = Vec::new();
        for ChangedFile { path, before, after, .. } in &entry.files {
            let outcome = match before {
                Some(before) => restorer.put_back(path, before, Method::Revert { after: after.as_ref() }),
                None => Restored::Added,
            };
            outcomes.push((OsStr::from_bytes(path).into(), outcome));
        }
        Ok(outcomes)
    }
}

impl<'a> Restorer<'a> {
    pub fn new(history: &'a History, options: RestoreOptions) -> Self {
        let root = Arc::new(Root::fixed(&history.root));
        Self { history, root, contents: history.contents(), options, recorded: HashMap::new() }
    }

    /// Until this is called, all that is replaced is saved as `FILE.orig`.
    pub fn note_recorded(&mut self, timeline: &Timeline) {
        for change in &timeline.changes {
            self.recorded.entry(change.path.clone()).or_default().extend(change.after.clone());
        }
    }

    /// `None` if there is no file, or it cannot be reached.
    pub fn stamp_of(&self, path: &[u8]) -> Option<FileStamp> {
        match FileReader::new(self.root.clone()).read(path, 0) {
            Reading::Present(stamp, _) => Some(stamp),
            _ => None,
        }
    }

    pub fn put_back(&mut self, path: &RelPath, version: &Version, method: Method<'_>) -> Restored {
        self.try_to_put_back(path, version, method).unwrap_or_else(Restored::Failed)
    }

    fn try_to_put_back(
        &mut self,
        path: &RelPath,
        version: &Version,
        method: Method<'_>,
    ) -> io::Result<Restored> {
        if let Some(by_git) = self.only_by_git(path, version).map_err(io::Error::other)? {
            return Ok(by_git);
        }
        let absolute = self.inside_project(path)?;
        let wanted = self.contents.read(version, u64::MAX).map_err(io::Error::other)?;
        let present = self.read_present(path)?;
        let mode = match &present {
            // Git knows no more of a mode than whether the file can be run.
            Some(now) if version.is_in_git() && !now.is_link && (now.mode ^ version.mode) & 0o100 == 0 => {
                now.mode
            }
            _ => version.mode,
        };
        let is_dry_run = self.options.dry_run;
        let put = |bytes: &[u8]| {
            if is_dry_run { Ok(()) } else { put_in_place(&absolute, bytes, mode, version.is_link()) }
        };
        let Some(present) = present else { return put(&wanted).map(|()| Restored::Whole) };
        if present.bytes == wanted && present.is_link == version.is_link() {
            let has_mode = present.is_link || present.mode == mode;
            return if has_mode { Ok(Restored::Already) } else { put(&wanted).map(|()| Restored::Whole) };
        }
        if let Method::Revert { after } = method {
            let after = after.and_then(|after| self.contents.read(after, u64::MAX).ok());
            if after.as_deref() == Some(&present.bytes) {
                return put(&wanted).map(|()| Restored::Whole);
            }
            let merged = match after {
                Some(after) if !present.is_link && !version.is_link() => {
                    merge(&after, &present.bytes, &wanted)
                }
                _ => None,
            };
            match merged {
                Some(merged) if merged == present.bytes => return Ok(Restored::Already),
                Some(merged) => return put(&merged).map(|()| Restored::Merged),
                None if !self.options.force => return Ok(Restored::Conflict),
                None => {}
            }
        }
        let backup = self.back_up(path, &present)?;
        put(&wanted)?;
        Ok(Restored::Replaced(backup))
    }

    /// Saves what a file holds beside it, unless the history can bring that back. Returns where it is.
    fn back_up(&mut self, path: &RelPath, present: &Present) -> io::Result<Option<PathBuf>> {
        let id = ObjectId::of(&present.bytes);
        let versions = self.recorded.get(path).map_or(&[][..], Vec::as_slice);
        let copy = versions.iter().find(|version| version.object() == Some(id));
        // A copy may be damaged, and git may have dropped a blob, so only the bytes themselves count.
        for version in copy.into_iter().chain(versions.last()) {
            let bytes = self.contents.read(version, present.bytes.len() as u64);
            if bytes.is_ok_and(|bytes| bytes == present.bytes) {
                return Ok(None);
            }
        }
        let backup = unused_backup_name(&self.history.absolute(path));
        if !self.options.dry_run {
            put_in_place(&backup, &present.bytes, present.mode, present.is_link)?;
        }
        Ok(Some(backup.strip_prefix(&self.history.root).unwrap_or(&backup).into()))
    }

    fn read_present(&self, path: &[u8]) -> io::Result<Option<Present>> {
        match FileReader::new(self.root.clone()).read(path, u64::MAX) {
            Reading::Present(stamp, FileBytes::Read(bytes)) => {
                Ok(Some(Present { bytes, mode: stamp.mode, is_link: !stamp.is_file() }))
            }
            Reading::Present(_, FileBytes::Changing) => {
                Err(io::Error::other("something keeps writing to it"))
            }
            Reading::Present(..) => Err(io::Error::other("it cannot be read")),
            Reading::Absent if self.history.absolute(path).symlink_metadata().is_ok() => {
                Err(io::Error::other("a folder, or something else that is no file, is in its place"))
            }
            Reading::Absent => Ok(None),
            Reading::Unreachable(cause) => Err(cause.into()),
        }
    }

    fn only_by_git(&self, path: &RelPath, version: &Version) -> Result<Option<Restored>, GitError> {
        let Source::Git { repository, blob } = &version.source else { return Ok(None) };
        let Some(inside) = below(path, repository) else { return Ok(None) };
        let work_tree = self.history.absolute(repository);
        let inside = Path::new(OsStr::from_bytes(inside));
        if version.is_link() || !is_converted(&work_tree, inside)? {
            return Ok(None);
        }
        Ok(Some(Restored::OnlyByGit { work_tree, path: inside.into(), blob: blob.to_string() }))
    }

    /// A folder on the way may have become a file, or a link to somewhere else.
    fn inside_project(&self, path: &[u8]) -> io::Result<PathBuf> {
        let is_plain =
            Path::new(OsStr::from_bytes(path)).components().all(|part| matches!(part, Component::Normal(_)));
        let absolute = self.history.absolute(path);
        if !is_plain {
            return Err(io::Error::other("it is outside the project"));
        }
        for folder in absolute.ancestors().skip(1).take_while(|folder| *folder != self.history.root) {
            if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                let name = folder.strip_prefix(&self.history.root).unwrap_or(folder).display();
                return Err(io::Error::other(format!("{name} is no longer a folder; move it away first")));
            }
        }
        Ok(absolute)
    }
}

/// Whether the file on the disk differs from its blob, by a filter or by its line ends.
fn is_converted(work_tree: &Path, path: &Path) -> Result<bool, GitError> {
    let asking = ["check-attr", "-z", "filter", "ident", "working-tree-encoding", "eol", "text", "--"];
    let answer = output_of(work_tree, &[&asking.map(OsStr::new)[..], &[path.as_os_str()]].concat())?;
    // Each attribute comes as the path, its name and its value.
    let values = Vec::from_iter(answer.split(|&byte| byte == 0).skip(2).step_by(3));
    let [filter, ident, encoding, eol, text] = values[..] else { return Ok(false) };
    let is_set = |value: &[u8]| value != b"unspecified" && value != b"unset";
    if [filter, ident, encoding].into_iter().any(is_set) || eol == b"crlf" {
        return Ok(true);
    }
    if eol == b"lf" || text == b"unset" {
        return Ok(false);
    }
    let setting = |name| output_of(work_tree, &["config", "--default=", name]);
    Ok(setting("core.autocrlf")? == b"true\n" || (is_set(text) && setting("core.eol")? == b"crlf\n"))
}

/// Both sides' changes to `base`. `None` if they conflict, or one is not text.
fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let text = |bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let merged = similar::TextMerge::from_lines(text(base)?, text(ours)?, text(theirs)?);
    let mut bytes = Vec::new();
    merged.to_writer(&mut bytes).ok()?;
    (!merged.is_conflicted()).then_some(bytes)
}

/// `FILE.orig`, with a number if that is taken.
fn unused_backup_name(path: &Path) -> PathBuf {
    let mut name = path.with_added_extension("orig");
    let mut number = 1;
    while name.symlink_metadata().is_ok() {
        number += 1;
        name = path.with_added_extension(format!("orig.{number}"));
    }
    name
}

/// At once or not at all.
fn put_in_place(path: &Path, bytes: &[u8], mode: u32, is_link: bool) -> io::Result<()> {
    let staged = path.with_file_name(OsString::from_vec(temporary_name()));
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let write = || {
        if is_link {
            std::os::unix::fs::symlink(OsStr::from_bytes(bytes), &staged)?;
        } else {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&staged)?;
            file.write_all(bytes)?;
            // Run by root, it must not take a user's file from that user.
            if let Ok(owner) = path.metadata().or_else(|_| path.parent().unwrap_or(path).metadata()) {
                let _ = std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()));
            }
            file.set_permissions(Permissions::from_mode(mode & 0o7777))?;
        }
        fs::rename(&staged, path)
    };
    let outcome = write();
    if outcome.is_err() {
        let _ = fs::remove_file(&staged);
    }
    outcome
}
