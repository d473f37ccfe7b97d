//! The actor that owns the ledger, the readers, and the rules of what belongs to the project.
//!
//! Its handlers never wait, so each one finds the state whole and leaves it whole. Hashing, diffing
//! and storing are done by those who send it messages. Each file here holds one sender's messages.

pub mod baselines;
pub mod indexing;
mod news_actor;
pub mod overview;
pub mod reading;
pub mod saving;
pub mod turns;

pub use news_actor::NewsActor;
