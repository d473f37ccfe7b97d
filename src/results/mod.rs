//! Results: resources that hold how a command went, and know when the files have changed since.
//!
//! The server never runs a command. `tidings run` does, and says when it begins and ends. The value is
//! published like any other, and the ledger of news says whether it is stale.

mod error;
mod ignored;
mod keeper;
mod run;
mod service;

pub use error::ResultError;
pub use service::Results;
