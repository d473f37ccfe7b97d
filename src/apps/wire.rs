//! What an app sends, and what it is sent.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::failure::ActionError;

pub const VERSION: &str = "1.2.0";
pub const WRONG_VERSION: i32 = -32000;
pub const CANNOT_ASK: i32 = -32007;
pub const FORBIDDEN: i32 = -32009;
pub const CANNOT_RESUME: i32 = -32011;

#[derive(Deserialize)]
pub struct Incoming<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    pub method: Option<std::borrow::Cow<'a, str>>,
    params: Option<&'a RawValue>,
    pub result: Option<&'a RawValue>,
    pub error: Option<&'a RawValue>,
}

impl<'a> Incoming<'a> {
    pub fn params<T: Deserialize<'a>>(&self) -> Result<T, ActionError> {
        let mut json = serde_json::Deserializer::from_str(self.params.map_or("{}", RawValue::get));
        serde_path_to_error::deserialize(&mut json)
            .map_err(|cause| ActionError::invalid_params(format!("{:.300}", cause.to_string())))
    }
}

#[derive(Serialize)]
struct Outgoing<'a, T> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Id<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(flatten)]
    body: Body<T>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Id<'a> {
    Own(u64),
    Apps(&'a RawValue),
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Body<T> {
    Params(T),
    Result(T),
    Error(ActionError),
}

fn text<T: Serialize>(id: Option<Id<'_>>, method: Option<&str>, body: Body<T>) -> String {
    crate::json::Json::of_message(&Outgoing { jsonrpc: "2.0", id, method, body }).text().into()
}

/// Without an id, a notification.
pub fn request(id: Option<u64>, method: &str, params: &impl Serialize) -> String {
    text(id.map(Id::Own), Some(method), Body::Params(params))
}

pub fn reply(id: &RawValue, outcome: Result<impl Serialize, ActionError>) -> String {
    text(Some(Id::Apps(id)), None, outcome.map_or_else(Body::Error, Body::Result))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello<'a> {
    pub protocol_version: String,
    pub app: Identity,
    #[serde(borrow)]
    pub actions: Option<&'a RawValue>,
    #[serde(default)]
    pub resources: Vec<ResourceOffer>,
}

#[derive(Deserialize)]
pub struct Identity {
    pub id: String,
    pub origin: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct ResourceOffer {
    pub name: String,
    pub description: Option<String>,
    pub subscribable: Option<bool>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionOffer {
    pub name: String,
    pub description: Option<String>,
    pub input_schema: Option<serde_json::Value>,
    pub timeout_ms: Option<u64>,
}

#[derive(Deserialize)]
pub struct ResourcesChanged {
    pub resources: Vec<ResourceOffer>,
    /// Only Tidings says which subscriptions a change has ended.
    #[serde(default)]
    pub ended: Vec<String>,
}

#[derive(Deserialize)]
pub struct ActionsChanged<'a> {
    #[serde(borrow)]
    pub actions: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Updated<'a> {
    #[serde(borrow)]
    pub subscription_id: std::borrow::Cow<'a, str>,
    pub value: Option<&'a RawValue>,
}

/// The result of a read, or of an invocation.
#[derive(Deserialize)]
pub struct Valued<'a> {
    #[serde(borrow, alias = "output")]
    pub value: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub invocation_id: String,
    pub percent: Option<f64>,
    pub message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub invocation_id: String,
    pub question: String,
    pub schema: Option<Form>,
}

#[derive(Deserialize)]
pub struct Form {
    #[serde(default)]
    pub properties: std::collections::BTreeMap<String, serde::de::IgnoredAny>,
}

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Choice {
    Accept { value: Empty },
    Decline,
}

#[derive(Serialize)]
pub struct Empty {}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Params<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subscription_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invocation_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<&'a serde_json::Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Welcome {
    session_id: String,
    protocol_version: &'static str,
    capabilities: Capabilities,
    agent: Agent,
}

#[derive(Serialize)]
struct Capabilities {
    streaming: bool,
    subscriptions: bool,
    sampling: bool,
    elicitation: bool,
}

#[derive(Serialize)]
struct Agent {
    id: &'static str,
    name: &'static str,
}

pub fn welcome() -> Welcome {
    Welcome {
        session_id: format!("s_{}", uuid::Uuid::new_v4().simple()),
        protocol_version: VERSION,
        capabilities: Capabilities {
            streaming: true,
            subscriptions: true,
            sampling: false,
            elicitation: true,
        },
        agent: Agent { id: "tidings", name: "Tidings" },
    }
}
