//! Reading and replacing a project's files. A new file is written under another name first, so that no file is
//! ever half written, and so that a command knows that all of its files fit before it changes the first.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use rustix::fs::{Access, FileType};

use crate::roots::{
    FileStamp, RelPath, Root,
    path::{ancestors, temporary_name_for},
    reader::{FileBytes, FileReader, Reading},
};

/// What a file holds. A link holds its target.
#[derive(Clone)]
pub struct Content {
    pub bytes: Bytes,
    /// With the kind of file, as `stat` has it.
    pub mode: u32,
}

impl Content {
    pub fn is_link(&self) -> bool {
        FileType::from_raw_mode(self.mode as _).is_symlink()
    }

    /// Whether two states of a path have the same content. A mode is not content.
    pub fn is_same(one: Option<&Self>, other: Option<&Self>) -> bool {
        one.map(|one| (one.is_link(), &one.bytes)) == other.map(|other| (other.is_link(), &other.bytes))
    }
}

/// What is at a path now.
#[derive(Default)]
pub struct Present {
    /// `None` if there is no file.
    pub content: Option<Content>,
    /// Changes whenever the file does.
    pub identity: Option<u64>,
}

/// The folder that a command writes to.
#[derive(Clone)]
pub struct ProjectFiles {
    pub folder: PathBuf,
    root: Arc<Root>,
}

/// A change of one file that is ready to be made. If it is dropped, nothing is left of it.
pub struct Staged {
    pub path: RelPath,
    /// The new file and its identity. `None` for a deletion.
    new_file: Option<(PathBuf, u64)>,
    /// The identity of the file that the change was worked out for.
    replaces: Option<u64>,
}

impl Staged {
    pub fn identity(&self) -> Option<u64> {
        self.new_file.as_ref().map(|(_, identity)| *identity)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((file, _)) = &self.new_file {
            let _ = fs::remove_file(file);
        }
    }
}

pub fn as_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

