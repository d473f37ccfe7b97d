//! What a host is to serve, and how.

use std::{fmt, net::ToSocketAddrs, path::PathBuf, time::Duration};

use super::{
    Error, Host, checks,
    options::{Options, Secret},
    runtime,
};
use crate::{Action, Polling, Resource, ResourceHandle, resources::store::Location};

/// Collects resources, actions and options, and then [listens](Self::listen).
///
/// An app serves no files unless it is given a [root](Self::root).
#[must_use]
pub struct App(Options);

impl App {
    /// `id` is what a Tesseron gateway knows the app by: lower-case letters, digits and `_`,
    /// starting with a letter. `name` is for people.
    pub fn new(id: impl Into<String>, name: impl Into<String>) -> Self {
        Self(Options::new(id.into(), name.into()))
    }

    fn with(mut self, set: impl FnOnce(&mut Options)) -> Self {
        set(&mut self.0);
        self
    }

    /// Registers a resource. Fails if the name is taken.
    pub fn resource(&mut self, resource: Resource) -> Result<ResourceHandle, Error> {
        let handle = resource.handle();
        checks::add_resource(&mut self.0, resource).map(|()| handle)
    }

    /// Registers an action. Fails if the name is taken, or its schema cannot be used.
    pub fn action(&mut self, action: Action) -> Result<(), Error> {
        checks::insert_new(&mut self.0.actions, "action", action.name.clone(), checks::action(action)?)
    }

    /// Serves a file as a resource: its JSON if the name ends in `.json`, and otherwise its text.
    pub fn file(self, name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.with(|options| options.files.push((name.into(), path.into())))
    }

