//! A connected client as the application sees it, to watch that client's own files.

use std::{
    collections::BTreeMap,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use actix::Recipient;
use futures_util::Stream;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot, watch};

use crate::watch::{FileChange, WatchRequest};

/// What the application asks of a client's session.
#[derive(actix::Message)]
#[rtype("()")]
pub enum ClientEvent {
    Watch(Box<WatchRequest>, Asker),
    Unwatch(Arc<str>),
}

pub type Asker = oneshot::Sender<Result<ClientWatch, ClientError>>;
pub(super) type Batch = Result<(Vec<FileChange>, OwnedSemaphorePermit), ClientError>;

/// Why a client's files are not, or no longer, watched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The client answered with an error.
    #[error("the client refused with {code}: {message:?}")]
    #[non_exhaustive]
    Refused {
        /// The JSON-RPC error code.
        code: i32,
        /// The client's own words.
        message: String,
    },
    /// The client's connection ended.
    #[error("the client disconnected")]
    Disconnected,
    /// The client sent something that the protocol does not allow.
    #[error("the client broke the protocol: {0:?}")]
    Malformed(String),
    /// The client sent changes faster than they were taken.
    #[error("over the limit of 16 MiB of unread changes")]
    Lagged,
}

/// The Agent Host Protocol clients of a host: those that are connected, then each that connects.
#[derive(Debug)]
pub struct Clients {
    pub(crate) connected: watch::Receiver<BTreeMap<u64, Client>>,
    pub(crate) stopping: tokio_util::sync::CancellationToken,
    pub(crate) next: u64,
}

impl Clients {
    /// The next client, or `None` once the host has stopped. A client that reconnects comes again.
    pub async fn next(&mut self) -> Option<Client> {
        let arrival = self.connected.wait_for(|connected| connected.range(self.next..).next().is_some());
        let connected = self.stopping.run_until_cancelled(arrival).await?.ok()?;
        let (key, client) = connected.range(self.next..).next()?;
        self.next = key + 1;
        Some(client.clone())
    }
}

/// One connection of an Agent Host Protocol client.
#[derive(Clone)]
pub struct Client {
    pub(super) id: Arc<str>,
    pub(super) session: Recipient<ClientEvent>,
}

impl Client {
    /// The `clientId` that it chose for itself. It is not authentication.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Asks the client to watch its own files. This waits for as long as the client stays silent.
    pub async fn watch(&self, request: WatchRequest) -> Result<ClientWatch, ClientError> {
        let (answer, answered) = oneshot::channel();
        self.session.do_send(ClientEvent::Watch(Box::new(request), answer));
        answered.await.unwrap_or(Err(ClientError::Disconnected))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").field("id", &self.id).finish_non_exhaustive()
    }
}

/// The batches of changes that a client reports. It ends after an error. Dropping it unsubscribes.
pub struct ClientWatch {
    pub(super) channel: Arc<str>,
    pub(super) batches: Option<mpsc::UnboundedReceiver<Batch>>,
    pub(super) session: Recipient<ClientEvent>,
}

impl ClientWatch {
    /// The next batch.
    pub async fn next(&mut self) -> Option<Result<Vec<FileChange>, ClientError>> {
        futures_util::StreamExt::next(self).await
    }
}

impl Stream for ClientWatch {
    type Item = Result<Vec<FileChange>, ClientError>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(batches) = &mut self.batches else { return Poll::Ready(None) };
        let batch = task::ready!(batches.poll_recv(task)).unwrap_or(Err(ClientError::Disconnected));
        self.batches.take_if(|_| batch.is_err());
        Poll::Ready(Some(batch.map(|(changes, _)| changes)))
    }
}

impl Drop for ClientWatch {
    fn drop(&mut self) {
        self.session.do_send(ClientEvent::Unwatch(self.channel.clone()));
    }
}

impl fmt::Debug for ClientWatch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ClientWatch").field("channel", &self.channel).finish_non_exhaustive()
    }
}
