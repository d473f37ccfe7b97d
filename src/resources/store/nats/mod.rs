//! The store that replicas share: a JetStream key-value bucket.

mod bucket;
mod connection;
mod record;

pub use bucket::Nats;
pub use connection::Connection;
