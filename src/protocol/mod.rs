//! The protocols that agents speak, as translations to and from the core. Nothing here touches a socket.

mod actions;
pub mod ahp;
mod dispatcher;
mod lists;
mod log;
#[cfg(feature = "mcp")]
pub mod mcp;
mod method_group;
mod peer;
mod publishing;
mod resources;
mod session_sink;
pub mod tesseron;

pub use dispatcher::{Dialect, ProtocolState, RpcDispatcher, RpcSetup};
// One replica serves its apps to another with the same methods.
#[cfg(feature = "nats")]
pub use {
    actions::ActionMethods,
    method_group::{MethodGroup, RpcCall},
    peer::Peer,
    resources::ResourceMethods,
    session_sink::SubscriptionEvent,
};
