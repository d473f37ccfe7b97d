//! Creating a watch, and subscribing to a channel.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{Either, join_all, ready},
};
use serde::{Deserialize, Serialize};

use super::{
    Shared,
    envelopes::EnvelopeSink,
    files,
    known_clients::Parked,
    replay::ReplayLog,
    wire::{Channel, CreateWatch, Items, NOT_FOUND, ROOT_CHANNEL, wrapped},
};
use crate::{
    failure::{ActionError, code},
    json::Json,
    limits::{MIB, SESSION_PATTERN_BYTES, SESSION_WATCHES},
    protocol::{
        family::{Call, Family, Handled, InFlight, Method},
        peer::{Peer, Reply},
    },
    report::Sample,
    watch::{Account, Claim, DEFAULT_MAX_LATENCY, Descriptor, Membership, Subscribed, WatchError},
};

/// A replay takes no more batches beyond this size. The rest follow it as ordinary actions.
const REPLAY_BYTES: usize = 8 * MIB;

pub struct WatchMethods {
    shared: Arc<Shared>,
    peer: Rc<Peer>,
    /// Made with the first watch or subscription.
    account: Option<Account>,
    /// Present only with a reconnect grace.
    log: Rc<RefCell<Option<ReplayLog>>>,
    created: HashMap<Arc<str>, Created>,
    slots: HashMap<Arc<str>, Slot>,
    in_flight: InFlight<Self>,
}

/// A watch that this session made.
struct Created {
    /// `None` while it is being armed.
    claim: Option<Claim>,
    pattern_bytes: usize,
}

/// A session's subscription to a watch.
struct Slot {
    membership: Membership,
    max_latency: Duration,
    /// Started once the client has its snapshot. Until then changes wait in the seat.
    sending: Option<Subscribed<EnvelopeSink>>,
    /// Whether the client has been sent a snapshot, on this connection or an earlier one.
    is_answered: bool,
}

