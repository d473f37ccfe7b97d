//! Creating a watch, and subscribing to a channel.

use std::{sync::Arc, time::Duration};

use futures_util::future::{Either, join_all, ready};
use serde::{Deserialize, Serialize};

use super::{Items, NOT_FOUND, ROOT_CHANNEL, actions::ActionSink, files};
use crate::{
    failure::{ActionError, code},
    limits::{SESSION_PATTERN_BYTES, SESSION_WATCHES, WATCH_URI_BYTES},
    protocol::{Conversation, conversation::Handled, rpc::Id},
    watch::{DEFAULT_MAX_LATENCY, Descriptor, Membership, Subscribed, WatchError},
};

/// A session's subscription to a watch.
pub struct Slot {
    pub membership: Membership,
    pub max_latency: Duration,
    /// Started once the client has its snapshot. Until then changes wait in the seat.
    pub sending: Option<Subscribed<ActionSink>>,
    /// Whether the client has been sent a snapshot, on this connection or an earlier one.
    pub is_answered: bool,
}

impl Slot {
    pub fn vacate(self) -> Option<(Membership, Duration)> {
        self.is_answered.then_some((self.membership, self.max_latency))
    }
}

#[derive(Serialize, Deserialize)]
pub struct CreateParams {
    pub channel: Option<String>,
    pub uri: String,
    pub recursive: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub includes: Option<Items<Vec<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excludes: Option<Items<Vec<String>>>,
}

#[derive(Serialize, Deserialize)]
pub struct Channel {
    pub channel: Arc<str>,
}

