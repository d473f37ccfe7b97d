//! The server through real parts: its binary or its library on port 0, real sockets and real files.
//!
//! The tests are grouped as `src/` is. What several of them need is in `support`.

mod access;
mod actions;
mod apps;
mod cli;
mod files;
mod host;
mod http;
mod inspect;
mod journal;
mod layout;
mod manual;
mod news;
mod project;
mod protocol;
mod replicas;
mod resources;
mod results;
mod session;
#[cfg(debug_assertions)]
mod supervise;
mod support;
mod watch;
