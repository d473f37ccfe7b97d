//! `server.json`: how to reach a project's server, for as long as that holds the file's lock.

use std::{
    fs::{self, File, TryLockError},
    io::BufReader,
    net::SocketAddr,
    path::PathBuf,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::Project;
use crate::Outcome;

pub const FILE_NAME: &str = "server.json";

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub address: SocketAddr,
    pub token: String,
    pub pid: u32,
    /// Elsewhere the same number is another process.
    pub pid_namespace: Option<PathBuf>,
    pub build: Build,
}

/// Of two programs with one version, the one that was installed later is the newer.
#[derive(PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Build {
    version: (u64, u64, u64),
    installed: Option<SystemTime>,
}

impl Build {
    pub fn own() -> Outcome<Self> {
        let semver::Version { major, minor, patch, .. } = env!("CARGO_PKG_VERSION").parse()?;
        let installed =
            std::env::current_exe().and_then(fs::metadata).and_then(|program| program.modified()).ok();
        Ok(Self { version: (major, minor, patch), installed })
    }
}

pub fn own_pid_namespace() -> Option<PathBuf> {
    fs::read_link("/proc/self/ns/pid").ok()
}

impl Project {
    /// The record is locked before it can be seen, and is live until the file is closed.
    pub(super) fn announce(&self, record: &Record) -> Outcome<File> {
        let file = NamedTempFile::new_in(&self.state)?;
        file.as_file().lock()?;
        serde_json::to_writer(&file, record)?;
        Ok(file.persist(self.state.join(FILE_NAME))?)
    }

    pub(super) fn running(&self) -> Option<Record> {
        let file = File::open(self.state.join(FILE_NAME)).ok()?;
        matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
            .then(|| serde_json::from_reader(BufReader::new(file)).ok())?
    }
}
