//! An AHP session: `initialize` and `reconnect`, and the families that it then has.

use std::{collections::HashMap, sync::Arc, task};

use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    ClientEvent, Shared,
    files::FileMethods,
    known_clients::{Parked, Ticket},
    reverse::ReverseWatches,
    watches::{Snapshot, WatchMethods},
    wire::{Items, NOT_FOUND, UNSUPPORTED_VERSION},
    writes::WriteMethods,
};
use crate::{
    delivery::{Close, Mail},
    failure::{ActionError, code},
    protocol::{
        family::{Call, Family, Handled, InFlight, Method},
        peer::{Capabilities, Reply},
        rpc::check_length,
    },
    watch::DEFAULT_MAX_LATENCY,
};

pub struct AhpSession {
    shared: Arc<Shared>,
    ticket: Ticket,
    watches: WatchMethods,
    files: FileMethods,
    writes: WriteMethods,
    pub reverse: ReverseWatches,
    in_flight: InFlight<Self>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Initialize<'a> {
    /// Entries that are not versions are passed over, whatever they are.
    #[serde(borrow)]
    protocol_versions: Vec<&'a RawValue>,
    client_id: Arc<str>,
    initial_subscriptions: Option<Vec<Arc<str>>>,
    capabilities: Option<Capabilities>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Initialized {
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
struct Reconnect {
    client_id: Arc<str>,
    last_seen_server_seq: u64,
    subscriptions: Vec<Arc<str>>,
    capabilities: Option<Capabilities>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "snapshot")]
struct Snapshots {
    snapshots: Vec<Snapshot>,
}

/// The highest of 1.x and 0.9.x, or else of 0.10.x, as the client spelled it.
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

fn out_of_turn(cause: &str) -> ActionError {
    ActionError::coded(code::INVALID_REQUEST, format!("Invalid request: {cause}"))
}

impl Family for AhpSession {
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
        shared: &Arc<Shared>,
        call: &Call<'_>,
        close: Mail<Close>,
        mail: Mail<ClientEvent>,
    ) -> Result<Option<Box<Self>>, ActionError> {
        let owner = call.peer.principal.owner();
        let start = |ticket, capabilities: Option<Capabilities>| {
            call.peer.capabilities.set(capabilities.unwrap_or_default());
            Box::new(Self {
                shared: shared.clone(),
                ticket,
                watches: WatchMethods::new(shared, call.peer),
                files: FileMethods::new(&shared.roots),
                writes: WriteMethods::new(shared),
                reverse: ReverseWatches::new(call.peer, mail.clone()),
                in_flight: InFlight::default(),
            })
        };
        match call.method {
            _ if call.id.is_notification() => Ok(None),
            "initialize" => {
                let params: Initialize<'_> = call.params()?;
                check_length("clientId", &params.client_id)?;
                call.peer.introduce(&params.client_id);
                let Some(version) = negotiate(&params.protocol_versions) else {
                    let message = "Unsupported protocol version: offer 1.x, 0.10.x or 0.9.x";
                    let supported = Supported { supported_versions: ["1.0.0", "0.9.0"] };
                    call.reply().refuse(&ActionError::coded(UNSUPPORTED_VERSION, message).data(supported));
                    call.peer.outbox.close(Close(1002, "unsupported protocol version"));
                    return Ok(None);
                };
                let ticket = shared.clients.initialize((owner, params.client_id), close);
                let mut session = start(ticket, params.capabilities);
                let default_directory = shared.roots.uris(&call.peer.principal).into_iter().next();
                session.initialize(
                    call.reply(),
                    version,
                    default_directory,
                    params.initial_subscriptions.unwrap_or_default(),
                );
                Ok(Some(session))
            }
            "reconnect" => {
                let params: Reconnect = call.params()?;
                call.peer.introduce(&params.client_id);
                let unknown =
                    || ActionError::coded(NOT_FOUND, "Unknown clientId: send initialize, and list again");
                let (ticket, parked) =
                    shared.clients.reconnect((owner, params.client_id.clone()), close).ok_or_else(unknown)?;
                let (mut session, reply) = (start(ticket, params.capabilities), call.reply());
                session.in_flight.after(parked, |this, parked| this.reconnect(reply, params, parked));
                Ok(Some(session))
            }
            _ => Err(out_of_turn("send initialize or reconnect first")),
        }
    }

    /// The reply to `initialize` or `reconnect` is still to come.
    pub fn is_opening(&self) -> bool {
        !self.ticket.is_introduced()
    }

    pub fn watched(&self) -> crate::report::Sample<String> {
        self.watches.watched()
    }

    pub fn route(&mut self, call: &Call<'_>) -> Option<Handled> {
        let handled =
            self.watches.call(call).or_else(|| self.files.call(call)).or_else(|| self.writes.call(call));
        handled.or_else(|| self.reverse.call(call)).or_else(|| self.call(call))
    }

    pub fn poll_all(&mut self, task: &mut task::Context<'_>) {
        self.poll(task);
        self.watches.poll(task);
        self.files.poll(task);
        self.writes.poll(task);
    }

    /// Leaves the watches, and what was sent on them, for the client's next connection.
    pub fn park(self) {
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
                server_seq: this.shared.clients.server_seq(),
                server_info: ServerInfo { name: "tidings", version: env!("CARGO_PKG_VERSION") },
                default_directory,
            });
            this.opened();
        });
    }

    fn reconnect(&mut self, reply: Reply, params: Reconnect, parked: Parked) {
        let Reconnect { last_seen_server_seq: last_seen, subscriptions, .. } = params;
        let is_whole = parked.log.as_ref().is_some_and(|log| log.reaches_back_to(last_seen));
        // A number that was never given out says nothing of what the client has.
        if !is_whole || last_seen > self.shared.clients.server_seq() {
            return self.start_again(reply, subscriptions, parked);
        }
        let catching_up = self.watches.resume(&subscriptions, parked);
        self.in_flight.after(catching_up, move |this, ()| {
            this.watches.replay(reply, last_seen, subscriptions);
            this.opened();
        });
    }

    /// The old seats are kept until the new ones are taken, so that their watches stay alive.
    fn start_again(&mut self, reply: Reply, channels: Vec<Arc<str>>, Parked { seats, .. }: Parked) {
        self.watches.start_log(self.shared.clients.next_server_seq());
        let latencies: HashMap<_, _> =
            seats.iter().map(|(seat, latency)| (&*seat.watch.channel, *latency)).collect();
        let joining = self
            .watches
            .join_all(channels, &|channel| latencies.get(channel).copied().unwrap_or(DEFAULT_MAX_LATENCY));
        self.in_flight.after(joining, move |this, joined| {
            reply.ok(&Snapshots { snapshots: this.watches.snapshots(joined) });
            this.opened();
        });
    }

    fn opened(&mut self) {
        self.ticket.introduce(self.reverse.mail.clone());
    }
}
