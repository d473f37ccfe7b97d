//! The wire protocols, as translations to and from the core. Nothing here touches a socket.

mod actions;
pub mod ahp;
mod conversation;
#[cfg(feature = "mcp")]
pub mod mcp;
mod peer;
mod resources;
mod rpc;
pub mod tesseron;

use std::sync::Arc;

use actix::{Message, Recipient};
pub use conversation::{Conversation, Dialect};

use crate::{
    actions::Actions,
    delivery::{Close, Ending},
    json::Json,
    resources::Resources,
    roots::Roots,
    sources::journal::Journal,
    supervise::Supervisor,
    watch::Watches,
};

/// What every session of one host shares.
pub struct Services {
    pub identity: tesseron::Identity,
    pub resumable: tesseron::Resumable,
    pub clients: ahp::Clients,
    pub roots: Arc<Roots>,
    pub watches: Arc<Watches>,
    pub resources: Arc<Resources>,
    pub actions: Actions,
    pub journal: Arc<Journal>,
    pub supervisor: Supervisor,
}

/// What a conversation hears from the rest of the server.
#[derive(Message)]
#[rtype("()")]
pub enum Event {
    Close(Close),
    ResourceList(Json),
    ActionList(Json),
    SubscriptionFinished(Arc<str>, Ending),
    WatchClient(Box<ahp::reverse::Request>),
    UnwatchClient(Arc<str>),
}

/// A session's address.
pub type Mail = Arc<Recipient<Event>>;
