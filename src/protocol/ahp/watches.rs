//! Creating a watch, subscribing to its channel, and sending its changes.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use futures_util::future::{Either, join_all, ready};

use super::{
    files,
    known_clients::{KnownClients, Parked},
    replay_log::{Envelope, MAX_ENVELOPE_BYTES, ReplayLog},
};
use crate::{
    common::{
        failure::{ActionError, code},
        ids::SubscriptionId,
        json::{Json, SplicedText},
        limits::{MIB, SESSION_PATTERN_BYTES, SESSION_WATCHES},
        report::Sample,
        send_window::{Room, SendWindow},
    },
    core::Core,
    protocol::{
        method_group::{Handled, InFlight, Method, MethodGroup, RpcCall},
        peer::Peer,
    },
    session::Close,
    supervise::Tracked,
    watch::{
        ChangeBatch, Claim, DEFAULT_MAX_LATENCY, Descriptor, Watch, WatchError, WatchFailure, WatchQuota,
        WatchSubscription,
    },
    wire::{
        ahp::{
            Channel, ChannelState, CreateWatch, NOT_FOUND, ROOT_CHANNEL, Reconnected, Snapshot,
            SubscribeResult, SubscribeToChannel, wrapped,
        },
        jsonrpc,
    },
};

/// A replay takes no more batches beyond this size. The rest follow it as ordinary actions.
const REPLAY_BYTES: usize = 8 * MIB;
const TOO_MANY_CHANGES: Close = Close::new(1013, "over the limit of 64 MiB of unsent changes in a session");

pub struct WatchMethods {
    core: Arc<Core>,
    clients: KnownClients,
    peer: Rc<Peer>,
    /// It is made with the first watch or subscription.
    quota: Option<WatchQuota>,
    /// Present only with a reconnect grace.
    log: Option<ReplayLog>,
    created: HashMap<Arc<str>, CreatedWatch>,
    slots: HashMap<Arc<str>, WatchSlot>,
    in_flight: InFlight<Self>,
}

/// A watch that this session made.
struct CreatedWatch {
    /// `None` while it is being armed.
    claim: Option<Claim>,
    pattern_bytes: usize,
}

/// This session's subscription to a watch.
struct WatchSlot {
    subscription: WatchSubscription,
    max_latency: Duration,
    /// Present once the client has its snapshot. Until then changes wait in the subscription.
    sending: Option<Tracked>,
    /// Whether the client has been sent a snapshot, on this connection or an earlier one.
    is_answered: bool,
}

pub struct Joined {
    channel: Arc<str>,
    /// `None` if the watch was gone.
    state: Option<ChannelState>,
}

fn channel_state(watch: &Descriptor) -> ChannelState {
    ChannelState::Watch {
        root: watch.uri.clone(),
        recursive: watch.recursive,
        includes: wrapped(watch.includes.clone()),
        excludes: wrapped(watch.excludes.clone()),
    }
}

fn unknown_channel(channel: &str) -> ActionError {
    ActionError::coded(NOT_FOUND, format!("Unknown channel: {channel}"))
}