#[derive(Deserialize)]
struct Subscribe {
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

impl ChannelState {
    fn of(watch: &Descriptor) -> Self {
        let (includes, excludes) = (wrapped(watch.includes.clone()), wrapped(watch.excludes.clone()));
        Self::Watch { root: watch.uri.clone(), recursive: watch.recursive, includes, excludes }
    }
}

#[derive(Serialize)]
struct SubscribeResult {
    snapshot: Snapshot,
}

pub struct Joined {
    channel: Arc<str>,
    /// `None` if the watch was gone.
    state: Option<ChannelState>,
}

fn unknown_channel(channel: &str) -> ActionError {
    ActionError::coded(NOT_FOUND, format!("Unknown channel: {channel}"))
}

impl Family for WatchMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("createResourceWatch", |this, call| this.create(call, call.params()?)),
        Method::request("subscribe", |this, call| this.subscribe(call, call.params()?)),
        Method::either("unsubscribe", |this, call| this.unsubscribe(call, call.params()?)),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl WatchMethods {
    pub fn watched(&self) -> Sample<String> {
        Sample::of(self.slots.values(), |slot| format!("{:.1000}", slot.membership.watch.descriptor.uri))
    }

    pub fn new(shared: &Arc<Shared>, peer: &Rc<Peer>) -> Self {
        Self {
            shared: shared.clone(),
            peer: peer.clone(),
            account: None,
            log: Rc::default(),
            created: HashMap::new(),
            slots: HashMap::new(),
            in_flight: InFlight::default(),
        }
    }

    fn create(&mut self, call: &Call<'_>, params: CreateWatch) -> Handled {
        if params.channel.is_some_and(|channel| channel != ROOT_CHANNEL) {
            return Err(ActionError::invalid_params(format!("channel must be {ROOT_CHANNEL}")));
        }
        let descriptor = Descriptor {
            uri: params.uri.clone(),
            recursive: params.recursive.unwrap_or(false),
            includes: params.includes.map(|list| list.items),
            excludes: params.excludes.map(|list| list.items),
            may_be_missing: params.meta.is_some_and(|meta| meta.pending),
        };
        let channel: Arc<str> = format!("ahp-resource-watch:/{}", uuid::Uuid::new_v4()).into();
        self.reserve(&channel, &descriptor)?;
        let (watches, principal) = (self.shared.watches.clone(), self.peer.principal.clone());
        let (reply, own_channel, account) =
            (call.reply(), channel.clone(), self.account.get_or_insert_default().clone());
        let creating =
            async move { watches.create(&principal, &account, Some(own_channel), descriptor).await };
        self.in_flight.after(creating, move |this, created| {
            let refusal = match created {
                Ok(claim) => {
                    this.created.entry(channel.clone()).and_modify(|created| created.claim = Some(claim));
                    return reply.ok(&Channel { channel });
                }
                Err(WatchError::Access(cause)) => {
                    files::refusal(cause, &params.uri, &this.shared.roots, &this.peer.principal)
                }
                Err(WatchError::Filter(cause)) => ActionError::invalid_params(cause),
                Err(cause) => {
                    ActionError::coded(code::INTERNAL_ERROR, format!("Cannot watch {}: {cause}", params.uri))
                }
            };
            this.created.remove(&channel);
            reply.refuse(&refusal);
        });
        Ok(())
    }

    fn reserve(&mut self, channel: &Arc<str>, descriptor: &Descriptor) -> Handled {
        self.created.retain(|_, created| created.claim.as_ref().is_none_or(|claim| claim.0.is_alive()));
        if self.created.len() >= SESSION_WATCHES {
            return Err(ActionError::invalid_params(format!(
                "over the limit of {SESSION_WATCHES} watches in a session"
            )));
        }
        let pattern_bytes =
            descriptor.includes.iter().chain(&descriptor.excludes).flatten().map(String::len).sum();
        let held: usize = self.created.values().map(|created| created.pattern_bytes).sum();
        if held + pattern_bytes > SESSION_PATTERN_BYTES {
            return Err(ActionError::invalid_params(
                "includes and excludes are over the limit of 4 MiB in a session",
            ));
        }
        self.created.insert(channel.clone(), Created { claim: None, pattern_bytes });
        Ok(())
    }

    fn subscribe(&mut self, call: &Call<'_>, Subscribe { channel, delivery }: Subscribe) -> Handled {
        let max_latency = delivery.and_then(|delivery| delivery.max_latency_ms).map(Duration::from_millis);
        let (joining, reply) =
            (self.join(&channel, max_latency.unwrap_or(DEFAULT_MAX_LATENCY))?, call.reply());
        self.in_flight.after(joining, move |this, joined| match this.snapshot(joined) {
            Some(snapshot) => reply.ok(&SubscribeResult { snapshot }),
            None => reply.refuse(&unknown_channel(&channel)),
        });
        Ok(())
    }

    fn unsubscribe(&mut self, call: &Call<'_>, Channel { channel }: Channel) -> Handled {
        self.created.remove(&channel);
        if self.remove_slot(&channel)
            && let Some(log) = &mut *self.log.borrow_mut()
        {
            log.keep_channels(|logged| *logged != channel);
        }
        call.acknowledge()
    }

    fn add_slot(&mut self, membership: Membership, max_latency: Duration, is_answered: bool) {
        self.peer.count_subscriptions(1);
        let channel = membership.watch.channel.clone();
        self.slots.insert(channel, Slot { membership, max_latency, sending: None, is_answered });
    }

    fn remove_slot(&mut self, channel: &str) -> bool {
        self.slots.remove(channel).inspect(|_| self.peer.count_subscriptions(-1)).is_some()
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
        if !self.slots.contains_key(&channel) {
            let watch = self
                .shared
                .watches
                .find(&self.peer.principal, &channel)
                .ok_or_else(|| unknown_channel(&channel))?;
            self.peer.check_room_to_subscribe()?;
            let membership = watch.join(self.account.get_or_insert_default());
            self.add_slot(membership, max_latency, false);
        }
        let membership = &self.slots[&channel].membership;
        let (joined, descriptor) = (membership.joined(), membership.watch.descriptor.clone());
        Ok(Either::Right(async move {
            Joined { channel, state: joined.await.then(|| ChannelState::of(&descriptor)) }
        }))
    }

    /// Joins the channels that are alive, each once.
    pub fn join_all(
        &mut self,
        channels: Vec<Arc<str>>,
        max_latency: &dyn Fn(&str) -> Duration,
    ) -> impl Future<Output = Vec<Joined>> + use<> {
        let channels = indexmap::IndexSet::<_>::from_iter(channels);
        let joining: Vec<_> =
            channels.iter().filter_map(|channel| self.join(channel, max_latency(channel)).ok()).collect();
        join_all(joining)
    }

    pub fn snapshots(&mut self, joined: Vec<Joined>) -> Vec<Snapshot> {
        joined.into_iter().filter_map(|joined| self.snapshot(joined)).collect()
    }

    /// Lets the channel's actions flow. They come from another actor, and so after a reply that is
    /// written in the same turn as this.
    fn snapshot(&mut self, Joined { channel, state }: Joined) -> Option<Snapshot> {
        let Some(state) = state else {
            self.remove_slot(&channel);
            return None;
        };
        self.start_sending(&channel);
        Some(Snapshot { resource: channel, state, from_seq: self.shared.clients.server_seq() })
    }

    fn start_sending(&mut self, channel: &str) {
        let Some(sink) = self.slots.get(channel).map(|slot| self.sink(slot)) else { return };
        if let Some(slot) = self.slots.get_mut(channel).filter(|slot| slot.sending.is_none()) {
            slot.sending = Some(Subscribed::start(
                &slot.membership.seat,
                sink,
                slot.max_latency,
                &self.shared.supervisor,
            ));
            slot.is_answered = true;
        }
    }

    fn sink(&self, slot: &Slot) -> EnvelopeSink {
        EnvelopeSink {
            watch: slot.membership.watch.clone(),
            outbox: self.peer.outbox.clone(),
            log: self.log.clone(),
            clients: self.shared.clients.clone(),
        }
    }

    /// Keeps what is sent after `server_seq`, if there can be replays at all.
    pub fn start_log(&self, server_seq: u64) {
        self.log.replace(self.shared.clients.has_grace().then(|| ReplayLog::after(server_seq)));
    }

    pub fn park(self) -> Parked {
        let answered = self.slots.into_values().filter(|slot| slot.is_answered);
        Parked {
            log: self.log.take(),
            seats: answered.map(|slot| (slot.membership, slot.max_latency)).collect(),
        }
    }

    /// Takes over the parked seats that are still wanted. Resolves once they have caught up.
    pub fn resume(
        &mut self,
        wanted: &[Arc<str>],
        Parked { mut log, seats }: Parked,
    ) -> impl Future<Output = ()> + use<> {
        let wanted: HashSet<_> = wanted.iter().collect();
        for (membership, max_latency) in seats {
            if wanted.contains(&membership.watch.channel) && !membership.seat.has_failed() {
                self.add_slot(membership, max_latency, true);
            }
        }
        log.iter_mut().for_each(|log| log.keep_channels(|channel| self.slots.contains_key(channel)));
        self.log.replace(log);
        join_all(self.slots.values().map(|slot| slot.membership.watch.catch_up())).map(drop)
    }

    /// Answers a `reconnect` with what was sent after `last_seen`, and what has happened since.
    pub fn replay(&mut self, reply: Reply, last_seen: u64, mut wanted: Vec<Arc<str>>) {
        let mut actions = Vec::new();
        let mut add = |envelope: &Json| {
            actions.extend_from_slice(if actions.is_empty() { b"" } else { b"," });
            actions.extend_from_slice(envelope.bytes());
            actions.len() < REPLAY_BYTES
        };
        for envelope in self.log.borrow().iter().flat_map(|log| log.since(last_seen)) {
            add(&envelope.json);
        }
        let mut has_room = true;
        for slot in self.slots.values() {
            let sink = self.sink(slot);
            while has_room && let Some(envelope) = slot.membership.seat.take(|changes| sink.seal(changes)) {
                has_room = add(&envelope.json);
            }
        }
        Vec::from_iter(self.slots.keys().cloned()).iter().for_each(|channel| self.start_sending(channel));
        wanted.retain(|channel| &**channel != ROOT_CHANNEL && !self.slots.contains_key(channel));
        let start =
            format!(r#"{{"type":"replay","actions":[{}],"missing":"#, String::from_utf8_lossy(&actions));
        reply.around(&start, &Json::of_message(&wanted), "}");
    }
}
