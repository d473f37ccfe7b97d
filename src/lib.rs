//! Tidings.

mod actions;
mod delivery;
mod failure;
mod json;
mod limits;
mod metrics;
mod resources;
mod roots;
mod sources;
mod supervise;
mod watch;
