//! Coding agents as readers: what they are told at each step, what is their own work, and the guard.

mod activity;
mod event;
mod guard;
mod merge;
mod own_work;
mod steps;

pub use activity::Activity;
pub use event::{Event, Verdict};
