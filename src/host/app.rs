//! What a host is to serve, and how.

use std::{fmt, net::ToSocketAddrs, path::PathBuf, time::Duration};

use indexmap::IndexMap;

use super::{Error, ErrorKind, Host, checks, runtime};
use crate::{
    Action, Polling, Resource, ResourceHandle, actions::Compiled, limits::RESOURCES,
    resources::store::Location,
};

pub(super) enum Secret {
    Given(String),
    InFile(PathBuf),
}

/// Collects resources, actions and options, and then [listens](Self::listen).
///
/// An app serves no files unless it is given a [root](Self::root).
#[must_use]
pub struct App {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) resources: IndexMap<String, Resource>,
    pub(super) actions: IndexMap<String, Compiled>,
    pub(super) files: Vec<(String, PathBuf)>,
    pub(super) roots: Vec<PathBuf>,
    pub(super) token: Option<Secret>,
    pub(super) publish_token: Option<Secret>,
    pub(super) origins: Vec<String>,
    pub(super) announce: bool,
    pub(super) workers: usize,
    pub(super) polling: Polling,
    pub(super) reconnect_grace: Duration,
    pub(super) stall_timeout: Duration,
    pub(super) max_sessions: usize,
    pub(super) journal_excludes: Vec<String>,
    pub(super) stores: Vec<Location>,
}

impl App {
    /// `id` is what a Tesseron gateway knows the app by: lower-case letters, digits and `_`,
    /// starting with a letter. `name` is for people.
    pub fn new(id: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            resources: IndexMap::new(),
            actions: IndexMap::new(),
            files: Vec::new(),
            roots: Vec::new(),
            token: None,
            publish_token: None,
            origins: Vec::new(),
            announce: false,
            workers: std::thread::available_parallelism().map_or(1, usize::from),
            polling: Polling::Auto,
            reconnect_grace: Duration::ZERO,
            stall_timeout: Duration::from_secs(30),
            max_sessions: 20_000,
            journal_excludes: ["**/.git", "**/node_modules", "**/target"].map(String::from).into(),
            stores: Vec::new(),
        }
    }

    /// Registers a resource. Fails if the name is taken.
    pub fn resource(&mut self, resource: Resource) -> Result<ResourceHandle, Error> {
        let (name, handle) = (resource.descriptor.name.to_string(), resource.handle());
        checks::name(&name)?;
        if self.resources.len() >= RESOURCES {
            return Err(Error::too_many_resources());
        }
        insert_new(&mut self.resources, "resource", name, resource).map(|()| handle)
    }

    /// Registers an action. Fails if the name is taken, or its schema cannot be used.
    pub fn action(&mut self, action: Action) -> Result<(), Error> {
        insert_new(&mut self.actions, "action", action.name.clone(), checks::action(action)?)
    }

    /// Serves a file as a resource: its JSON if the name ends in `.json`, and otherwise its text.
    pub fn file(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.files.push((name.into(), path.into()));
        self
    }

    /// Lets agents read and watch a folder. Nothing is ever written in it.
    pub fn root(mut self, folder: impl Into<PathBuf>) -> Self {
        self.roots.push(folder.into());
        self
    }

    /// Sets the token that agents present. Without one, only loopback can be listened on.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(Secret::Given(token.into())), ..self }
    }

    /// Reads the [token](Self::token) from a file, which must lie outside the roots.
    pub fn token_file(self, file: impl Into<PathBuf>) -> Self {
        Self { token: Some(Secret::InFile(file.into())), ..self }
    }

    /// Sets the token that publishers present. It also reads.
    pub fn publish_token(self, token: impl Into<String>) -> Self {
        Self { publish_token: Some(Secret::Given(token.into())), ..self }
    }

    /// Reads the [publishers' token](Self::publish_token) from a file, which must lie outside the roots.
    pub fn publish_token_file(self, file: impl Into<PathBuf>) -> Self {
        Self { publish_token: Some(Secret::InFile(file.into())), ..self }
    }

    /// Lets pages of a browser origin connect, such as `https://app.example.com`.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Whether to publish the manifest by which a Tesseron gateway on this machine finds the host.
    pub fn announce(self, announce: bool) -> Self {
        Self { announce, ..self }
    }

    /// Sets how many threads carry sessions. The default is one a core.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Sets where file changes are found by scanning.
    pub fn polling(self, polling: Polling) -> Self {
        Self { polling, ..self }
    }

    /// Keeps a dropped client's watches this long, for replay. The default is not at all.
    pub fn reconnect_grace(self, reconnect_grace: Duration) -> Self {
        Self { reconnect_grace, ..self }
    }

    /// Resets a peer that takes no bytes, or answers no ping, for this long. The default is 30 seconds.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout, ..self }
    }

    /// Refuses sessions beyond this many. The default is 20,000. The process's soft limit on
    /// descriptors is raised to fit, as far as its hard limit allows.
    pub fn max_sessions(self, max_sessions: usize) -> Self {
        Self { max_sessions, ..self }
    }

    /// Sets what the journal of changes leaves out, in place of `**/.git`, `**/node_modules` and `**/target`.
    pub fn journal_excludes(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { journal_excludes: patterns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Keeps resources that are published over HTTP in this folder, which must lie outside the roots.
    pub fn data(mut self, folder: impl Into<PathBuf>) -> Self {
        self.stores.push(Location::Disk(folder.into()));
        self
    }

    /// Shares resources that are published over HTTP with other replicas, through a JetStream
    /// key-value bucket. The URL may carry credentials, and may be a list with commas.
    #[cfg(feature = "nats")]
    pub fn nats(mut self, url: impl Into<String>, bucket: impl Into<String>) -> Self {
        self.stores.push(Location::Nats { url: url.into(), bucket: bucket.into() });
        self
    }

    /// Starts serving, on threads of the host's own. Port 0 picks a free one.
    ///
    /// It must be called within a Tokio runtime, on which readers and handlers will run.
    pub async fn listen(self, address: impl ToSocketAddrs) -> Result<Host, Error> {
        let address = checks::address(address, self.token.is_some())?;
        let running = runtime::start(self, Some(address)).await?;
        Ok(Host { address: running.address.unwrap_or(address), running })
    }

    /// Speaks MCP on stdin and stdout until stdin closes, without listening on any address.
    #[cfg(feature = "mcp")]
    pub async fn serve_mcp_on_stdio(self) -> Result<(), Error> {
        let running = runtime::start(self, None).await?;
        let served = running.serve_mcp_on_stdio().await;
        running.shutdown().await;
        served
    }
}

fn insert_new<T>(
    registered: &mut IndexMap<String, T>,
    kind: &str,
    name: String,
    item: T,
) -> Result<(), Error> {
    if registered.contains_key(&name) {
        return Err(Error::new(
            ErrorKind::DuplicateName,
            format!("the {kind} {name:?} is registered twice; give each its own name"),
        ));
    }
    registered.insert(name, item);
    Ok(())
}

impl fmt::Debug for App {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("App").field("id", &self.id).field("roots", &self.roots).finish_non_exhaustive()
    }
}
