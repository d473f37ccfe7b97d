//! Tesseron's opening: hello or resume, and the welcome.

mod resumable;

use std::sync::Arc;

pub use resumable::Resumable;
use serde::{Deserialize, Serialize};

use self::resumable::{Credentials, Hold};
use super::{
    Conversation,
    actions::Capabilities,
    conversation::{Handled, Stage},
    peer::Asked,
    rpc::{Id, Params},
};
use crate::{actions, delivery::Close, failure::ActionError, resources};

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

#[derive(Default)]
pub struct State {
    pub is_welcomed: bool,
    is_resuming: bool,
    hold: Option<Hold>,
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
    #[serde(flatten)]
    credentials: Option<Credentials>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claimed {
    agent: Option<Agent>,
    agent_capabilities: Option<Capabilities>,
}

#[derive(Deserialize)]
struct Agent {
    name: Option<String>,
}

impl Conversation {
    pub(super) fn open_tesseron(&mut self, agent_key: Option<Arc<str>>) {
        self.stage = Stage::Tesseron(State::default());
        let Some(key) = agent_key else { return self.say_hello(None) };
        self.after(self.services.resumable.hold(key), |this, (hold, credentials)| {
            this.stage = Stage::Tesseron(State {
                is_welcomed: false,
                is_resuming: credentials.is_some(),
                hold: Some(hold),
            });
            this.say_hello(credentials);
        });
    }

    fn say_hello(&self, resuming: Option<Credentials>) {
        let method = if resuming.is_some() { "tesseron/resume" } else { "tesseron/hello" };
        let hello = Hello {
            protocol_version: VERSION,
            app: &self.services.identity,
            actions: self.services.actions.descriptors(),
            resources: self.services.resources.catalog.descriptors(),
            capabilities: OwnCapabilities {
                streaming: true,
                subscriptions: true,
                sampling: false,
                elicitation: true,
            },
            resuming,
        };
        self.peer.ask(method, &hello, Asked::Welcome);
    }

    pub(super) fn welcomed(&mut self, outcome: Result<Params<'_>, ActionError>) {
        let Stage::Tesseron(state) = &mut self.stage else { return };
        let cause = match outcome.and_then(Params::parse::<Welcome>) {
            Ok(welcome) if welcome.protocol_version.split('.').next() == VERSION.split('.').next() => {
                state.is_welcomed = true;
                state.hold.iter().for_each(|hold| hold.keep(welcome.credentials.clone()));
                self.actions.capabilities = welcome.capabilities.unwrap_or_default();
                self.listen_to_resource_list();
                return self.listen_to_action_list();
            }
            Err(refusal) if refusal.code == RESUME_FAILED && std::mem::take(&mut state.is_resuming) => {
                state.hold.iter().for_each(|hold| hold.keep(None));
                return self.say_hello(None);
            }
            Ok(welcome) => format!("it speaks protocol {}", welcome.protocol_version),
            Err(refusal) => refusal.message,
        };
        tracing::warn!(cause = ?format!("{cause:.200}"), "a gateway did not welcome the session");
        self.peer.outbox.close(Close(1002, "no welcome of protocol version 1"));
    }

    pub(super) fn claimed(&mut self, id: &Id, claimed: Claimed) -> Handled {
        let agent = claimed.agent.and_then(|agent| agent.name).unwrap_or_default();
        tracing::debug!(agent = ?format!("{agent:.200}"), "a session was claimed");
        self.actions.capabilities = claimed.agent_capabilities.unwrap_or(self.actions.capabilities);
        self.acknowledge(id)
    }
}