#[derive(Deserialize)]
pub struct SubscribeParams {
    channel: Arc<str>,
    delivery: Option<Delivery>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delivery {
    max_latency_ms: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    resource: Arc<str>,
    state: ChannelState,
    from_seq: u64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ChannelState {
    Root {
        agents: [(); 0],
    },
    Watch {
        root: String,
        recursive: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        includes: Option<Items<Vec<String>>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        excludes: Option<Items<Vec<String>>>,
    },
}

#[derive(Serialize)]
struct SubscribeResult {
    snapshot: Snapshot,
}

fn unknown_channel(channel: &str) -> ActionError {
    ActionError::coded(NOT_FOUND, format!("Unknown channel: {channel}"))
}

impl Conversation {
    pub(super) fn create_watch(&mut self, id: &Id, params: CreateParams) -> Handled {
        if params.channel.is_some_and(|channel| channel != ROOT_CHANNEL) {
            return Err(ActionError::invalid_params(format!("channel must be {ROOT_CHANNEL}")));
        }
        if params.uri.len() > WATCH_URI_BYTES {
            return Err(ActionError::invalid_params(format!(
                "uri is over the limit of {WATCH_URI_BYTES} bytes"
            )));
        }
        let descriptor = Descriptor {
            uri: params.uri.clone(),
            recursive: params.recursive.unwrap_or(false),
            includes: params.includes.map(|list| list.items),
            excludes: params.excludes.map(|list| list.items),
        };
        let channel: Arc<str> = format!("ahp-resource-watch:/{}", uuid::Uuid::new_v4()).into();
        self.reserve_watch(&channel, &descriptor)?;
        let (id, watches, own_channel) = (id.clone(), self.services.watches.clone(), channel.clone());
        self.after(async move { watches.create(own_channel, descriptor).await }, move |this, created| {
            let refusal = match created {
                Ok(claim) => {
                    this.ahp().claims.entry(channel.clone()).or_default().0 = Some(claim);
                    return this.peer.reply(&id, &Channel { channel });
                }
                Err(WatchError::Access(cause)) => files::refusal(cause, &params.uri, &this.services.roots),
                Err(WatchError::Filter(cause)) => ActionError::invalid_params(cause),
                Err(cause) => {
                    ActionError::coded(code::INTERNAL_ERROR, format!("Cannot watch {}: {cause}", params.uri))
                }
            };
            this.ahp().claims.remove(&channel);
            this.peer.refuse(&id, &refusal);
        });
        Ok(())
    }

    fn reserve_watch(&mut self, channel: &Arc<str>, descriptor: &Descriptor) -> Handled {
        let claims = &mut self.ahp().claims;
        claims.retain(|_, (claim, _)| claim.as_ref().is_none_or(|claim| claim.0.is_alive()));
        if claims.len() >= SESSION_WATCHES {
            return Err(ActionError::invalid_params(format!(
                "over the limit of {SESSION_WATCHES} watches in a session"
            )));
        }
        let pattern_bytes =
            descriptor.includes.iter().chain(&descriptor.excludes).flatten().map(String::len).sum();
        if claims.values().map(|(_, bytes)| bytes).sum::<usize>() + pattern_bytes > SESSION_PATTERN_BYTES {
            return Err(ActionError::invalid_params(
                "includes and excludes are over the limit of 4 MiB in a session",
            ));
        }
        claims.insert(channel.clone(), (None, pattern_bytes));
        Ok(())
    }

    pub(super) fn subscribe(
        &mut self,
        id: &Id,
        SubscribeParams { channel, delivery }: SubscribeParams,
    ) -> Handled {
        let max_latency = delivery.and_then(|delivery| delivery.max_latency_ms).map(Duration::from_millis);
        let (id, joining) = (id.clone(), self.join(&channel, max_latency.unwrap_or(DEFAULT_MAX_LATENCY))?);
        self.after(joining, move |this, joined| match this.snapshot(joined) {
            Some(snapshot) => this.peer.reply(&id, &SubscribeResult { snapshot }),
            None => this.peer.refuse(&id, &unknown_channel(&channel)),
        });
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, id: &Id, Channel { channel }: Channel) -> Handled {
        let state = self.ahp();
        state.claims.remove(&channel);
        if state.slots.remove(&channel).is_some()
            && let Some(log) = &mut *state.log.borrow_mut()
        {
            log.keep_channels(|logged| *logged != channel);
        }
        self.acknowledge(id)
    }

    /// Takes a seat, unless the session has one. Resolves once the seat misses nothing.
    fn join(
        &mut self,
        channel: &Arc<str>,
        max_latency: Duration,
    ) -> Result<impl Future<Output = Joined> + use<>, ActionError> {
        let channel = channel.clone();
        if &*channel == ROOT_CHANNEL {
            return Ok(Either::Left(ready(Joined {
                channel,
                state: Some(ChannelState::Root { agents: [] }),
            })));
        }
        if !self.ahp().slots.contains_key(&channel) {
            let watch = self.services.watches.find(&channel).ok_or_else(|| unknown_channel(&channel))?;
            self.check_room_to_subscribe()?;
            let slot = Slot { membership: watch.join(), max_latency, sending: None, is_answered: false };
            self.ahp().slots.insert(channel.clone(), slot);
        }
        let membership = &self.ahp().slots[&channel].membership;
        let (joined, descriptor) = (membership.joined(), membership.watch.descriptor.clone());
        Ok(Either::Right(async move {
            Joined { channel, state: joined.await.then(|| ChannelState::of(&descriptor)) }
        }))
    }

    /// Joins the channels that are alive, each once.
    pub(super) fn join_all(
        &mut self,
        channels: Vec<Arc<str>>,
        max_latency: &dyn Fn(&str) -> Duration,
    ) -> impl Future<Output = Vec<Joined>> + use<> {
        let channels = indexmap::IndexSet::<_>::from_iter(channels);
        let joining: Vec<_> =
            channels.iter().filter_map(|channel| self.join(channel, max_latency(channel)).ok()).collect();
        join_all(joining)
    }

    /// Lets the channel's actions flow. They come from another actor, and so after a reply that is
    /// written in the same turn as this.
    pub(super) fn snapshot(&mut self, Joined { channel, state }: Joined) -> Option<Snapshot> {
        let Some(state) = state else {
            self.ahp().slots.remove(&channel);
            return None;
        };
        self.start_sending(&channel);
        Some(Snapshot { resource: channel, state, from_seq: self.services.clients.server_seq() })
    }

    pub(super) fn start_sending(&mut self, channel: &str) {
        let (Some(sink), supervisor) = (self.sink(channel), self.services.supervisor.clone()) else { return };
        if let Some(slot) = self.ahp().slots.get_mut(channel).filter(|slot| slot.sending.is_none()) {
            slot.sending =
                Some(Subscribed::start(&slot.membership.seat, sink, slot.max_latency, &supervisor));
            slot.is_answered = true;
        }
    }

    pub(super) fn sink(&mut self, channel: &str) -> Option<ActionSink> {
        let (outbox, clients) = (self.peer.outbox.clone(), self.services.clients.clone());
        let state = self.ahp();
        Some(ActionSink {
            watch: state.slots.get(channel)?.membership.watch.clone(),
            outbox,
            log: state.log.clone(),
            clients,
        })
    }
}

pub struct Joined {
    channel: Arc<str>,
    /// `None` if the watch was gone.
    state: Option<ChannelState>,
}

impl ChannelState {
    fn of(watch: &Descriptor) -> Self {
        let wrapped = |patterns: &Option<Vec<String>>| patterns.clone().map(|items| Items { items });
        let (includes, excludes) = (wrapped(&watch.includes), wrapped(&watch.excludes));
        Self::Watch { root: watch.uri.clone(), recursive: watch.recursive, includes, excludes }
    }
}
