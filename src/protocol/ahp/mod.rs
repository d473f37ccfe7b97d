//! The Agent Host Protocol's resource watch channel, and what a stock client needs around it.

pub mod client;
mod files;
mod known_clients;
mod replay_log;
mod reverse;
mod session;
mod watches;
mod writes;

pub use client::ClientEvent;
pub use known_clients::KnownClients;
pub use session::AhpSession;
