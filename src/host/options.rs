//! All that an [`App`](crate::App) has been told, as plain data.

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;

use crate::{
    Polling, Resource,
    actions::Compiled,
    common::limits::{ALL_UNSENT_BYTES, STORED_BYTES, WRITTEN_FILE_BYTES},
    resources::store::Location,
};

pub enum Secret {
    Given(Vec<u8>),
    InFile(PathBuf),
}

pub struct Options {
    pub id: String,
    pub name: String,
    pub resources: IndexMap<String, Resource>,
    /// What their names and descriptions take in a list.
    pub list_bytes: usize,
    pub actions: IndexMap<String, Compiled>,
    pub files: Vec<(String, PathBuf)>,
    pub roots: Vec<PathBuf>,
    pub token: Option<Secret>,
    pub publish_token: Option<Secret>,
    pub signing_keys: Vec<Secret>,
    pub key_sets: Vec<Secret>,
    pub audience: Option<String>,
    pub issuer: Option<String>,
    pub max_share: u8,
    pub is_writable: bool,
    pub max_upload: u64,
    pub attached: Vec<String>,
    pub origins: Vec<String>,
    pub announce: bool,
    pub workers: usize,
    pub polling: Polling,
    pub reconnect_grace: Duration,
    pub stall_timeout: Duration,
    pub max_sessions: Option<usize>,
    pub journal_excludes: Vec<String>,
    pub stores: Vec<Location>,
    #[cfg(feature = "nats")]
    pub nats_credentials: Option<PathBuf>,
    /// Only a project's own server has this.
    #[cfg(feature = "news")]
    pub project: Option<crate::project::hooks::ProjectSetup>,
    pub max_stored: usize,
    pub max_unsent: usize,
}

impl Options {
    pub fn new(id: String, name: String) -> Self {
        Self {
            id,
            name,
            resources: IndexMap::new(),
            list_bytes: 0,
            actions: IndexMap::new(),
            files: Vec::new(),
            roots: Vec::new(),
            token: None,
            publish_token: None,
            signing_keys: Vec::new(),
            key_sets: Vec::new(),
            audience: None,
            issuer: None,
            max_share: 50,
            is_writable: false,
            max_upload: WRITTEN_FILE_BYTES,
            attached: Vec::new(),
            origins: Vec::new(),
            announce: false,
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            polling: Polling::Auto,
            reconnect_grace: Duration::ZERO,
            stall_timeout: Duration::from_secs(30),
            max_sessions: None,
            journal_excludes: ["**/.git", "**/node_modules", "**/target"].map(String::from).into(),
            stores: Vec::new(),
            #[cfg(feature = "nats")]
            nats_credentials: None,
            #[cfg(feature = "news")]
            project: None,
            max_stored: STORED_BYTES,
            max_unsent: ALL_UNSENT_BYTES,
        }
    }
}
