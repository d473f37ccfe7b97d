//! The library's face: an [`App`] that is set up, and the [`Host`] that it becomes.

mod announce;
mod app;
mod checks;
mod error;
mod runtime;

use std::{
    fmt,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

pub use app::App;
pub use error::{Error, ErrorKind};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    Action, Clients, Resource, ResourceHandle,
    resources::store::{Change, Existed},
};

/// A running server. Dropping it starts a shutdown, and does not wait for it.
#[must_use = "the server stops when its host is dropped"]
pub struct Host {
    address: SocketAddr,
    running: runtime::Running,
}

/// Where a client on this machine finds a server that listens on `address`.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

impl Host {
    /// The address that it listens on, with the port that was picked.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Registers a resource, or replaces the one of that name. A replacement keeps its place in
    /// the list, and ends the old one's subscriptions.
    pub async fn resource(&self, resource: Resource) -> Result<ResourceHandle, Error> {
        checks::name(&resource.descriptor.name)?;
        let handle = resource.handle();
        let had_room =
            self.running.parts.services.resources.upsert(resource).await.map_err(|_| Error::stopped())?;
        had_room.then_some(handle).ok_or_else(Error::too_many_resources)
    }

    /// Removes a resource, and ends its subscriptions. False if there was none of that name, or if
    /// it was published over HTTP and its store could not remove it, which is logged.
    pub async fn remove_resource(&self, name: &str) -> bool {
        let (parts, name) = (&self.running.parts, std::sync::Arc::<str>::from(name));
        let resources = &parts.services.resources;
        let was_owned = resources.is_owned(&name) && resources.remove(name.clone()).await.unwrap_or(false);
        // A published resource may also lie hidden behind an owned one.
        let deleted = parts.publisher.write(&name, Change::Delete).await;
        let deleted = deleted
            .inspect_err(|cause| tracing::warn!(?name, %cause, "the store could not remove a resource"));
        was_owned || matches!(deleted, Ok(Existed::Yes))
    }

    /// Registers an action, or replaces the one of that name. A replacement keeps its place in the
    /// list, and invocations of the old one run to their end.
    pub async fn action(&self, action: Action) -> Result<(), Error> {
        checks::action(action).map(|action| self.running.parts.services.actions.upsert(action))
    }

    /// Removes an action. False if there was none of that name.
    pub async fn remove_action(&self, name: &str) -> bool {
        self.running.parts.services.actions.remove(name)
    }

    /// The Agent Host Protocol clients, whose own files can be [watched](crate::Client::watch).
    pub fn clients(&self) -> Clients {
        Clients {
            connected: self.running.parts.services.clients.connected(),
            stopping: self.running.stopping.clone(),
            next: 0,
        }
    }

    /// Also speaks MCP on stdin and stdout, until stdin closes.
    #[cfg(feature = "mcp")]
    pub async fn serve_mcp_on_stdio(&self) -> Result<(), Error> {
        self.running.serve_mcp_on_stdio().await
    }

    /// Serves until SIGTERM or SIGINT, and then shuts down.
    pub async fn run(self) -> Result<(), Error> {
        let listen = |kind| {
            signal(kind)
                .map_err(|cause| Error::new(ErrorKind::Io, format!("cannot listen for signals: {cause}")))
        };
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        self.shutdown().await;
        Ok(())
    }

    /// Closes every session with 1001 and runs every cleanup. It takes under three seconds.
    pub async fn shutdown(self) {
        self.running.shutdown().await;
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Host").field("address", &self.address).finish_non_exhaustive()
    }
}
