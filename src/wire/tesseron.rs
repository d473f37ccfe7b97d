//! Tesseron's messages and error codes. Tidings plays the app to agents, and the gateway to apps.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::RawValue;

pub use crate::resources::{ResourceDescriptor, Revision};

pub const SUBPROTOCOL: &str = "tesseron-gateway";
/// With a claim code after it, the second subprotocol that an app which mints its own codes asks for.
pub const BIND_SUBPROTOCOL: &str = "tesseron-bind.";
pub const VERSION: &str = "1.2.0";

pub const WRONG_VERSION: i32 = -32000;
pub const CANNOT_ASK: i32 = -32007;
pub const CANNOT_RESUME: i32 = -32011;

pub fn is_same_major_version(version: &str) -> bool {
    version.split('.').next() == VERSION.split('.').next()
}

pub fn is_valid_app_id(id: &str) -> bool {
    id.starts_with(|first: char| first.is_ascii_lowercase())
        && id.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_')
        && !["tesseron", "mcp", "system"].contains(&id)
}

/// How this server names itself in its hello.
#[derive(Clone, Serialize)]
pub struct OwnIdentity {
    pub id: String,
    pub name: String,
    pub origin: String,
}

/// What a peer says that it can take.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    #[serde(deserialize_with = "flag")]
    pub streaming: Option<bool>,
    #[serde(deserialize_with = "flag")]
    pub elicitation: Option<bool>,
}

/// Another protocol may use the same name for an object, which says nothing of ours.
fn flag<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Flag {
        Bool(bool),
        Other(IgnoredAny),
    }
    Ok(match Flag::deserialize(from)? {
        Flag::Bool(flag) => Some(flag),
        Flag::Other(_) => None,
    })
}

#[derive(Serialize)]
pub struct OwnCapabilities {
    streaming: bool,
    subscriptions: bool,
    sampling: bool,
    elicitation: bool,
}

pub const OWN_CAPABILITIES: OwnCapabilities =
    OwnCapabilities { streaming: true, subscriptions: true, sampling: false, elicitation: true };

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AppHello {
    pub protocol_version: String,
    pub app: AppIdentity,
    pub actions: Option<Box<RawValue>>,
    #[serde(default)]
    pub resources: Vec<ResourceOffer>,
}

#[derive(Deserialize)]
pub struct AppIdentity {
    pub id: String,
    pub origin: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnWelcome {
    session_id: String,
    protocol_version: &'static str,
    capabilities: OwnCapabilities,
    agent: OwnAgent,
}

#[derive(Serialize)]
struct OwnAgent {
    id: &'static str,
    name: &'static str,
}

const OWN_AGENT: OwnAgent = OwnAgent { id: "tidings", name: "Tidings" };

/// The params of `tesseron/claimed`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnClaim {
    agent: OwnAgent,
    /// In milliseconds since 1970.
    claimed_at: u128,
    agent_capabilities: OwnCapabilities,
}

pub fn claim() -> OwnClaim {
    let claimed_at = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    OwnClaim { agent: OWN_AGENT, claimed_at, agent_capabilities: OWN_CAPABILITIES }
}

pub fn welcome() -> OwnWelcome {
    OwnWelcome {
        session_id: format!("s_{}", uuid::Uuid::new_v4().simple()),
        protocol_version: VERSION,
        capabilities: OWN_CAPABILITIES,
        agent: OWN_AGENT,
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ResourceOffer {
    pub name: String,
    pub description: Option<String>,
    pub subscribable: Option<bool>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionOffer {
    pub name: String,
    pub description: Option<String>,
    pub input_schema: Option<serde_json::Value>,
    pub timeout_ms: Option<u64>,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct ResourceList {
    pub resources: Vec<ResourceDescriptor>,
}

/// The params of `resources/list_changed`, from an app.
#[derive(Deserialize)]
pub struct ResourcesChanged {
    pub resources: Vec<ResourceOffer>,
    /// Only Tidings says which subscriptions a change has ended.
    #[serde(default)]
    pub ended: Vec<String>,
}

#[derive(Deserialize)]
pub struct ActionsChanged {
    pub actions: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
pub struct ReadResource {
    pub name: Arc<str>,
    /// Whether the result is to have the revision too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale: Option<bool>,
}

impl ReadResource {
    /// A read as Tesseron has it.
    pub fn plain(name: Arc<str>) -> Self {
        Self { name, revision: None, stale: None }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ListResources {
    pub stale: Option<bool>,
    /// The session wants this one list, and no `list_changed`.
    pub once: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Publish<'a> {
    pub name: Arc<str>,
    #[serde(borrow)]
    pub value: &'a RawValue,
    pub description: Option<Arc<str>>,
    pub ttl_ms: Option<u64>,
    pub if_revision: Option<Revision>,
}

#[derive(Serialize)]
pub struct Published {
    pub revision: Revision,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RemoveResource {
    pub name: Arc<str>,
    pub if_revision: Option<Revision>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubscribeToResource {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Arc<str>>,
    /// In place of the name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Arc<str>>,
    pub subscription_id: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removals: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patches: Option<bool>,
}

/// The params of `resources/removed`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    pub subscription_id: Arc<str>,
    pub name: Arc<str>,
}

/// The params of `tidings/renew`.
#[derive(Deserialize)]
pub struct Renew {
    pub token: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unsubscribe {
    pub subscription_id: Arc<str>,
}

/// The params of `resources/updated`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Updated<'a> {
    #[serde(borrow)]
    pub subscription_id: Cow<'a, str>,
    /// Only a pattern's updates have one.
    pub name: Option<String>,
    pub value: Option<&'a RawValue>,
    pub skipped: Option<u64>,
}

/// The result of a read, or of an invocation.
#[derive(Deserialize)]
pub struct ValueResult<'a> {
    #[serde(borrow, alias = "output")]
    pub value: Option<&'a RawValue>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invoke<Input> {
    pub name: Arc<str>,
    pub invocation_id: Arc<str>,
    pub input: Option<Input>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cancel {
    pub invocation_id: Arc<str>,
}

/// Apps may send any number as the percentage, and Tidings sends whole ones.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress<Percent> {
    pub invocation_id: Arc<str>,
    pub percent: Option<Percent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The params of `elicitation/request`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question<Schema> {
    pub invocation_id: Arc<str>,
    pub question: String,
    pub schema: Option<Schema>,
}

/// An app's form, of which only the names of the fields matter.
#[derive(Deserialize)]
pub struct Form {
    #[serde(default)]
    pub properties: BTreeMap<String, IgnoredAny>,
}

/// A form without fields is shown as a plain choice between accept and decline.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "object")]
pub struct EmptyForm {
    properties: Empty,
    required: [(); 0],
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Choice {
    Accept {
        #[serde(skip_deserializing)]
        value: Empty,
    },
    Decline,
}

#[derive(Default, Serialize)]
pub struct Empty {}
