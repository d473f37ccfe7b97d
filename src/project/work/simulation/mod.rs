//! The tracker in a simulated world, on a virtual clock.

mod days;
mod faults;
mod git;
mod lost_lines;
mod project;
mod server;
