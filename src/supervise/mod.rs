//! Starts actors and tasks so that a panic in one is caught, counted and contained.

mod application;
mod faults;
mod kind;
mod pump;
mod supervisor;

pub use application::Application;
pub use kind::Kind;
pub use pump::{Alarm, Pumped};
pub use supervisor::{Supervisor, Tracked};
