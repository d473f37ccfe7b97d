//! Coding agents' hooks: `init` installs them, and `hook` is what they run.

pub mod heard;
mod init;
mod input;
mod places;
mod reach;
mod run;
mod settings;
mod visits;

pub use init::init;
pub use run::hook;
