//! The served folders, and the only way to reach what is in them.
//!
//! A request is resolved to a path with no links in it, and that path is then opened name by name
//! without following any. A link swapped in between the two makes the open fail.

pub mod files;
pub mod path;
mod resolve;
mod stamp;
pub mod uri;

use std::{
    ffi::OsStr,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

pub use path::RelPath;
pub use resolve::{Follow, Located};
use rustix::fs::{Mode, OFlags};
pub use stamp::{FileStamp, digest};

use crate::access::Principal;

/// Passing through a folder takes no permission to list it.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

#[derive(Debug, thiserror::Error)]
pub enum RootError {
    #[error("cannot serve {0:?}: {1}; name a folder that exists")]
    Unusable(PathBuf, #[source] io::Error),
    #[error("cannot serve \"/\", which is the whole machine; name the folders that agents need")]
    WholeMachine,
}

#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error("not a file: URI of this machine")]
    NotAFileUri,
    #[error("outside the served roots")]
    Outside,
    #[error("no such file or folder")]
    Missing,
    #[error("too many levels of symbolic links")]
    LinkLoop,
    #[error("the server has no permission to read it")]
    Unreadable,
    #[error("not a regular file")]
    NotAFile,
    #[error("not a folder")]
    NotAFolder,
    #[error("too large for the limit of 15 MiB on an outbound message")]
    TooLarge,
    #[error("{0}")]
    Io(io::Error),
}

impl From<rustix::io::Errno> for AccessError {
    fn from(errno: rustix::io::Errno) -> Self {
        use rustix::io::Errno;
        match errno {
            // `LOOP` is what an open that may not follow a link makes of one.
            Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG => Self::Missing,
            Errno::ACCESS | Errno::PERM => Self::Unreadable,
            other => Self::Io(other.into()),
        }
    }
}

pub struct Root {
    /// Absolute, and free of links when the server started.
    path: Vec<u8>,
}

impl Root {
    pub fn absolute(&self, path: &[u8]) -> PathBuf {
        let mut absolute = self.path.clone();
        if !path.is_empty() {
            absolute.push(b'/');
            absolute.extend_from_slice(path);
        }
        std::ffi::OsString::from_vec(absolute).into()
    }

    pub fn relative<'a>(&self, absolute: &'a Path) -> Option<&'a [u8]> {
        path::below(absolute.as_os_str().as_bytes(), &self.path)
    }

    pub fn uri(&self) -> String {
        uri::from_path(&self.path)
    }

    /// Opens whatever folder is at the root's path now. A kept handle would follow a moved one.
    pub fn open(&self) -> rustix::io::Result<OwnedFd> {
        rustix::fs::open(&self.path[..], PASS_THROUGH | FOLDER, Mode::empty())
    }
}

/// Opens the folder at `path` below `start`, to look up names in it.
pub fn pass_to(start: impl AsFd, path: &[u8]) -> rustix::io::Result<OwnedFd> {
    let step = |from: &dyn AsFd, name| rustix::fs::openat(from, name, PASS_THROUGH | FOLDER, Mode::empty());
    let mut names = path::names(path);
    let first = step(&start, names.next().unwrap_or(b"."))?;
    names.try_fold(first, |folder, name| step(&folder, name))
}

/// Opens the folder `name` in `parent`, to list it.
pub fn open_to_list(parent: impl AsFd, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat(parent, name, OFlags::RDONLY | FOLDER, Mode::empty())
}

#[derive(Default)]
pub struct Roots {
    /// No one of these lies in another.
    outermost: Vec<Arc<Root>>,
    /// Each root as the operator spelled it, made absolute, and where that leads.
    spellings: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Roots {
    pub fn new(folders: &[PathBuf]) -> Result<Self, RootError> {
        let mut roots = Self::default();
        for folder in folders {
            let unusable = |error| RootError::Unusable(folder.clone(), error);
            let real = folder.canonicalize().map_err(unusable)?;
            std::fs::read_dir(&real).map_err(unusable)?;
            if real.parent().is_none() {
                return Err(RootError::WholeMachine);
            }
            let spelled: PathBuf = std::path::absolute(folder).map_err(unusable)?.components().collect();
            roots.spellings.push((spelled.into_os_string().into_vec(), real.into_os_string().into_vec()));
        }
        let all = || roots.spellings.iter().map(|(_, real)| real);
        for real in all() {
            let is_nested = all().any(|other| other != real && path::below(real, other).is_some());
            if !is_nested && !roots.outermost.iter().any(|root| root.path == *real) {
                roots.outermost.push(Arc::new(Root { path: real.clone() }));
            }
        }
        Ok(roots)
    }

    pub fn outermost(&self) -> &[Arc<Root>] {
        &self.outermost
    }

    /// The roots' URIs, in the order given.
    pub fn uris(&self, principal: &Principal) -> Vec<String> {
        self.spellings
            .iter()
            .filter(|_| principal.is_admitted())
            .map(|(_, real)| uri::from_path(real))
            .collect()
    }

    /// The root that holds `path`, or would hold it if it were made.
    pub fn holder_of(&self, path: &Path) -> Option<PathBuf> {
        let absolute = std::path::absolute(path).ok()?;
        let mut real = PathBuf::new();
        for component in absolute.components() {
            match component {
                std::path::Component::ParentDir => drop(real.pop()),
                name => real.push(name),
            }
            real = real.canonicalize().unwrap_or(real);
        }
        let (index, _) = self.containing(real.as_os_str().as_bytes())?;
        Some(OsStr::from_bytes(&self.outermost[index].path).into())
    }

    fn containing<'a>(&self, absolute: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let mut roots = self.outermost.iter().enumerate();
        roots.find_map(|(index, root)| Some((index, path::below(absolute, &root.path)?)))
    }
}
