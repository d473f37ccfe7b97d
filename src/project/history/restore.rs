//! Putting back what an entry changed or deleted. It deletes nothing, and writes only in the project.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Component, Path, PathBuf},
};

use super::{
    archive::{Contents, History},
    entry::{ChangedFile, Entry, ObjectId, Source, Version},
};
use crate::{
    git::program::output_of,
    roots::path::{below, temporary_name},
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
    /// It was replaced by force. What it held is in the history, or else in this file.
    Forced(Option<PathBuf>),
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
    /// It is left alone.
    Failed(io::Error),
}

/// What is at a path now.
struct Present {
    bytes: Vec<u8>,
    mode: u32,
    is_link: bool,
}

impl History {
    /// Restores each of the entry's files that can be. Their paths are relative to the project.
    pub fn restore(&self, entry: &Entry, options: RestoreOptions) -> Vec<(PathBuf, Restored)> {
        let mut contents = self.contents();
        let mut outcomes = Vec::new();
        for file in &entry.files {
            let outcome = self.restore_file(file, &mut contents, options).unwrap_or_else(Restored::Failed);
            outcomes.push((OsStr::from_bytes(&file.path).into(), outcome));
        }
        outcomes
    }

    fn restore_file(
        &self,
        file: &ChangedFile,
        contents: &mut Contents,
        options: RestoreOptions,
    ) -> io::Result<Restored> {
        let Some(before) = &file.before else { return Ok(Restored::Added) };
        if let Some(by_git) = self.only_by_git(file, before) {
            return Ok(by_git);
        }
        let path = self.inside_project(&file.path)?;
        let wanted = contents.read(before, u64::MAX)?;
        let present = read_present(&path)?;
        let mode = match (&before.source, &present) {
            // Git knows no more of a mode than whether the file can be run.
            (Source::Git { .. }, Some(now)) if !now.is_link && (now.mode ^ before.mode) & 0o100 == 0 => {
                now.mode
            }
            _ => before.mode,
        };
        let put = |bytes: &[u8]| {
            if options.dry_run { Ok(()) } else { put_in_place(&path, bytes, mode, before.is_link()) }
        };
        let Some(present) = present else { return put(&wanted).map(|()| Restored::Whole) };
        if present.bytes == wanted && present.is_link == before.is_link() {
            let has_mode = present.is_link || present.mode == mode;
            return if has_mode { Ok(Restored::Already) } else { put(&wanted).map(|()| Restored::Whole) };
        }
        let after = file.after.as_ref().and_then(|after| contents.read(after, u64::MAX).ok());
        if after.as_deref() == Some(&present.bytes) {
            return put(&wanted).map(|()| Restored::Whole);
        }
        let has_link = present.is_link || before.is_link();
        match after.filter(|_| !has_link).and_then(|after| merge(&after, &present.bytes, &wanted)) {
            Some(merged) if merged == present.bytes => Ok(Restored::Already),
            Some(merged) => put(&merged).map(|()| Restored::Merged),
            None if options.force => {
                let is_kept = self.object_path(ObjectId::of(&present.bytes)).exists();
                let backup = (!is_kept).then(|| unused_backup_name(&path));
                if let Some(backup) = backup.as_ref().filter(|_| !options.dry_run) {
                    put_in_place(backup, &present.bytes, present.mode, present.is_link)?;
                }
                put(&wanted)?;
                Ok(Restored::Forced(
                    backup.and_then(|backup| Some(backup.strip_prefix(&self.root).ok()?.into())),
                ))
            }
            None => Ok(Restored::Conflict),
        }
    }

    fn only_by_git(&self, file: &ChangedFile, version: &Version) -> Option<Restored> {
        let Source::Git { repository, blob } = &version.source else { return None };
        let work_tree = self.absolute(repository);
        let path = Path::new(OsStr::from_bytes(below(&file.path, repository)?));
        let is_converted = !version.is_link() && is_converted(&work_tree, path);
        is_converted.then(|| Restored::OnlyByGit { work_tree, path: path.into(), blob: blob.clone() })
    }

    /// A folder on the way may have become a file, or a link to somewhere else.
    fn inside_project(&self, path: &[u8]) -> io::Result<PathBuf> {
        let is_plain =
            Path::new(OsStr::from_bytes(path)).components().all(|part| matches!(part, Component::Normal(_)));
        let absolute = self.absolute(path);
        if !is_plain {
            return Err(io::Error::other("it is outside the project"));
        }
        for folder in absolute.ancestors().skip(1).take_while(|folder| *folder != self.root) {
            if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                let name = folder.strip_prefix(&self.root).unwrap_or(folder).display();
                return Err(io::Error::other(format!("{name} is no longer a folder; move it away first")));
            }
        }
        Ok(absolute)
    }
}

/// Whether the file on the disk differs from its blob, by a filter or by its line ends.
fn is_converted(work_tree: &Path, path: &Path) -> bool {
    let asking = ["check-attr", "-z", "filter", "ident", "working-tree-encoding", "eol", "text", "--"];
    let answer = output_of(work_tree, &[&asking.map(OsStr::new)[..], &[path.as_os_str()]].concat())
        .unwrap_or_default();
    // Each attribute comes as the path, its name and its value.
    let values = Vec::from_iter(answer.split(|&byte| byte == 0).skip(2).step_by(3));
    let [filter, ident, encoding, eol, text] = values[..] else { return false };
    let is_set = |value: &[u8]| value != b"unspecified" && value != b"unset";
    let setting = |name| output_of(work_tree, &["config", name]).unwrap_or_default();
    let gets_crlf =
        || setting("core.autocrlf") == b"true\n" || (is_set(text) && setting("core.eol") == b"crlf\n");
    [filter, ident, encoding].into_iter().any(is_set)
        || eol == b"crlf"
        || (eol != b"lf" && text != b"unset" && gets_crlf())
}

fn read_present(path: &Path) -> io::Result<Option<Present>> {
    let found = match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        found => found?,
    };
    let bytes = if found.is_symlink() {
        fs::read_link(path)?.into_os_string().into_vec()
    } else if found.is_file() {
        fs::read(path)?
    } else {
        return Err(io::Error::other("a folder, or something else that is no file, is in its place"));
    };
    Ok(Some(Present { bytes, mode: found.mode(), is_link: found.is_symlink() }))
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
