//! `server.json`: how to reach a project's server, for as long as that holds the file's lock.

use std::{
    fs::{self, File, TryLockError},
    io::BufReader,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::{Outcome, address::Address};

const FILE_NAME: &str = "server.json";

#[derive(Serialize, Deserialize)]
pub struct ServerRecord {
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

impl ServerRecord {
    /// The record is locked before it can be seen, and is live until the file is closed.
    pub fn announce_in(&self, state: &Path) -> Outcome<File> {
        let file = NamedTempFile::new_in(state)?;
        file.as_file().lock()?;
        serde_json::to_writer(&file, self)?;
        Ok(file.persist(state.join(FILE_NAME))?)
    }

    pub fn into_address(self) -> Address {
        Address {
            base: format!("http://{}", self.address),
            authorization: Some(format!("Bearer {}", self.token)),
            proxy: None,
            is_of_project: true,
        }
    }

    pub fn live_in(state: &Path) -> Option<Self> {
        let file = File::open(state.join(FILE_NAME)).ok()?;
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => serde_json::from_reader(BufReader::new(file)).ok(),
            _ => None,
        }
    }
}
