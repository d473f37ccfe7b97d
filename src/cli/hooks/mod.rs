//! Coding agents' hooks: `init` installs them, and `hook` is what they run.

mod init;
mod input;
mod reach;
mod run;
mod settings;
mod visits;

pub use init::init;
pub use run::hook;
