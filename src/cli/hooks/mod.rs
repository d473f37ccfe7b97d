//! Coding agents' hooks: `init` installs them, and `hook` is what they run.

mod init;
mod input;
mod run;
mod settings;

pub use init::init;
pub use run::hook;
