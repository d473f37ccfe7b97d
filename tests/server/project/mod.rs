//! A project's own server: hooks, the guard and the history.

mod guard;
mod history;
mod history_model;
mod hooks;
mod init;
mod losses;
mod quoting;
mod server;
