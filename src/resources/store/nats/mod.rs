//! The store that replicas share: a JetStream key-value bucket, of which each replica keeps a copy.
//!
//! A bucket is a stream of messages, numbered by their *sequence*, that keeps the last message of each key.
//!
//! - A write names the sequence of the message that it replaces, so NATS refuses one that was decided on
//!   an outdated copy. See [`writes`] and [`replace`].
//! - A read waits until a *barrier* has proved the copy current. See [`barrier`].
//! - A value's revision is its sequence plus the bucket's *epoch*, which is taken from the clock once. So a
//!   bucket that is lost and made again does not repeat revisions. See [`snapshot`].

mod barrier;
mod bucket;
mod connection;
mod follower;
mod record;
mod replace;
mod snapshot;
mod writes;

pub use bucket::Nats;
pub use connection::Connection;
