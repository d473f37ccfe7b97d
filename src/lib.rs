//! Tidings.

mod delivery;
mod failure;
mod json;
mod limits;
mod metrics;
mod resources;
mod roots;
mod supervise;
mod watch;
