//! The server through real parts: its binary or its library on port 0, real sockets and real files.

mod access;
mod actions;
mod ahp_client;
mod apps;
mod changes;
mod cli;
mod confinement;
mod endpoint;
mod file_resources;
mod file_writes;
mod files;
mod fixtures;
mod flow;
mod following;
mod hooks;
mod init;
mod interleaving;
mod library;
mod limits;
mod links;
mod mcp;
mod mcp_clients;
mod mounts;
mod neighbours;
mod news;
mod news_git;
#[cfg(debug_assertions)]
mod panics;
mod projects;
mod publishing;
mod reconnect;
mod release_0_1;
mod replicas;
mod resources;
mod reverse;
mod scopes;
mod shutdown;
mod storage_faults;
mod stores;
mod support;
mod tesseron;
mod watch_cases;
#[cfg(debug_assertions)]
mod watch_model;
mod watches;
mod ways_in;
