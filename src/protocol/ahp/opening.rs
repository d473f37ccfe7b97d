//! `initialize` and `reconnect`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures_util::future::join_all;
use semver::Version;
use serde::{Deserialize, Serialize};

use super::{
    NOT_FOUND, ROOT_CHANNEL, State, UNSUPPORTED_VERSION,
    clients::Estate,
    watches::{Joined, Slot, Snapshot},
};
use crate::{
    delivery::Close,
    failure::ActionError,
    json::Json,
    limits::MIB,
    protocol::{
        Conversation,
        actions::Capabilities,
        conversation::{Handled, Stage},
        rpc::{Id, check_length},
    },
    watch::DEFAULT_MAX_LATENCY,
};

/// A replay takes no more batches beyond this size. The rest follow it as ordinary actions.
const REPLAY_BYTES: usize = 8 * MIB;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InitializeParams {
    /// Entries that are not versions are passed over, whatever they are.
    protocol_versions: Vec<serde_json::Value>,
    client_id: Arc<str>,
    initial_subscriptions: Option<Vec<Arc<str>>>,
    capabilities: Option<Capabilities>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InitializeResult {
    protocol_version: String,
    server_seq: u64,
    snapshots: Vec<Snapshot>,
    server_info: ServerInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_directory: Option<String>,
}

#[derive(Serialize)]
struct ServerInfo {
    name: &'static str,
    version: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Supported {
    supported_versions: [&'static str; 2],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReconnectParams {
    client_id: Arc<str>,
    last_seen_server_seq: u64,
    subscriptions: Vec<Arc<str>>,
    capabilities: Option<Capabilities>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "snapshot")]
struct SnapshotResult {
    snapshots: Vec<Snapshot>,
}

/// The highest of 1.x and 0.9.x, as the client spelled it.
fn negotiate(offered: &[serde_json::Value]) -> Option<String> {
    let parsed = offered
        .iter()
        .filter_map(|entry| entry.as_str())
        .filter_map(|text| Some((Version::parse(text).ok()?, text)));
    let is_spoken = |version: &Version| {
        version.pre.is_empty() && matches!((version.major, version.minor), (1, _) | (0, 9))
    };
    parsed.filter(|(version, _)| is_spoken(version)).max().map(|(_, text)| text.into())
}

impl Conversation {
    pub(in crate::protocol) fn initialize(&mut self, id: &Id, params: InitializeParams) -> Handled {
        check_length("clientId", &params.client_id)?;
        let Some(protocol_version) = negotiate(&params.protocol_versions) else {
            let refusal =
                ActionError::coded(UNSUPPORTED_VERSION, "Unsupported protocol version: offer 1.x or 0.9.x");
            self.peer.refuse(id, &refusal.data(Supported { supported_versions: ["1.0.0", "0.9.0"] }));
            self.peer.outbox.close(Close(1002, "unsupported protocol version"));
            return Ok(());
        };
        self.stage = Stage::Ahp(State::new(self.services.clients.initialize(params.client_id, &self.mail)));
        self.actions.capabilities = params.capabilities.unwrap_or_default();
        let log = self.services.clients.new_log(0);
        self.ahp().log.replace(log);
        let (id, channels) = (id.clone(), params.initial_subscriptions.unwrap_or_default());
        let joining = self.join_all(channels, &|_| DEFAULT_MAX_LATENCY);
        self.after(joining, move |this, joined| {
            let result = InitializeResult {
                protocol_version,
                snapshots: this.snapshots(joined),
                server_seq: this.services.clients.server_seq(),
                server_info: ServerInfo { name: "tidings", version: env!("CARGO_PKG_VERSION") },
                default_directory: this.services.roots.uris().next(),
            };
            this.peer.reply(&id, &result);
            this.opened();
        });
        Ok(())
    }

    pub(in crate::protocol) fn reconnect(&mut self, id: &Id, params: ReconnectParams) -> Handled {
        let unknown = || ActionError::coded(NOT_FOUND, "Unknown clientId: send initialize, and list again");
        let (ticket, estate) =
            self.services.clients.reconnect(params.client_id.clone(), &self.mail).ok_or_else(unknown)?;
        self.stage = Stage::Ahp(State::new(ticket));
        self.actions.capabilities = params.capabilities.unwrap_or_default();
        let id = id.clone();
        self.after(estate, move |this, estate| {
            let last_seen = params.last_seen_server_seq;
            let is_whole = estate.log.as_ref().is_some_and(|log| log.reaches_back_to(last_seen));
            // A number that was never given out says nothing of what the client has.
            match is_whole && last_seen <= this.services.clients.server_seq() {
                true => this.resume(id, params, estate),
                false => this.start_again(id, params.subscriptions, estate),
            }
        });
        Ok(())
    }

    /// The old seats are kept until the new ones are taken, so that their watches stay alive.
    fn start_again(&mut self, id: Id, channels: Vec<Arc<str>>, Estate { seats, .. }: Estate) {
        let log = self.services.clients.new_log(self.services.clients.next_server_seq());
        self.ahp().log.replace(log);
        let latencies: HashMap<_, _> =
            seats.iter().map(|(seat, latency)| (&*seat.watch.channel, *latency)).collect();
        let joining = self
            .join_all(channels, &|channel| latencies.get(channel).copied().unwrap_or(DEFAULT_MAX_LATENCY));
        self.after(joining, move |this, joined| {
            let snapshots = this.snapshots(joined);
            this.peer.reply(&id, &SnapshotResult { snapshots });
            this.opened();
        });
    }

    fn resume(&mut self, id: Id, params: ReconnectParams, Estate { mut log, seats }: Estate) {
        let wanted: HashSet<_> = params.subscriptions.iter().collect();
        let state = self.ahp();
        for (membership, max_latency) in seats {
            let channel = membership.watch.channel.clone();
            if wanted.contains(&channel) && !membership.seat.has_failed() {
                state
                    .slots
                    .insert(channel, Slot { membership, max_latency, sending: None, is_answered: true });
            }
        }
        log.iter_mut().for_each(|log| log.keep_channels(|channel| state.slots.contains_key(channel)));
        state.log.replace(log);
        let catching_up = join_all(state.slots.values().map(|slot| slot.membership.watch.catch_up()));
        self.after(catching_up, move |this, _| this.replay(&id, params));
    }

    fn replay(
        &mut self,
        id: &Id,
        ReconnectParams { last_seen_server_seq, mut subscriptions, .. }: ReconnectParams,
    ) {
        let state = self.ahp();
        let mut actions = Vec::new();
        let mut add = |envelope: &Json| {
            actions.extend_from_slice(if actions.is_empty() { b"" } else { b"," });
            actions.extend_from_slice(envelope.bytes());
            actions.len() < REPLAY_BYTES
        };
        for envelope in state.log.borrow().iter().flat_map(|log| log.since(last_seen_server_seq)) {
            add(&envelope.json);
        }
        subscriptions.retain(|channel| &**channel != ROOT_CHANNEL && !state.slots.contains_key(channel));
        let seats: Vec<_> = state
            .slots
            .iter()
            .map(|(channel, slot)| (channel.clone(), slot.membership.seat.clone()))
            .collect();
        let mut has_room = true;
        for (channel, seat) in seats {
            let Some(sink) = self.sink(&channel) else { continue };
            while has_room && let Some(envelope) = seat.take(|changes| sink.seal(changes)) {
                has_room = add(&envelope.json);
            }
            self.start_sending(&channel);
        }
        let start =
            format!(r#"{{"type":"replay","actions":[{}],"missing":"#, String::from_utf8_lossy(&actions));
        self.peer.reply_around(id, &start, &Json::of_message(&subscriptions), "}");
        self.opened();
    }

    fn snapshots(&mut self, joined: Vec<Joined>) -> Vec<Snapshot> {
        joined.into_iter().filter_map(|joined| self.snapshot(joined)).collect()
    }

    fn opened(&mut self) {
        let state = self.ahp();
        state.is_opening = false;
        state.ticket.introduce();
    }
}
