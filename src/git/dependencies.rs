//! Files that something was read from, and that no watch covers.

use std::path::{Path, PathBuf};

use crate::roots::FileStamp;

#[derive(Default)]
pub struct Dependencies(Vec<Dependency>);

struct Dependency {
    path: PathBuf,
    stamp: Option<FileStamp>,
    /// It was read so soon after a write that another could leave the stamp as it is.
    is_racy: bool,
}

impl Dependencies {
    /// To be called before the file is read. True if it is one that can be, unlike a FIFO.
    pub fn add(&mut self, path: &Path) -> bool {
        let stamp = FileStamp::at(path);
        self.0.push(Dependency {
            path: path.into(),
            stamp,
            is_racy: stamp.is_some_and(|stamp| stamp.is_racy()),
        });
        stamp.is_some_and(|stamp| stamp.is_file())
    }

    pub fn may_have_changed(&self) -> bool {
        self.0.iter().any(|Dependency { path, stamp, is_racy }| *is_racy || FileStamp::at(path) != *stamp)
    }
}
