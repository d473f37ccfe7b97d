//! The other direction: the server watches a connected client's files.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    pin::Pin,
    sync::Arc,
    task::{self, Poll},
};

use futures_util::Stream;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use super::{
    Items, ROOT_CHANNEL,
    actions::Action,
    watches::{Channel, CreateParams},
};
use crate::{
    failure::ActionError,
    limits::MIB,
    protocol::{Conversation, Event, Mail, conversation::Handled, peer::Asked, rpc::Params},
    watch::FileChange,
};

const UNREAD_BYTES: usize = 16 * MIB;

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

/// What to watch on a client.
#[derive(Clone, Debug)]
#[must_use]
pub struct WatchRequest {
    uri: String,
    recursive: bool,
    includes: Vec<String>,
    excludes: Vec<String>,
}

impl WatchRequest {
    /// Watches a file, or a folder and its direct children.
    pub fn new(uri: impl Into<String>) -> Self {
        Self { uri: uri.into(), recursive: false, includes: Vec::new(), excludes: Vec::new() }
    }

    /// Watches all that is below the folder.
    pub fn recursive(self) -> Self {
        Self { recursive: true, ..self }
    }

    /// Reports only what matches this glob or path, or another that is included.
    pub fn include(mut self, pattern: impl Into<String>) -> Self {
        self.includes.push(pattern.into());
        self
    }

    /// Leaves out what matches this glob or path.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.excludes.push(pattern.into());
        self
    }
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
    pub(super) mail: Mail,
}

impl Client {
    /// The `clientId` that it chose for itself. It is not authentication.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Asks the client to watch its own files. This waits for as long as the client stays silent.
    pub async fn watch(&self, request: WatchRequest) -> Result<ClientWatch, ClientError> {
        let (answer, answered) = oneshot::channel();
        self.mail.do_send(Event::WatchClient(Box::new(Request { request, answer })));
        answered.await.unwrap_or(Err(ClientError::Disconnected))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").field("id", &self.id).finish_non_exhaustive()
    }
}

type Batch = Result<(Vec<FileChange>, OwnedSemaphorePermit), ClientError>;

/// The batches of changes that a client reports. It ends after an error. Dropping it unsubscribes.
#[derive(Debug)]
pub struct ClientWatch {
    channel: Arc<str>,
    batches: Option<mpsc::UnboundedReceiver<Batch>>,
    mail: Mail,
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
        self.mail.do_send(Event::UnwatchClient(self.channel.clone()));
    }
}

type Answer = oneshot::Sender<Result<ClientWatch, ClientError>>;

pub struct Request {
    request: WatchRequest,
    answer: Answer,
}

pub enum Stage {
    Creating(Answer),
    Subscribing(Answer, ClientWatch),
}

/// Kept by the session, so that no other client can reach these channels.
#[derive(Default)]
pub struct State(HashMap<Arc<str>, (mpsc::UnboundedSender<Batch>, Arc<Semaphore>)>);

#[derive(Deserialize)]
pub struct ClientAction<'a> {
    channel: String,
    #[serde(borrow)]
    action: &'a RawValue,
}

impl Conversation {
    pub(in crate::protocol) fn watch_client(&mut self, Request { request, answer }: Request) {
        let wrapped = |items: Vec<String>| (!items.is_empty()).then_some(Items { items });
        let params = CreateParams {
            channel: Some(ROOT_CHANNEL.into()),
            uri: request.uri,
            recursive: Some(request.recursive),
            includes: wrapped(request.includes),
            excludes: wrapped(request.excludes),
        };
        self.peer.ask("createResourceWatch", &params, Asked::Watch(Stage::Creating(answer)));
    }

    pub(in crate::protocol) fn client_answered(
        &mut self,
        stage: Stage,
        outcome: Result<Params<'_>, ActionError>,
    ) {
        let outcome =
            outcome.map_err(|ActionError { code, message, .. }| ClientError::Refused { code, message });
        match stage {
            Stage::Subscribing(answer, watch) => drop(answer.send(outcome.map(|_| watch))),
            Stage::Creating(answer) => match outcome.and_then(|result| self.open_client_channel(result)) {
                Ok(watch) => {
                    let channel = Channel { channel: watch.channel.clone() };
                    self.peer.ask("subscribe", &channel, Asked::Watch(Stage::Subscribing(answer, watch)));
                }
                Err(error) => drop(answer.send(Err(error))),
            },
        }
    }

    fn open_client_channel(&mut self, result: Params<'_>) -> Result<ClientWatch, ClientError> {
        let Channel { channel } = result.parse().map_err(|error| ClientError::Malformed(error.message))?;
        let (sender, batches) = mpsc::unbounded_channel();
        let State(channels) = &mut self.ahp().reverse;
        if channels.contains_key(&channel) {
            return Err(ClientError::Malformed("the channel is already in use".into()));
        }
        channels.insert(channel.clone(), (sender, Arc::new(Semaphore::new(UNREAD_BYTES))));
        Ok(ClientWatch { channel, batches: Some(batches), mail: self.mail.clone() })
    }

    pub(super) fn client_acted(&mut self, ClientAction { channel, action }: ClientAction<'_>) -> Handled {
        let Some((batches, room)) = self.ahp().reverse.0.get(&*channel) else { return Ok(()) };
        let batch = match serde_json::from_str(action.get()) {
            Ok(Action::Changed { changes }) if changes.items.is_empty() => return Ok(()),
            Ok(Action::Changed { changes }) => {
                match room.clone().try_acquire_many_owned(action.get().len() as u32) {
                    Ok(taken) => Ok((changes.items, taken)),
                    Err(_) => Err(ClientError::Lagged),
                }
            }
            Err(error) => Err(ClientError::Malformed(error.to_string())),
        };
        let is_last = batch.is_err();
        let _ = batches.send(batch);
        if is_last {
            self.unwatch_client(&channel);
        }
        Ok(())
    }

    pub(in crate::protocol) fn unwatch_client(&mut self, channel: &str) {
        if let Some((channel, _)) = self.ahp().reverse.0.remove_entry(channel) {
            self.peer.notify("unsubscribe", &Channel { channel });
        }
    }
}