impl ProjectFiles {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), root: Arc::new(Root::fixed(folder)) }
    }

    pub fn absolute(&self, path: &[u8]) -> PathBuf {
        self.root.absolute(path)
    }

    /// `None` if there is no file, or it cannot be reached.
    pub fn stamp_of(&self, path: &[u8]) -> Option<FileStamp> {
        match FileReader::new(self.root.clone()).read(path, 0) {
            Reading::Present(stamp, _) => Some(stamp),
            _ => None,
        }
    }

    pub fn read(&self, path: &[u8]) -> io::Result<Present> {
        if !as_path(path).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other("it is outside the project"));
        }
        match FileReader::new(self.root.clone()).read(path, u64::MAX) {
            Reading::Present(stamp, FileBytes::Read(bytes)) => {
                let content = Content { bytes: bytes.into(), mode: stamp.mode };
                Ok(Present { content: Some(content), identity: Some(stamp.identity()) })
            }
            Reading::Present(_, FileBytes::Changing) => {
                Err(io::Error::other("something keeps writing to it"))
            }
            Reading::Present(..) => Err(io::Error::other("it cannot be read")),
            Reading::Absent => Ok(Present::default()),
            Reading::Unreachable(cause) => Err(cause.into()),
        }
    }

    /// Fails unless a file can be put at the path once the files that are `deleted` are gone.
    ///
    /// A folder on the way may have become a file, or a link to somewhere else.
    pub fn check_way(&self, path: &[u8], is_deleted: &dyn Fn(&[u8]) -> bool) -> io::Result<()> {
        for folder in Vec::from_iter(ancestors(path).skip(1)).into_iter().rev() {
            if self.absolute(folder).symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                if is_deleted(folder) {
                    return Ok(());
                }
                let name = as_path(folder).display();
                return Err(io::Error::other(format!("{name} is no longer a folder; move it away first")));
            }
        }
        let is_taken = self.stamp_of(path).is_none() && self.absolute(path).symlink_metadata().is_ok();
        if is_taken && !self.holds_only(&path.into(), is_deleted) {
            return Err(io::Error::other("a folder, or something else that is no file, is in its place"));
        }
        Ok(())
    }

    fn holds_only(&self, folder: &RelPath, is_deleted: &dyn Fn(&[u8]) -> bool) -> bool {
        let Ok(mut names) = self.absolute(folder).read_dir() else { return false };
        names.all(|name| {
            let Ok(name) = name else { return false };
            let path = folder.join(name.file_name().as_bytes());
            let is_folder = name.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder { self.holds_only(&path, is_deleted) } else { is_deleted(&path) }
        })
    }

    /// The innermost folder on the way to the path that exists, and is reached through no link.
    fn existing_folder_above(&self, path: &[u8]) -> PathBuf {
        let mut folder = self.folder.clone();
        for name in as_path(path).parent().into_iter().flatten() {
            if !folder.join(name).symlink_metadata().is_ok_and(|found| found.is_dir()) {
                break;
            }
            folder.push(name);
        }
        folder
    }

    /// `replaces` is the identity of the file that is there. Without content, that file is to be deleted.
    pub fn stage(
        &self,
        path: &RelPath,
        content: Option<&Content>,
        replaces: Option<u64>,
    ) -> io::Result<Staged> {
        let mut staged = Staged { path: path.clone(), new_file: None, replaces };
        let folder = self.existing_folder_above(path);
        let Some(content) = content else {
            rustix::fs::access(folder, Access::WRITE_OK)?;
            return Ok(staged);
        };
        // The name is the same each time, so that a command which is run again clears up after one that was killed.
        let name = temporary_name_for(path);
        for above in folder.ancestors().take_while(|above| above.starts_with(&self.folder)) {
            let _ = fs::remove_file(above.join(as_path(&name)));
        }
        let file = folder.join(as_path(&name));
        let owner = self.absolute(path).metadata().or_else(|_| folder.metadata());
        match write_new(&file, content, owner.ok()) {
            Ok(stamp) => staged.new_file = Some((file, stamp.identity())),
            Err(cause) => {
                let _ = fs::remove_file(file);
                return Err(cause);
            }
        }
        Ok(staged)
    }

    pub fn check_unchanged(&self, staged: &Staged) -> io::Result<()> {
        if self.stamp_of(&staged.path).map(|stamp| stamp.identity()) != staged.replaces {
            return Err(io::Error::other("it has changed just now"));
        }
        Ok(())
    }

    /// Makes the change at once, or not at all. A deletion also removes the folders that it leaves empty.
    pub fn commit(&self, mut staged: Staged) -> io::Result<()> {
        self.check_unchanged(&staged)?;
        let path = self.absolute(&staged.path);
        let Some((file, _)) = &staged.new_file else {
            fs::remove_file(&path)?;
            self.remove_empty_folders_above(&staged.path);
            return Ok(());
        };
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        remove_if_only_folders(&path);
        fs::rename(file, &path)?;
        staged.new_file = None;
        Ok(())
    }

    fn remove_empty_folders_above(&self, path: &[u8]) {
        // The user's shell would be left in a folder that is gone.
        let here = std::env::current_dir().unwrap_or_default();
        for folder in ancestors(path).skip(1).map(|folder| self.absolute(folder)) {
            if folder == self.folder || folder == here || fs::remove_dir(folder).is_err() {
                break;
            }
        }
    }
}

fn remove_if_only_folders(path: &Path) {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        for inside in path.read_dir().into_iter().flatten().flatten() {
            remove_if_only_folders(&inside.path());
        }
        let _ = fs::remove_dir(path);
    }
}

fn write_new(path: &Path, content: &Content, owner: Option<fs::Metadata>) -> io::Result<FileStamp> {
    if content.is_link() {
        std::os::unix::fs::symlink(as_path(&content.bytes), path)?;
    } else {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(&content.bytes)?;
        // Run by root, a command must not take a user's file from that user.
        if let Some(owner) = owner {
            let _ = std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()));
        }
        file.set_permissions(Permissions::from_mode(content.mode & 0o7777))?;
    }
    Ok(FileStamp::of(&rustix::fs::lstat(path)?))
}
