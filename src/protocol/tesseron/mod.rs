//! Tesseron, where Tidings is the app and the peer a gateway.

mod resumable;
mod session;

pub use session::{TesseronSession, TesseronState};
