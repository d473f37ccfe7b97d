//! A running server, as the application holds it.

use std::{fmt, net::SocketAddr, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};

use super::{Error, HostWatch, checks, runtime::Running};
use crate::{
    Action, ChangesPage, ChangesRequest, Clients, Resource, ResourceHandle, WatchRequest,
    access::Principal,
    core::Core,
    resources::store::{Change, Write, Written},
};

/// The application may do all that a client can.
const OWN: &Principal = &Principal::Publisher;

/// A running server. Its clones are the same server. Dropping the last one starts a shutdown, and
/// does not wait for it.
#[derive(Clone)]
#[must_use = "the server stops when its host is dropped"]
pub struct Host {
    address: SocketAddr,
    running: Arc<Running>,
}

impl Host {
    pub(super) fn new(address: SocketAddr, running: Running) -> Self {
        Self { address, running: Arc::new(running) }
    }

    fn core(&self) -> &Core {
        &self.running.parts.core
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        self.running.stopping.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::stopped()))
    }

    /// The address that it listens on, with the port that was picked.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// How long it has been since the last request or open session. Sessions are counted only when you
    /// call this, so the answer is as precise as your calls are frequent.
    pub fn idle_time(&self) -> std::time::Duration {
        self.running.parts.connections.idle_time()
    }

    /// Registers a resource, or replaces the one of that name. A replacement keeps its place in
    /// the list, and ends the old one's subscriptions, except for those that have `follow`.
    pub async fn resource(&self, resource: Resource) -> Result<ResourceHandle, Error> {
        checks::name(&resource.descriptor.name)?;
        let handle = resource.handle();
        let had_room = self.core().resources.upsert(resource).await.map_err(|_| Error::stopped())?;
        had_room.then_some(handle).ok_or_else(Error::too_many_resources)
    }

    /// Removes a resource, and ends its subscriptions. Returns false if no resource has that name. It
    /// also returns false, and logs the cause, if the store fails to remove a value that a client published.
    pub async fn remove_resource(&self, name: &str) -> bool {
        let parts = &self.running.parts;
        let name = std::sync::Arc::<str>::from(name);
        let resources = &parts.core.resources;
        let was_owned = resources.is_owned(&name) && resources.remove(name.clone()).await.unwrap_or(false);
        // A published resource may also lie hidden behind an owned one.
        let deleted = parts.core.publisher.write(OWN, Write::new(name.clone(), Change::Delete), None).await;
        let deleted = deleted.inspect_err(
            |cause| tracing::warn!(name = &*name, %cause, "the store could not remove a resource"),
        );
        was_owned || matches!(deleted, Ok(Written::Removed))
    }

    /// Registers an action, or replaces the one of that name. A replacement keeps its place in the
    /// list, and invocations of the old one run to their end.
    pub async fn action(&self, action: Action) -> Result<(), Error> {
        checks::action(action).map(|action| self.core().actions.upsert(action))
    }

    /// Removes an action. Returns false if no action has that name.
    pub async fn remove_action(&self, name: &str) -> bool {
        self.core().actions.remove(name)
    }

    /// The Agent Host Protocol clients, whose own files can be [watched](crate::Client::watch).
    pub fn clients(&self) -> Clients {
        Clients {
            connected: self.running.parts.clients.connected(),
            stopping: self.running.stopping.clone(),
            next: 0,
        }
    }

    /// Watches a path in a root, with the guarantee that a client's watch has. Every change made
    /// after this has returned is reported.
    pub async fn watch(&self, request: WatchRequest) -> Result<HostWatch, Error> {
        self.unless_stopped(HostWatch::start(&self.running, OWN, request.0)).await
    }

    /// The net changes to files and resources since a cursor, as `/changes` gives them.
    pub async fn changes(&self, request: ChangesRequest) -> Result<ChangesPage, Error> {
        self.unless_stopped(async {
            self.core().journal.changes(OWN, request).await.map_err(Error::of_journal)
        })
        .await
    }

    /// The net changes since a news reader last asked, as `POST /news` gives them. If you drop the
    /// future, the reader gets the same news next time.
    #[cfg(feature = "news")]
    pub async fn news(&self, request: crate::NewsRequest) -> Result<crate::News, Error> {
        let (news, receipt) = self
            .unless_stopped(async { self.core().news.ask(OWN, request).await.map_err(Error::of_news) })
            .await?;
        receipt.confirm();
        Ok(news)
    }

    /// Forgets a news reader. Returns false if no reader has that name.
    #[cfg(feature = "news")]
    pub async fn forget_reader(&self, name: &str) -> Result<bool, Error> {
        self.unless_stopped(async { self.core().news.forget(OWN, name).await.map_err(Error::of_news) }).await
    }

    /// Also speaks MCP on stdin and stdout, until stdin closes.
    #[cfg(feature = "mcp")]
    pub async fn serve_mcp_on_stdio(&self) -> Result<(), Error> {
        self.running.serve_mcp_on_stdio().await
    }

    /// Reads the files of keys and tokens again now. A change is found within a second even without this.
    pub fn reload_keys(&self) {
        self.running.parts.reload_keys.notify_one();
    }

    /// Serves until SIGTERM or SIGINT, or until a clone is shut down, and then shuts down. SIGHUP
    /// [reloads the keys](Self::reload_keys).
    pub async fn run(self) -> Result<(), Error> {
        let listen = |kind| signal(kind).map_err(|cause| Error::io("cannot listen for signals", cause));
        let mut terminate = listen(SignalKind::terminate())?;
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut hangup = listen(SignalKind::hangup())?;
        loop {
            tokio::select! {
                Some(()) = hangup.recv() => self.reload_keys(),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                () = self.running.stopping.cancelled() => break,
            }
        }
        self.shutdown().await;
        Ok(())
    }

    /// Closes every session with 1001 and runs every cleanup, for all clones. It takes under three seconds.
    pub async fn shutdown(self) {
        self.running.shutdown().await;
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Host").field("address", &self.address).finish_non_exhaustive()
    }
}
