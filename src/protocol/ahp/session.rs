//! An AHP session: `initialize` and `reconnect`, and the groups of methods that it then has.

use std::{collections::HashMap, sync::Arc};

use actix::Recipient;
use semver::Version;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    client::ClientEvent,
    files::FileMethods,
    known_clients::{KnownClients, Parked, Ticket},
    reverse::ReverseWatches,
    watches::WatchMethods,
    writes::WriteMethods,
};
use crate::{
    common::{
        failure::{ActionError, code},
        json::Json,
        report::Sample,
    },
    core::Core,
    protocol::{
        method_group::{Handled, InFlight, Method, MethodGroup, RpcCall, check_length},
        peer::Reply,
    },
    session::Close,
    supervise::Wake,
    watch::DEFAULT_MAX_LATENCY,
    wire::ahp::{
        Initialize, Initialized, Items, NOT_FOUND, Reconnect, Reconnected, ServerInfo, UNSUPPORTED_VERSION,
    },
};

pub struct AhpSession {
    clients: KnownClients,
    ticket: Ticket,
    watches: WatchMethods,
    files: FileMethods,
    writes: WriteMethods,
    pub reverse: ReverseWatches,
    in_flight: InFlight<Self>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Supported {
    supported_versions: [&'static str; 2],
}

/// The highest of 1.x and 0.9.x, or else of 0.10.x, as the client spelled it. Entries that are not
/// versions are passed over, whatever they are.
fn negotiate(offered: &[&RawValue]) -> Option<String> {
    let texts = offered.iter().filter_map(|entry| serde_json::from_str::<String>(entry.get()).ok());
    let parsed = texts.filter_map(|text| Some((Version::parse(&text).ok()?, text)));
    let is_spoken = |version: &Version| {
        version.pre.is_empty() && matches!((version.major, version.minor), (1, _) | (0, 9 | 10))
    };
    parsed
        .filter(|(version, _)| is_spoken(version))
        .max_by_key(|(version, _)| ((version.major, version.minor) != (0, 10), version.clone()))
        .map(|(_, text)| text)
}

fn refuse_version(call: &RpcCall<'_>) {
    let message = "Unsupported protocol version: offer 1.x, 0.10.x or 0.9.x";
    let supported = Supported { supported_versions: ["1.0.0", "0.9.0"] };
    call.reply().refuse(&ActionError::coded(UNSUPPORTED_VERSION, message).data(supported));
    call.peer.outbox.close(Close::new(1002, "unsupported protocol version"));
}

fn out_of_turn(cause: &str) -> ActionError {
    ActionError::coded(code::INVALID_REQUEST, format!("Invalid request: {cause}"))
}

impl MethodGroup for AhpSession {
    const METHODS: &'static [Method<Self>] = &[
        Method::request("initialize", |_, _| Err(out_of_turn("this session is already initialized"))),
        Method::request("reconnect", |_, _| Err(out_of_turn("this session is already initialized"))),
        Method::request("listSessions", |_, call| {
            call.reply().ok(&Items { items: [(); 0] });
            Ok(())
        }),
    ];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl AhpSession {
    /// Takes the first call of a connection. `None` if that opened nothing, and needs no refusal.
    pub fn open(
        core: &Arc<Core>,
        clients: &KnownClients,
        call: &RpcCall<'_>,
        close: Recipient<Close>,
        client_events: Recipient<ClientEvent>,
    ) -> Result<Option<Box<Self>>, ActionError> {
        let peer = call.peer;
        let new_session = |ticket| {
            Box::new(Self {
                clients: clients.clone(),
                ticket,
                watches: WatchMethods::new(core, clients, peer),
                files: FileMethods::new(&core.roots),
                writes: WriteMethods::new(core),
                reverse: ReverseWatches::new(peer, client_events),
                in_flight: InFlight::default(),
            })
        };
        match call.method {
            _ if call.id.is_none() => Ok(None),
            "initialize" => {
                let params: Initialize<&RawValue> = call.params()?;
                check_length("clientId", &params.client_id)?;
                peer.introduce(&params.client_id);
                let Some(version) = negotiate(&params.protocol_versions) else {
                    refuse_version(call);
                    return Ok(None);
                };
                peer.capabilities.set(params.capabilities.unwrap_or_default());
                let mut session =
                    new_session(clients.initialize((peer.principal().owner(), params.client_id), close));
                let default_directory = core.roots.uris(&peer.principal()).into_iter().next();
                let channels = params.initial_subscriptions.unwrap_or_default();
                session.initialize(call.reply(), version, default_directory, channels);
                Ok(Some(session))
            }
            "reconnect" => {
                let params: Reconnect = call.params()?;
                peer.introduce(&params.client_id);
                let Some((ticket, parked)) =
                    clients.reconnect((peer.principal().owner(), params.client_id.clone()), close)
                else {
                    return Err(ActionError::coded(
                        NOT_FOUND,
                        "Unknown clientId: send initialize, and list again",
                    ));
                };
                peer.capabilities.set(params.capabilities.unwrap_or_default());
                let mut session = new_session(ticket);
                let reply = call.reply();
                session.in_flight.after(parked, |this, parked| this.reconnect(reply, params, parked));
                Ok(Some(session))
            }
            _ => Err(out_of_turn("send initialize or reconnect first")),
        }
    }

    /// Whether the reply to `initialize` or `reconnect` is still to come.
    pub fn is_opening(&self) -> bool {
        !self.ticket.is_introduced()
    }

    pub fn watched(&self) -> Sample<String> {
        self.watches.watched()
    }

    pub fn route(&mut self, call: &RpcCall<'_>) -> Option<Handled> {
        self.watches
            .call(call)
            .or_else(|| self.files.call(call))
            .or_else(|| self.writes.call(call))
            .or_else(|| self.reverse.call(call))
            .or_else(|| self.call(call))
    }

    pub fn finish_all_calls(&mut self, wake: &mut Wake<'_>) {
        self.finish_calls(wake);
        self.watches.finish_calls(wake);
        self.files.finish_calls(wake);
        self.writes.finish_calls(wake);
    }

    /// Leaves the watches, and what was sent on them, for the client's next connection.
    pub fn park(self) {
        drop(self.in_flight);
        self.ticket.leave(self.watches.park());
    }

    fn initialize(
        &mut self,
        reply: Reply,
        protocol_version: String,
        default_directory: Option<String>,
        channels: Vec<Arc<str>>,
    ) {
        self.watches.start_log(0);
        let joining = self.watches.join_all(channels, &|_| DEFAULT_MAX_LATENCY);
        self.in_flight.after(joining, move |this, joined| {
            reply.ok(&Initialized {
                protocol_version,
                snapshots: this.watches.snapshots(joined),
                server_seq: this.clients.server_seq(),
                server_info: ServerInfo { name: "tidings".into(), version: env!("CARGO_PKG_VERSION").into() },
                default_directory,
            });
            this.opened();
        });
    }

    fn reconnect(&mut self, reply: Reply, params: Reconnect, parked: Parked) {
        let Reconnect { last_seen_server_seq: last_seen, subscriptions: channels, .. } = params;
        let is_whole = parked.log.as_ref().is_some_and(|log| log.reaches_back_to(last_seen));
        // A number that was never given out says nothing of what the client has.
        if !is_whole || last_seen > self.clients.server_seq() {
            return self.start_again(reply, channels, parked);
        }
        let catching_up = self.watches.resume(&channels, parked);
        self.in_flight.after(catching_up, move |this, missed| {
            reply.ok(&this.watches.replay(last_seen, missed, channels));
            this.opened();
        });
    }

    /// The old subscriptions are kept until the new ones are made, so that their watches stay alive.
    fn start_again(&mut self, reply: Reply, channels: Vec<Arc<str>>, parked: Parked) {
        self.watches.start_log(self.clients.next_server_seq());
        let mut latencies = HashMap::new();
        for (subscription, max_latency) in &parked.subscriptions {
            latencies.insert(&*subscription.watch.channel, *max_latency);
        }
        let latency_of = |channel: &str| latencies.get(channel).copied().unwrap_or(DEFAULT_MAX_LATENCY);
        let joining = self.watches.join_all(channels, &latency_of);
        self.in_flight.after(joining, move |this, joined| {
            reply.ok(&Reconnected::<Json>::Snapshot { snapshots: this.watches.snapshots(joined) });
            this.opened();
        });
    }

    fn opened(&mut self) {
        self.ticket.introduce(self.reverse.session.clone());
    }
}
