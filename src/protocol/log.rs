//! The debug log of sessions. It has names and codes, and no value or message that could hold one.

use std::sync::atomic::{AtomicU64, Ordering};

use tracing::{Span, field};

/// Its `client` is recorded once the peer has said who it is.
pub fn session_span() -> Span {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    tracing::debug_span!("session", number = NEXT.fetch_add(1, Ordering::Relaxed), client = field::Empty)
}

/// `target` is the resource, action or path that it names.
pub fn request(span: &Span, method: &str, target: impl FnOnce() -> Option<String>) {
    let short = |text: &str| format!("{text:.200}");
    tracing::debug!(parent: span, method = short(method), name = target().as_deref().map(short), "request");
}

pub fn refusal(span: &Span, code: i32) {
    tracing::debug!(parent: span, code, "refused");
}
