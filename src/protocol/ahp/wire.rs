//! The shapes and codes that both directions of the protocol use.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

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
