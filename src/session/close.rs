//! Why a session ends.

use std::borrow::Cow;

use actix_web_actors::ws::CloseReason;

/// A close frame holds 125 bytes, with its code.
const MAX_REASON_BYTES: usize = 120;

/// A WebSocket close code, with its reason.
#[derive(Clone, Debug, PartialEq, Eq, actix::Message)]
#[rtype("()")]
pub struct Close {
    pub code: u16,
    pub reason: Cow<'static, str>,
}

impl Close {
    pub const NORMAL: Self = Self::new(1000, "");
    pub const SHUTDOWN: Self = Self::new(1001, "the server is shutting down");
    pub const FAILED: Self = Self::new(1011, "internal error");

    pub const fn new(code: u16, reason: &'static str) -> Self {
        Self { code, reason: Cow::Borrowed(reason) }
    }

    pub(super) fn for_the_frame(&self) -> CloseReason {
        let reason = &self.reason[..self.reason.floor_char_boundary(MAX_REASON_BYTES)];
        CloseReason { code: self.code.into(), description: Some(reason.into()) }
    }
}
