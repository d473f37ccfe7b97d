//! The Agent Host Protocol's resource watch channel, and what a stock client needs around it.

pub mod client;
mod envelopes;
mod files;
mod known_clients;
mod replay;
mod reverse;
mod session;
mod shared;
mod watches;
mod wire;
mod writes;

pub use client::ClientEvent;
pub use known_clients::KnownClients;
pub use session::AhpSession;
pub use shared::Shared;
