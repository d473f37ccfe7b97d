//! Tesseron's opening: hello or resume, and the welcome.

use std::{rc::Rc, sync::Arc};

use serde::{Deserialize, Serialize};

use super::resumable::{Credentials, Hold, Resumable};
use crate::{
    actions::{self, Actions},
    delivery::Close,
    protocol::{
        family::{Call, Family, Handled, InFlight, Method},
        peer::{Capabilities, Peer},
        rpc::Answer,
    },
    resources::{self, Resources},
};

pub const SUBPROTOCOL: &str = "tesseron-gateway";
const VERSION: &str = "1.2.0";
const RESUME_FAILED: i32 = -32011;

#[derive(Clone, Serialize)]
pub struct Identity {
    pub id: String,
    pub name: String,
    pub origin: String,
}

pub fn is_valid_app_id(id: &str) -> bool {
    id.starts_with(|first: char| first.is_ascii_lowercase())
        && id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
        && !["tesseron", "mcp", "system"].contains(&id)
}

/// What a host's Tesseron sessions share.
pub struct Shared {
    pub identity: Identity,
    resumable: Resumable,
    resources: Arc<Resources>,
    actions: Arc<Actions>,
}

impl Shared {
    pub fn new(identity: Identity, resources: Arc<Resources>, actions: Arc<Actions>) -> Arc<Self> {
        Arc::new(Self { identity, resumable: Resumable::default(), resources, actions })
    }
}

pub struct TesseronSession {
    shared: Arc<Shared>,
    peer: Rc<Peer>,
    greeting: Greeting,
    hold: Option<Hold>,
    in_flight: InFlight<Self>,
}

#[derive(PartialEq)]
enum Greeting {
    /// With the key that the gateway dialled with.
    Unsent(Option<Arc<str>>),
    Sent {
        id: u64,
        is_resume: bool,
    },
    Welcomed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hello<'a> {
    protocol_version: &'a str,
    app: &'a Identity,
    actions: Vec<actions::Descriptor>,
    resources: Vec<resources::Descriptor>,
    capabilities: OwnCapabilities,
    #[serde(flatten)]
    resuming: Option<Credentials>,
}

#[derive(Serialize)]
struct OwnCapabilities {
    streaming: bool,
    subscriptions: bool,
    sampling: bool,
    elicitation: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Welcome {
    protocol_version: String,
    capabilities: Option<Capabilities>,
    claim_code: Option<String>,
    /// Only shown, so one of another shape is no reason to refuse the welcome.
    agent: Option<serde_json::Value>,
    #[serde(flatten)]
    credentials: Option<Credentials>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claimed {
    agent: Option<Agent>,
    agent_capabilities: Option<Capabilities>,
}

#[derive(Deserialize)]
struct Agent {
    name: Option<String>,
}

impl Family for TesseronSession {
    const METHODS: &'static [Method<Self>] =
        &[Method::either("tesseron/claimed", |this, call| this.claimed(call, call.params()?))];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl TesseronSession {
    pub fn new(shared: &Arc<Shared>, peer: &Rc<Peer>, agent_key: Option<Arc<str>>) -> Box<Self> {
        let greeting = Greeting::Unsent(agent_key);
        Box::new(Self {
            shared: shared.clone(),
            peer: peer.clone(),
            greeting,
            hold: None,
            in_flight: InFlight::default(),
        })
    }

    pub fn begin(&mut self) {
        let Greeting::Unsent(Some(key)) = &self.greeting else { return self.say_hello(None) };
        self.in_flight.after(
            self.shared.resumable.hold(self.peer.principal.owner(), key.clone()),
            |this, hold| {
                this.hold = hold;
                this.say_hello(this.hold.as_ref().and_then(Hold::credentials));
            },
        );
    }

    pub fn is_welcomed(&self) -> bool {
        self.greeting == Greeting::Welcomed
    }

    fn say_hello(&mut self, resuming: Option<Credentials>) {
        let (is_resume, principal) = (resuming.is_some(), &self.peer.principal);
        let hello = Hello {
            protocol_version: VERSION,
            app: &self.shared.identity,
            actions: self.shared.actions.descriptors(principal),
            resources: self.shared.resources.descriptors(principal),
            capabilities: OwnCapabilities {
                streaming: true,
                subscriptions: true,
                sampling: false,
                elicitation: true,
            },
            resuming,
        };
        let id = self.peer.ask(if is_resume { "tesseron/resume" } else { "tesseron/hello" }, &hello);
        self.greeting = Greeting::Sent { id, is_resume };
    }

    /// True if this was the welcome.
    pub fn answered(&mut self, answer: &Answer<'_>) -> bool {
        let Greeting::Sent { id, is_resume } = self.greeting else { return false };
        if answer.id != Some(id) {
            return false;
        }
        let cause = match answer.parse::<Welcome>() {
            Ok(welcome) if welcome.protocol_version.split('.').next() == VERSION.split('.').next() => {
                self.greeting = Greeting::Welcomed;
                let agent = welcome.agent.and_then(|agent| Agent::deserialize(agent).ok()?.name);
                agent.inspect(|name| self.peer.introduce(name));
                if let Some(code) = &welcome.claim_code {
                    tracing::info!(claim_code = ?format!("{code:.64}"), "give this code to the agent that is to claim the session");
                }
                self.hold.iter_mut().for_each(|hold| hold.keep(welcome.credentials.clone()));
                self.peer.capabilities.set(welcome.capabilities.unwrap_or_default());
                return true;
            }
            Err(refusal) if refusal.code == RESUME_FAILED && is_resume => {
                self.hold.iter_mut().for_each(|hold| hold.keep(None));
                self.say_hello(None);
                return false;
            }
            Ok(welcome) => format!("it speaks protocol {}", welcome.protocol_version),
            Err(refusal) => refusal.message,
        };
        tracing::warn!(cause = ?format!("{cause:.200}"), "a gateway did not welcome the session");
        self.peer.outbox.close(Close(1002, "no welcome of protocol version 1"));
        false
    }

    fn claimed(&mut self, call: &Call<'_>, claimed: Claimed) -> Handled {
        claimed.agent.iter().flat_map(|agent| &agent.name).for_each(|name| self.peer.introduce(name));
        self.peer.capabilities.update(|known| claimed.agent_capabilities.unwrap_or(known));
        call.acknowledge()
    }
}
