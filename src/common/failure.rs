//! The error that an agent is answered with.

use serde::{Deserialize, Serialize};

/// Any error. A reader or handler returns this, so that `?` works on whatever it calls.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failure that is meant for the agent.
///
/// When a reader or a handler returns one, the agent gets its code, message and data. Any other
/// error is logged, and the agent gets only `-32603 Internal error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ActionError {
    pub(crate) code: i32,
    pub(crate) message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) data: Option<Box<serde_json::Value>>,
}

impl ActionError {
    /// A failure with the code -32005.
    pub fn new(message: impl Into<String>) -> Self {
        Self::coded(code::HANDLER_ERROR, message)
    }

    /// Sets the JSON-RPC error code.
    #[must_use]
    pub fn code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    /// Adds details for the agent. Data that cannot be written as JSON is left out.
    #[must_use]
    pub fn data(self, data: impl Serialize) -> Self {
        Self { data: serde_json::to_value(data).ok().map(Box::new), ..self }
    }

    /// The JSON-RPC error code.
    pub fn error_code(&self) -> i32 {
        self.code
    }

    /// What the agent is told.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What was given to [`data`](Self::data).
    pub fn details(&self) -> Option<&serde_json::Value> {
        self.data.as_deref()
    }

    pub(crate) fn coded(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub(crate) fn internal() -> Self {
        Self::coded(code::INTERNAL_ERROR, "Internal error")
    }

    pub(crate) fn too_large() -> Self {
        Self::invalid_params("the answer is over the limit of 15 MiB on an outbound message")
    }

    pub(crate) fn invalid_params(message: impl std::fmt::Display) -> Self {
        Self::coded(code::INVALID_PARAMS, format!("Invalid params: {message}"))
    }
}

pub mod code {
    pub const PARSE_ERROR: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const METHOD_NOT_FOUND: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL_ERROR: i32 = -32603;

    pub const CANCELLED: i32 = -32001;
    pub const TIMEOUT: i32 = -32002;
    pub const UNKNOWN_NAME: i32 = -32003;
    pub const INVALID_INPUT: i32 = -32004;
    pub const HANDLER_ERROR: i32 = -32005;
    pub const FORBIDDEN: i32 = -32009;
    /// A write's condition does not hold.
    pub const CONFLICT: i32 = -32011;
    /// The store cannot be reached just now.
    pub const UNAVAILABLE: i32 = -32013;
}
