//! Starts actors and tasks so that a panic in one is caught, counted and contained.

mod application;
mod drained;
mod faults;
mod kind;
mod supervisor;

pub use application::Application;
pub use drained::{OnDrained, Signal, Timer, Wake};
pub use kind::Kind;
pub use supervisor::{Panicked, Supervisor, Tracked, blocking};
