//! Coding agents' hooks: `init` installs them, and `hook` is what they run.

mod adapter;
mod claude;
mod codex;
#[path = "../../news/agents/event.rs"]
mod event;
mod gemini;
mod init;
mod programs;
mod run;
mod settings;
mod shell;

pub use adapter::Agent;
pub use init::init;
pub use run::hook;