impl MethodGroup for WatchMethods {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("createResourceWatch", Self::create),
        Method::request("subscribe", Self::subscribe),
        Method::either("unsubscribe", Self::unsubscribe),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl WatchMethods {
    pub fn new(core: &Arc<Core>, clients: &KnownClients, peer: &Rc<Peer>) -> Self {
        Self {
            core: core.clone(),
            clients: clients.clone(),
            peer: peer.clone(),
            quota: None,
            log: None,
            created: HashMap::new(),
            slots: HashMap::new(),
            in_flight: InFlight::default(),
        }
    }

    pub fn watched(&self) -> Sample<String> {
        Sample::of(self.slots.values(), |slot| format!("{:.1000}", slot.subscription.watch.descriptor.uri))
    }

    fn create(&mut self, call: &RpcCall<'_>) -> Handled {
        let params: CreateWatch = call.params()?;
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
        let watches = self.core.watches.clone();
        let principal = self.peer.principal();
        let quota = self.quota.get_or_insert_default().clone();
        let own_channel = channel.clone();
        let creating = async move { watches.create(&principal, &quota, Some(own_channel), descriptor).await };
        let reply = call.reply();
        self.in_flight.after(creating, move |this, created| match created {
            Ok(claim) => {
                if let Some(created) = this.created.get_mut(&channel) {
                    created.claim = Some(claim);
                }
                reply.ok(&Channel { channel });
            }
            Err(cause) => {
                this.created.remove(&channel);
                reply.refuse(&this.refusal(cause, &params.uri));
            }
        });
        Ok(())
    }

    fn refusal(&self, cause: WatchError, uri: &str) -> ActionError {
        match cause {
            WatchError::Access(cause) => files::refusal(cause, uri, &self.core.roots, &self.peer.principal()),
            WatchError::Filter(cause) => ActionError::invalid_params(cause),
            cause => ActionError::coded(code::INTERNAL_ERROR, format!("Cannot watch {uri}: {cause}")),
        }
    }

    fn reserve(&mut self, channel: &Arc<str>, descriptor: &Descriptor) -> Handled {
        self.created.retain(|_, created| created.claim.as_ref().is_none_or(|claim| claim.0.is_alive()));
        if self.created.len() >= SESSION_WATCHES {
            let cause = format!("over the limit of {SESSION_WATCHES} watches in a session");
            return Err(ActionError::invalid_params(cause));
        }
        let patterns = descriptor.includes.iter().chain(&descriptor.excludes).flatten();
        let pattern_bytes = patterns.map(String::len).sum();
        let held: usize = self.created.values().map(|created| created.pattern_bytes).sum();
        if held + pattern_bytes > SESSION_PATTERN_BYTES {
            let cause = "includes and excludes are over the limit of 4 MiB in a session";
            return Err(ActionError::invalid_params(cause));
        }
        self.created.insert(channel.clone(), CreatedWatch { claim: None, pattern_bytes });
        Ok(())
    }

    fn subscribe(&mut self, call: &RpcCall<'_>) -> Handled {
        let SubscribeToChannel { channel, delivery } = call.params()?;
        let max_latency = delivery.and_then(|delivery| delivery.max_latency_ms).map(Duration::from_millis);
        let joining = self.join(&channel, max_latency.unwrap_or(DEFAULT_MAX_LATENCY))?;
        let reply = call.reply();
        self.in_flight.after(joining, move |this, joined| match this.snapshot(joined) {
            Some(snapshot) => reply.ok(&SubscribeResult { snapshot }),
            None => reply.refuse(&unknown_channel(&channel)),
        });
        Ok(())
    }

    fn unsubscribe(&mut self, call: &RpcCall<'_>) -> Handled {
        let Channel { channel } = call.params()?;
        self.created.remove(&channel);
        self.remove_slot(&channel);
        call.acknowledge()
    }

    fn add_slot(&mut self, slot: WatchSlot) {
        self.peer.count_subscriptions(1);
        self.slots.insert(slot.subscription.watch.channel.clone(), slot);
    }

    fn remove_slot(&mut self, channel: &str) {
        if self.slots.remove(channel).is_none() {
            return;
        }
        self.peer.count_subscriptions(-1);
        if let Some(log) = &mut self.log {
            log.keep_channels(|logged| &**logged != channel);
        }
    }

    /// Subscribes, unless the session has done so. Resolves once the subscription misses nothing.
    fn join(
        &mut self,
        channel: &Arc<str>,
        max_latency: Duration,
    ) -> Result<impl Future<Output = Joined> + use<>, ActionError> {
        let channel = channel.clone();
        if &*channel == ROOT_CHANNEL {
            let state = Some(ChannelState::Root { agents: [] });
            return Ok(Either::Left(ready(Joined { channel, state })));
        }
        if !self.slots.contains_key(&channel) {
            let watch = self.core.watches.find(&self.peer.principal(), &channel);
            let watch = watch.ok_or_else(|| unknown_channel(&channel))?;
            self.peer.check_room_to_subscribe()?;
            let subscription =
                WatchSubscription::start(&watch, self.quota.get_or_insert_default(), &self.core.supervisor);
            self.add_slot(WatchSlot { subscription, max_latency, sending: None, is_answered: false });
        }
        let subscription = &self.slots[&channel].subscription;
        let joined = subscription.joined();
        let descriptor = subscription.watch.descriptor.clone();
        Ok(Either::Right(async move {
            Joined { channel, state: joined.await.ok().map(|()| channel_state(&descriptor)) }
        }))
    }

    /// Joins the channels that are alive, each once.
    pub fn join_all(
        &mut self,
        channels: Vec<Arc<str>>,
        max_latency: &dyn Fn(&str) -> Duration,
    ) -> impl Future<Output = Vec<Joined>> + use<> {
        let mut joining = Vec::new();
        for channel in indexmap::IndexSet::<_>::from_iter(channels) {
            if let Ok(joined) = self.join(&channel, max_latency(&channel)) {
                joining.push(joined);
            }
        }
        join_all(joining)
    }

    pub fn snapshots(&mut self, joined: Vec<Joined>) -> Vec<Snapshot> {
        joined.into_iter().filter_map(|joined| self.snapshot(joined)).collect()
    }

    /// Lets the channel's actions flow. They have to come from its actor first, and so follow a reply
    /// that is written in the same turn as this.
    fn snapshot(&mut self, Joined { channel, state }: Joined) -> Option<Snapshot> {
        let Some(state) = state else {
            self.remove_slot(&channel);
            return None;
        };
        self.start_sending(&channel);
        Some(Snapshot { resource: channel, state, from_seq: self.clients.server_seq() })
    }

    fn start_sending(&mut self, channel: &Arc<str>) {
        let Some(slot) = self.slots.get_mut(channel) else { return };
        if slot.sending.is_none() {
            let supervisor = &self.core.supervisor;
            slot.sending = Some(supervisor.track(&supervisor.metrics().subscriptions));
            slot.is_answered = true;
            self.await_batch(channel.clone());
        }
    }

    /// Changes go on folding in the subscription until the socket has room for them.
    fn await_batch(&mut self, channel: Arc<str>) {
        let Some(slot) = self.slots.get(&channel) else { return };
        let id = slot.subscription.id;
        let room = self.peer.outbox.window.room_for(MAX_ENVELOPE_BYTES);
        let next = slot.subscription.next_batch(slot.max_latency, room);
        self.in_flight.after(next, move |this, next| this.send_batch(channel, id, next));
    }

    fn send_batch(
        &mut self,
        channel: Arc<str>,
        id: SubscriptionId,
        next: Result<(ChangeBatch, Option<Room>), WatchFailure>,
    ) {
        // The client may have unsubscribed since, and even subscribed again.
        let Some(slot) = self.slots.get(&channel).filter(|slot| slot.subscription.id == id) else { return };
        let watch = slot.subscription.watch.clone();
        let (mut batch, room) = match next {
            Ok(next) => next,
            Err(failure) => return self.fail(failure),
        };
        if let Some(envelope) = self.next_envelope(&watch, &mut batch) {
            let text = SplicedText::around(jsonrpc::notification_start("action"), &envelope, "}");
            let share = SendWindow::share_of(envelope.len().min(MAX_ENVELOPE_BYTES));
            self.peer.outbox.send_update(text, room.and_then(|mut room| room.split(share as usize)));
        }
        self.await_batch(channel);
    }

    fn fail(&mut self, failure: WatchFailure) {
        // Changes are lost, so nothing can be replayed.
        self.log = None;
        self.peer.outbox.close(match failure {
            WatchFailure::OverTheLimit => TOO_MANY_CHANGES,
            WatchFailure::Ended => Close::FAILED,
        });
    }

    /// Numbers and logs one action from the front of the batch. It must be sent before the next.
    fn next_envelope(&mut self, watch: &Watch, batch: &mut ChangeBatch) -> Option<Json> {
        if batch.changes.is_empty() {
            return None;
        }
        let envelope = Envelope::pack(watch, &mut batch.changes, self.clients.next_server_seq());
        let json = envelope.json.clone();
        if let Some(log) = &mut self.log {
            log.push(envelope);
        }
        Some(json)
    }

    /// Keeps what is sent after `server_seq`, if there can be replays at all.
    pub fn start_log(&mut self, server_seq: u64) {
        self.log = self.clients.has_grace().then(|| ReplayLog::after(server_seq));
    }

    pub fn park(self) -> Parked {
        let answered = self.slots.into_values().filter(|slot| slot.is_answered);
        Parked {
            log: self.log,
            subscriptions: answered.map(|slot| (slot.subscription, slot.max_latency)).collect(),
        }
    }

    /// Takes over the parked subscriptions that are still wanted. Resolves with what each has held.
    pub fn resume(
        &mut self,
        wanted: &[Arc<str>],
        parked: Parked,
    ) -> impl Future<Output = Vec<(Watch, Result<ChangeBatch, WatchFailure>)>> + use<> {
        let wanted: HashSet<_> = wanted.iter().collect();
        let mut catching_up = Vec::new();
        for (subscription, max_latency) in parked.subscriptions {
            if wanted.contains(&subscription.watch.channel) {
                let watch = subscription.watch.clone();
                let held = subscription.catch_up_and_take();
                catching_up.push(async move { (watch, held.await) });
                self.add_slot(WatchSlot { subscription, max_latency, sending: None, is_answered: true });
            }
        }
        self.log = parked.log;
        if let Some(log) = &mut self.log {
            log.keep_channels(|channel| self.slots.contains_key(channel));
        }
        join_all(catching_up)
    }

    /// The answer to a `reconnect`: what was sent after `last_seen`, and what has happened since.
    pub fn replay(
        &mut self,
        last_seen: u64,
        held: Vec<(Watch, Result<ChangeBatch, WatchFailure>)>,
        mut wanted: Vec<Arc<str>>,
    ) -> Reconnected<Json> {
        let mut batches = Vec::new();
        for (watch, batch) in held {
            match batch {
                Ok(batch) => batches.push((watch, batch)),
                Err(_) => self.remove_slot(&watch.channel),
            }
        }
        let logged = self.log.iter().flat_map(|log| log.since(last_seen));
        let mut actions: Vec<_> = logged.map(|envelope| envelope.json.clone()).collect();
        let mut bytes: usize = actions.iter().map(Json::len).sum();
        for (watch, mut batch) in batches {
            while bytes < REPLAY_BYTES
                && let Some(envelope) = self.next_envelope(&watch, &mut batch)
            {
                bytes += envelope.len();
                actions.push(envelope);
            }
            self.start_sending(&watch.channel);
        }
        wanted.retain(|channel| &**channel != ROOT_CHANNEL && !self.slots.contains_key(channel));
        Reconnected::Replay { actions, missing: wanted }
    }
}