    /// Lets agents read and watch a folder. They can change its files only if you make it [writable](Self::writable).
    pub fn root(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|options| options.roots.push(folder.into()))
    }

    /// Sets the read token, which agents present. Without a token, the host listens only on a loopback address.
    pub fn token(self, token: impl Into<String>) -> Self {
        self.with(|options| options.token = Some(Secret::Given(token.into().into_bytes())))
    }

    /// Reads the [token](Self::token) from a file, which must lie outside the roots.
    pub fn token_file(self, file: impl Into<PathBuf>) -> Self {
        self.with(|options| options.token = Some(Secret::InFile(file.into())))
    }

    /// Sets the publish token, which allows publishing as well as reading.
    pub fn publish_token(self, token: impl Into<String>) -> Self {
        self.with(|options| options.publish_token = Some(Secret::Given(token.into().into_bytes())))
    }

    /// Reads the [publish token](Self::publish_token) from a file, which must lie outside the roots.
    pub fn publish_token_file(self, file: impl Into<PathBuf>) -> Self {
        self.with(|options| options.publish_token = Some(Secret::InFile(file.into())))
    }

    /// Connects to a Tesseron app, and serves its resources and actions as `{app id}__{name}`. `app` is a
    /// `ws://` URL, or a name in `~/.tesseron/instances`. The host waits for the app, and reconnects when it restarts.
    pub fn attach(self, app: impl Into<String>) -> Self {
        self.with(|options| options.attached.push(app.into()))
    }

    /// Accepts [scoped tokens](crate::ScopedToken) that are signed with this key, of at least 32
    /// bytes. Give several to rotate them. Every caller then needs some token.
    pub fn signing_key(self, key: impl Into<Vec<u8>>) -> Self {
        self.with(|options| options.signing_keys.push(Secret::Given(key.into())))
    }

    /// Reads a [signing key](Self::signing_key) from a file, which must lie outside the roots. A final newline is ignored.
    pub fn signing_key_file(self, file: impl Into<PathBuf>) -> Self {
        self.with(|options| options.signing_keys.push(Secret::InFile(file.into())))
    }

    /// Accepts scoped tokens that are signed with RS256, ES256 or EdDSA by a key of this JWKS. The file must
    /// lie outside the roots. Like the other files of keys and tokens, it is read again when it changes.
    pub fn jwks_file(self, file: impl Into<PathBuf>) -> Self {
        self.with(|options| options.key_sets.push(Secret::InFile(file.into())))
    }

    /// Accepts only scoped tokens that have this `aud`. By default, a token with an `aud` is refused.
    pub fn audience(self, audience: impl Into<String>) -> Self {
        self.with(|options| options.audience = Some(audience.into()))
    }

    /// Accepts only scoped tokens that have this `iss`.
    pub fn issuer(self, issuer: impl Into<String>) -> Self {
        self.with(|options| options.issuer = Some(issuer.into()))
    }

    /// Sets the percentage of each limit that one tenant (a token's `sub`) may hold. The default is 50.
    pub fn max_share(self, percent: u8) -> Self {
        self.with(|options| options.max_share = percent)
    }

    /// Allows changes to the files in the roots, by callers that may publish everything or have a write grant.
    pub fn writable(self, is_writable: bool) -> Self {
        self.with(|options| options.is_writable = is_writable)
    }

    /// Limits the bytes of a file that is written, or of a copy. The default is 1 GiB.
    pub fn max_upload(self, bytes: u64) -> Self {
        self.with(|options| options.max_upload = bytes)
    }

    /// Lets pages of a browser origin connect, such as `https://app.example.com`.
    pub fn allow_origin(self, origin: impl Into<String>) -> Self {
        self.with(|options| options.origins.push(origin.into()))
    }

    /// Sets whether to write a manifest, so that a Tesseron gateway on this machine finds the host.
    pub fn announce(self, announce: bool) -> Self {
        self.with(|options| options.announce = announce)
    }

    /// Sets the number of threads that serve sessions. The default is one per core.
    pub fn workers(self, workers: usize) -> Self {
        self.with(|options| options.workers = workers)
    }

    /// Sets when file changes are found by rescanning, instead of by the operating system's events.
    pub fn polling(self, polling: Polling) -> Self {
        self.with(|options| options.polling = polling)
    }

    /// Keeps a disconnected client's watches this long, so that it can replay what it missed. The default is zero.
    pub fn reconnect_grace(self, reconnect_grace: Duration) -> Self {
        self.with(|options| options.reconnect_grace = reconnect_grace)
    }

    /// Disconnects a client that takes no bytes, or answers no ping, for this long. The default is 30 seconds.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        self.with(|options| options.stall_timeout = stall_timeout)
    }

    /// Refuses sessions beyond this many. The default is 20,000. The process's soft limit on
    /// descriptors is raised to fit, as far as its hard limit allows.
    pub fn max_sessions(self, max_sessions: usize) -> Self {
        self.with(|options| options.max_sessions = Some(max_sessions))
    }

    /// Limits the bytes of all values that clients publish, taken together. The default is 512 MiB.
    pub fn max_stored(self, bytes: usize) -> Self {
        self.with(|options| options.max_stored = bytes)
    }

    /// Limits the bytes of large replies that clients have not taken yet. Further ones wait. The default is 256 MiB.
    pub fn max_unsent(self, bytes: usize) -> Self {
        self.with(|options| options.max_unsent = bytes)
    }

    /// Sets what the journal of changes leaves out, instead of `**/.git`, `**/node_modules` and `**/target`.
    pub fn journal_excludes(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.journal_excludes = patterns.into_iter().map(Into::into).collect())
    }

    /// Keeps the resources that clients publish in this folder, which must lie outside the roots.
    pub fn data(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|options| options.stores.push(Location::Disk(folder.into())))
    }

    /// Shares the resources that clients publish with other replicas, through a JetStream
    /// key-value bucket. The URL may carry credentials, and may be a list with commas.
    #[cfg(feature = "nats")]
    pub fn nats(self, url: impl Into<String>, bucket: impl Into<String>) -> Self {
        self.with(|options| options.stores.push(Location::Nats { url: url.into(), bucket: bucket.into() }))
    }

    /// Signs in to NATS with a credentials file, or a file that holds an nkey's seed. It must lie
    /// outside the roots.
    #[cfg(feature = "nats")]
    pub fn nats_credentials(self, file: impl Into<PathBuf>) -> Self {
        self.with(|options| options.nats_credentials = Some(file.into()))
    }

    /// Makes this a project's own server, which answers hooks and keeps a history.
    #[cfg(feature = "news")]
    #[doc(hidden)]
    pub fn project(self, setup: crate::project::hooks::ProjectSetup) -> Self {
        self.with(|options| options.project = Some(setup))
    }

    /// Starts serving, on threads of the host's own. Port 0 picks a free one.
    ///
    /// It must be called within a Tokio runtime, on which read functions and handlers will run.
    pub async fn listen(self, address: impl ToSocketAddrs) -> Result<Host, Error> {
        let needs_token =
            self.0.token.is_some() || !self.0.signing_keys.is_empty() || !self.0.key_sets.is_empty();
        let address = checks::address(address, needs_token)?;
        let running = runtime::start(self.0, Some(address)).await?;
        Ok(Host::new(running.address.unwrap_or(address), running))
    }

    /// Speaks MCP on stdin and stdout until stdin closes, without listening on any address.
    #[cfg(feature = "mcp")]
    pub async fn serve_mcp_on_stdio(self) -> Result<(), Error> {
        let running = runtime::start(self.0, None).await?;
        let served = running.serve_mcp_on_stdio().await;
        running.shutdown().await;
        served
    }
}

impl fmt::Debug for App {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("App").field("id", &self.0.id).field("roots", &self.0.roots).finish_non_exhaustive()
    }
}
