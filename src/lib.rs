//! Tidings is a real-time state server for AI agents. This crate puts the server inside your program, so that any
//! number of agents can read its state, follow that state as it changes, call its functions and watch its files.
//!
//! Agents connect over WebSocket, with [Tesseron](https://github.com/Eigenwise/tesseron) or the
//! [Agent Host Protocol](https://microsoft.github.io/agent-host-protocol/). They can also use MCP or plain HTTP.
//!
//! # Example
//!
//! This program offers one resource, which holds the last message of a chat, and one action, which changes it.
//!
//! ```
//! use tidings::{Action, App, Resource};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Say {
//!     text: String,
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), tidings::BoxError> {
//!     let mut app = App::new("chat", "Chat");
//!     let last = std::sync::Arc::new(std::sync::Mutex::new(String::new()));
//!
//!     let state = last.clone();
//!     let read = move || std::future::ready(Ok(state.lock().unwrap().clone()));
//!     let said = app.resource(Resource::new("said", read).description("The last message").subscribable())?;
//!
//!     app.action(Action::new("say", move |Say { text }, _| {
//!         let mut last = last.lock().unwrap();
//!         *last = text;
//!         std::future::ready(said.publish(&*last).map_err(Into::into))
//!     }))?;
//!
//!     let host = app.listen("127.0.0.1:0").await?;
//!     println!("listening on http://{}", host.local_addr());
//! #   let listed = reqwest::get(format!("http://{}/resources", host.local_addr())).await?.text().await?;
//! #   assert!(listed.contains("The last message"));
//!     // `host.run().await?` would serve until SIGTERM or SIGINT.
//!     host.shutdown().await;
//!     Ok(())
//! }
//! ```
//!
//! # The main types
//!
//! | Type | What it is |
//! |---|---|
//! | [`App`] | The server's settings. Add resources, actions and [folders](App::root) to it, and then [listen](App::listen). |
//! | [`Host`] | The running server. It serves on threads of its own, and logs through `tracing`. |
//! | [`Resource`] | A named JSON value that agents read and follow. Publish new values through its [`ResourceHandle`]. |
//! | [`Action`] | A function that agents can call. |
//! | [`WatchRequest`] | The files that your own program wants to [watch](Host::watch). |
//! | [`ScopedToken`] | A token that expires, and grants only the names and paths that you choose. |
//!
//! # Features
//!
//! All four features are on by default.
//!
//! | Feature | What it adds |
//! |---|---|
//! | `cli` | The `tidings` command. It needs `news`. |
//! | `mcp` | The MCP server. It needs `news`. |
//! | `nats` | Replicas that share their published values through NATS |
//! | `news` | Summaries of changes for models, test results, and hooks for coding agents |

mod access;
mod actions;
mod apps;
mod common;
mod core;
mod files;
#[cfg(feature = "news")]
mod git;
mod host;
mod http;
mod inspect;
mod journal;
#[cfg(feature = "news")]
mod news;
mod protocol;
#[cfg(feature = "nats")]
mod replicas;
mod resources;
#[cfg(feature = "news")]
mod results;
mod roots;
mod session;
mod supervise;
mod watch;

// The command shares these with the server. They are no part of the library's API, and change freely.
#[cfg(feature = "news")]
#[doc(hidden)]
pub mod project;
#[doc(hidden)]
pub mod wire;

pub use access::ScopedToken;
pub use actions::{Action, ActionContext};
pub use common::failure::{ActionError, BoxError};
#[cfg(feature = "news")]
pub use git::GitHead;
pub use host::{App, Error, ErrorKind, Host, HostWatch};
pub use journal::{ChangesPage, ChangesRequest};
#[cfg(feature = "news")]
pub use news::{BranchNews, FileNews, News, NewsKind, NewsRequest, ResourceNews};
pub use protocol::ahp::client::{Client, ClientError, ClientWatch, Clients};
pub use resources::{Emitter, Resource, ResourceHandle, ValueError};
pub use watch::{ChangeKind, FileChange, Polling, WatchRequest};
