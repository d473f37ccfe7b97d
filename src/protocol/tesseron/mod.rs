//! Tesseron, where Tidings is the app and the peer a gateway.

mod resumable;
mod session;

pub use session::{Identity, SUBPROTOCOL, Shared, TesseronSession, is_valid_app_id};
