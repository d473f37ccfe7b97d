//! The other direction: the server watches a connected client's files.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use actix::Recipient;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, mpsc};

use super::client::{Asker, Batch, ClientError, ClientEvent, ClientWatch};
use crate::{
    common::{failure::ActionError, limits::MIB},
    protocol::{
        method_group::{Handled, InFlight, Method, MethodGroup},
        peer::Peer,
    },
    watch::Descriptor,
    wire::{
        ahp::{Action, Channel, CreateWatch, ROOT_CHANNEL, WatchMeta, wrapped},
        jsonrpc::{Answer, Params},
    },
};

const UNREAD_BYTES: usize = 16 * MIB;

/// Kept by the session, so that no other client can reach these channels.
pub struct ReverseWatches {
    peer: Rc<Peer>,
    pub(super) session: Recipient<ClientEvent>,
    asked: HashMap<u64, Asked>,
    channels: HashMap<Arc<str>, (mpsc::UnboundedSender<Batch>, Arc<Semaphore>)>,
    in_flight: InFlight<Self>,
}

enum Asked {
    ToCreate(Asker),
    ToSubscribe(Asker, ClientWatch),
}

#[derive(Deserialize)]
struct ClientAction<'a> {
    channel: String,
    #[serde(borrow)]
    action: &'a RawValue,
}

impl MethodGroup for ReverseWatches {
    const METHODS: &'static [Method<Self>] = &[
        Method::notification("action", |this, call| this.acted(call.params()?)),
        Method::notification("dispatchAction", |this, call| this.acted(call.params()?)),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl ReverseWatches {
    pub fn new(peer: &Rc<Peer>, session: Recipient<ClientEvent>) -> Self {
        Self {
            peer: peer.clone(),
            session,
            asked: HashMap::new(),
            channels: HashMap::new(),
            in_flight: InFlight::default(),
        }
    }

    pub fn handle(&mut self, event: ClientEvent) {
        match event {
            ClientEvent::Watch(request, asker) => self.watch(request.0, asker),
            ClientEvent::Unwatch(channel) => self.unwatch(&channel),
        }
    }

    fn watch(
        &mut self,
        Descriptor { uri, recursive, includes, excludes, may_be_missing }: Descriptor,
        asker: Asker,
    ) {
        let params = CreateWatch {
            channel: Some(ROOT_CHANNEL.into()),
            uri,
            recursive: Some(recursive),
            includes: wrapped(includes),
            excludes: wrapped(excludes),
            meta: may_be_missing.then_some(WatchMeta { pending: true }),
        };
        self.asked.insert(self.peer.ask("createResourceWatch", &params), Asked::ToCreate(asker));
    }

    pub fn answered(&mut self, answer: &Answer<'_>) {
        let Some(asked) = answer.id.and_then(|id| self.asked.remove(&id)) else { return };
        let outcome = answer.outcome.clone();
        let outcome =
            outcome.map_err(|ActionError { code, message, .. }| ClientError::Refused { code, message });
        match asked {
            Asked::ToSubscribe(asker, watch) => {
                let _ = asker.send(outcome.map(|_| watch));
            }
            Asked::ToCreate(asker) => match outcome.and_then(|result| self.open_channel(result)) {
                Ok(watch) => {
                    let id = self.peer.ask("subscribe", &Channel { channel: watch.channel.clone() });
                    self.asked.insert(id, Asked::ToSubscribe(asker, watch));
                }
                Err(error) => {
                    let _ = asker.send(Err(error));
                }
            },
        }
    }

    fn open_channel(&mut self, result: Params<'_>) -> Result<ClientWatch, ClientError> {
        let Channel { channel } = result.parse().map_err(|error| ClientError::Malformed(error.message))?;
        if self.channels.contains_key(&channel) {
            return Err(ClientError::Malformed("the channel is already in use".into()));
        }
        let (sender, batches) = mpsc::unbounded_channel();
        self.channels.insert(channel.clone(), (sender, Arc::new(Semaphore::new(UNREAD_BYTES))));
        Ok(ClientWatch { channel, batches: Some(batches), session: self.session.clone() })
    }

    fn acted(&mut self, ClientAction { channel, action }: ClientAction<'_>) -> Handled {
        let Some((batches, room)) = self.channels.get(&*channel) else { return Ok(()) };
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
            self.unwatch(&channel);
        }
        Ok(())
    }

    fn unwatch(&mut self, channel: &str) {
        if let Some((channel, _)) = self.channels.remove_entry(channel) {
            self.peer.notify("unsubscribe", &Channel { channel });
        }
    }
}
