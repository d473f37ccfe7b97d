//! The Agent Host Protocol's messages and error codes, for both of its directions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::tesseron::Capabilities;
use crate::watch::FileChange;

pub const ROOT_CHANNEL: &str = "ahp-root://";
pub const UNSUPPORTED_VERSION: i32 = -32005;
pub const NOT_FOUND: i32 = -32008;
pub const PERMISSION_DENIED: i32 = -32009;
pub const ALREADY_EXISTS: i32 = -32010;
pub const CONFLICT: i32 = -32011;

/// The wrapper that the protocol puts around its lists.
#[derive(Serialize, Deserialize)]
pub struct Items<T> {
    pub items: T,
}

pub fn wrapped(patterns: Option<Vec<String>>) -> Option<Items<Vec<String>>> {
    patterns.map(|items| Items { items })
}

#[derive(Serialize, Deserialize)]
pub struct CreateWatch {
    pub channel: Option<String>,
    pub uri: String,
    pub recursive: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub includes: Option<Items<Vec<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excludes: Option<Items<Vec<String>>>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub meta: Option<WatchMeta>,
}

#[derive(Serialize, Deserialize)]
pub struct WatchMeta {
    /// The path need not exist yet.
    #[serde(rename = "tidings/pending", default)]
    pub pending: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Channel {
    pub channel: Arc<str>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Action {
    #[serde(rename = "resourceWatch/changed")]
    Changed { changes: Items<Vec<FileChange>> },
}

/// The params of the notification `action`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ActionEnvelope {
    pub channel: Arc<str>,
    pub server_seq: u64,
    pub action: Action,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialize<Version> {
    #[serde(skip_deserializing)]
    pub channel: &'static str,
    pub protocol_versions: Vec<Version>,
    pub client_id: Arc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_subscriptions: Option<Vec<Arc<str>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Initialized {
    pub protocol_version: String,
    pub server_seq: u64,
    pub snapshots: Vec<Snapshot>,
    pub server_info: ServerInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_directory: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ServerInfo {
    pub name: String,
    pub version: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconnect {
    #[serde(skip_deserializing)]
    pub channel: &'static str,
    pub client_id: Arc<str>,
    pub last_seen_server_seq: u64,
    pub subscriptions: Vec<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
}

/// The server gives each action as the text that it has already made of it.
#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Reconnected<Envelope = ActionEnvelope> {
    Replay { actions: Vec<Envelope>, missing: Vec<Arc<str>> },
    Snapshot { snapshots: Vec<Snapshot> },
}

#[derive(Deserialize)]
pub struct SubscribeToChannel {
    pub channel: Arc<str>,
    pub delivery: Option<Delivery>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    pub max_latency_ms: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct SubscribeResult {
    pub snapshot: Snapshot,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub resource: Arc<str>,
    pub state: ChannelState,
    pub from_seq: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum ChannelState {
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
