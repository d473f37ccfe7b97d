//! Tidings lets any number of AI agents read and follow live state: named resources, and the
//! files under a folder. Agents connect with Tesseron, the Agent Host Protocol, MCP or plain HTTP.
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
//! An [`App`] collects [`Resource`]s, [`Action`]s, [roots](App::root) and options. Listening turns
//! it into a [`Host`], which serves on threads of its own and logs through `tracing`.
//!
//! The default features `cli`, `mcp`, `nats` and `news` can be left out. The first two need `news`.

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
