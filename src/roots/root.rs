//! One served folder.

use std::{
    ffi::OsStr,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::{Mutex, RwLock};
use rustix::{
    fs::{FileType, Mode},
    io::Errno,
};

use super::{
    FileStamp,
    mounts::{MountTable, Mounts},
    open::{FOLDER, PASS_THROUGH},
    uri,
};

/// Files that agents must never be able to read.
pub type Secrets = Arc<Mutex<Vec<PathBuf>>>;

pub struct Root {
    /// As the operator spelled it, made absolute.
    pub(super) configured: PathBuf,
    place: RwLock<RootLocation>,
    /// Present if the root goes wherever the links in its configured path are pointed.
    movable: Option<Secrets>,
    mount_table: Mutex<MountTable>,
}

struct RootLocation {
    /// Absolute, and free of links when it was last looked at.
    path: Arc<Path>,
    /// False while the links lead nowhere, or to a folder that must not be served.
    is_served: bool,
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

impl Root {
    pub(super) fn new(configured: PathBuf, real: &Path, movable: Option<Secrets>) -> Self {
        let place = RootLocation { path: real.into(), is_served: true }.into();
        Self { configured, place, movable, mount_table: MountTable::open().into() }
    }

    /// A root at a path that has no links in it.
    #[cfg(feature = "news")]
    pub fn fixed(path: &Path) -> Self {
        Self::new(path.into(), path, None)
    }

    pub fn path(&self) -> Arc<Path> {
        self.place.read().path.clone()
    }

    pub fn absolute(&self, path: &[u8]) -> PathBuf {
        match path {
            [] => self.path().to_path_buf(),
            _ => self.path().join(OsStr::from_bytes(path)),
        }
    }

    /// As the operator spelled it.
    pub fn uri(&self) -> String {
        uri::from_path(bytes(&self.configured))
    }

    /// The absolute paths by which `path` is known.
    pub fn absolute_paths(&self, path: &[u8]) -> Vec<Vec<u8>> {
        let join =
            |root: &Path| if path.is_empty() { bytes(root).into() } else { [bytes(root), path].join(&b'/') };
        vec![join(&self.configured), join(&self.path())]
    }

    /// Follows the links in its configured path again. Blocks on the disk.
    pub fn refresh(&self) {
        let Some(secrets) = &self.movable else { return };
        // Held throughout, so that an older look cannot overwrite a newer one.
        let secrets = secrets.lock();
        let real = self.configured.canonicalize().ok();
        let is_safe = |real: &PathBuf| {
            real.parent().is_some() && !secrets.iter().any(|secret| secret.starts_with(real))
        };
        let mut place = self.place.write();
        if place.is_served && real.as_ref().is_some_and(|real| !is_safe(real)) {
            tracing::warn!(
                root = &*self.configured.to_string_lossy(),
                "a root is not served while it leads to / or to the server's own files"
            );
        }
        match real.filter(is_safe) {
            Some(real) => *place = RootLocation { path: real.into(), is_served: true },
            None => place.is_served = false,
        }
    }

    /// The links in its configured path. One that was pointed elsewhere and back has a new stamp.
    pub fn link_stamps(&self) -> Vec<FileStamp> {
        if self.movable.is_none() || *self.path() == *self.configured {
            return Vec::new();
        }
        let stats = self.configured.ancestors().filter_map(|path| rustix::fs::lstat(path).ok());
        let links = stats.filter(|stat| FileType::from_raw_mode(stat.st_mode).is_symlink());
        links.map(|stat| FileStamp::of(&stat)).collect()
    }

    pub fn mounts(&self) -> Mounts {
        self.mount_table.lock().below(bytes(&self.path()))
    }

    /// Opens whatever folder is at the root's path now. A kept handle would follow a moved one.
    pub fn open(&self) -> rustix::io::Result<OwnedFd> {
        let path = Some(&*self.place.read()).filter(|place| place.is_served).map(|place| place.path.clone());
        rustix::fs::open(&*path.ok_or(Errno::NOENT)?, PASS_THROUGH | FOLDER, Mode::empty())
    }
}
