//! Tesseron's opening: hello or resume, and the welcome.

use std::{rc::Rc, sync::Arc};

use serde::{Deserialize, Serialize};

use super::resumable::{Credentials, Hold, Resumable};
use crate::{
    actions::ActionDescriptor,
    core::Core,
    protocol::{
        method_group::{Handled, InFlight, Method, MethodGroup, RpcCall},
        peer::Peer,
    },
    resources::ResourceDescriptor,
    session::Close,
    wire::{
        jsonrpc::Answer,
        tesseron::{
            CANNOT_RESUME, Capabilities, OWN_CAPABILITIES, OwnCapabilities, OwnIdentity, VERSION,
            is_same_major_version,
        },
    },
};

/// What a server's Tesseron sessions share.
pub struct TesseronState {
    identity: OwnIdentity,
    resumable: Resumable,
    core: Arc<Core>,
}

impl TesseronState {
    pub fn new(identity: OwnIdentity, core: Arc<Core>) -> Arc<Self> {
        Arc::new(Self { identity, resumable: Resumable::default(), core })
    }
}

pub struct TesseronSession {
    state: Arc<TesseronState>,
    peer: Rc<Peer>,
    greeting: Greeting,
    hold: Option<Hold>,
    in_flight: InFlight<Self>,
}

#[derive(PartialEq)]
enum Greeting {
    Unsent,
    Sent { id: u64, is_resume: bool },
    Welcomed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Hello<'a> {
    protocol_version: &'a str,
    app: &'a OwnIdentity,
    actions: Vec<ActionDescriptor>,
    resources: Vec<ResourceDescriptor>,
    capabilities: OwnCapabilities,
    #[serde(flatten)]
    resuming: Option<Credentials>,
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
    agent: Option<AgentInfo>,
    agent_capabilities: Option<Capabilities>,
}

#[derive(Deserialize)]
struct AgentInfo {
    name: Option<String>,
}

impl MethodGroup for TesseronSession {
    const METHODS: &'static [Method<Self>] =
        &[Method::either("tesseron/claimed", |this, call| this.claimed(call, call.params()?))];

    fn in_flight(&mut self) -> &mut InFlight<Self> {
        &mut self.in_flight
    }
}

impl TesseronSession {
    /// `agent_key` is what the gateway dialled with, by which it may resume an earlier session.
    pub fn start(state: &Arc<TesseronState>, peer: &Rc<Peer>, agent_key: Option<Arc<str>>) -> Box<Self> {
        let mut session = Box::new(Self {
            state: state.clone(),
            peer: peer.clone(),
            greeting: Greeting::Unsent,
            hold: None,
            in_flight: InFlight::default(),
        });
        match agent_key {
            Some(key) => {
                session.in_flight.after(state.resumable.hold(peer.principal().owner(), key), |this, hold| {
                    this.hold = hold;
                    this.say_hello(this.hold.as_ref().and_then(Hold::credentials));
                });
            }
            None => session.say_hello(None),
        }
        session
    }

    pub fn is_welcomed(&self) -> bool {
        self.greeting == Greeting::Welcomed
    }

    fn say_hello(&mut self, resuming: Option<Credentials>) {
        let is_resume = resuming.is_some();
        let principal = &self.peer.principal();
        let hello = Hello {
            protocol_version: VERSION,
            app: &self.state.identity,
            actions: self.state.core.actions.descriptors(principal),
            resources: self.state.core.resources.descriptors(principal),
            capabilities: OWN_CAPABILITIES,
            resuming,
        };
        let id = self.peer.ask(if is_resume { "tesseron/resume" } else { "tesseron/hello" }, &hello);
        self.greeting = Greeting::Sent { id, is_resume };
    }

    pub fn answered(&mut self, answer: &Answer<'_>) {
        let Greeting::Sent { id, is_resume } = self.greeting else { return };
        if answer.id != Some(id) {
            return;
        }
        let cause = match answer.parse::<Welcome>() {
            Ok(welcome) if is_same_major_version(&welcome.protocol_version) => return self.welcomed(welcome),
            Err(error) if error.code == CANNOT_RESUME && is_resume => {
                self.keep_credentials(None);
                return self.say_hello(None);
            }
            Ok(welcome) => format!("it speaks protocol {}", welcome.protocol_version),
            Err(error) => error.message,
        };
        tracing::warn!(cause = format!("{cause:.200}"), "a gateway did not welcome the session");
        self.peer.outbox.close(Close::new(1002, "no welcome of protocol version 1"));
    }

    fn welcomed(&mut self, welcome: Welcome) {
        self.greeting = Greeting::Welcomed;
        self.introduce(welcome.agent.and_then(|agent| AgentInfo::deserialize(agent).ok()));
        if let Some(code) = &welcome.claim_code {
            let claim_code = format!("{code:.64}");
            tracing::info!(claim_code, "give this code to the agent that is to claim the session");
        }
        self.keep_credentials(welcome.credentials);
        self.peer.capabilities.set(welcome.capabilities.unwrap_or_default());
    }

    fn keep_credentials(&mut self, credentials: Option<Credentials>) {
        if let Some(hold) = &mut self.hold {
            hold.keep(credentials);
        }
    }

    fn introduce(&self, agent: Option<AgentInfo>) {
        if let Some(AgentInfo { name: Some(name) }) = agent {
            self.peer.introduce(&name);
        }
    }

    fn claimed(&mut self, call: &RpcCall<'_>, claimed: Claimed) -> Handled {
        self.introduce(claimed.agent);
        if let Some(capabilities) = claimed.agent_capabilities {
            self.peer.capabilities.set(capabilities);
        }
        call.acknowledge()
    }
}
