//! Watching folders.

mod cases;
mod channels;
mod links;
mod mounts;
#[cfg(debug_assertions)]
mod watch_model;
