//! What trees, watchers and those who hold a watch send each other.

use std::sync::Arc;

use actix::{Message, Recipient};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Cover, FilterError, Seat, links::Resolver, scope::Scope, view::View};
use crate::{
    report::RootReport,
    roots::{AccessError, RelPath},
};

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("cannot open the root: {0}")]
    Root(#[source] std::io::Error),
    #[error("polling is off, and {0}")]
    Unwatchable(String),
    #[error("the watch ended before it was armed")]
    Ended,
}

/// Whether a message was done with. Dropped unsent, it means that the watch is gone.
pub type Done = oneshot::Sender<()>;

/// To a tree. A number is a watcher's id.
#[derive(Message)]
#[rtype("()")]
pub enum ToTree {
    Arm(Arm),
    /// Asks for every change made so far to be reported, and then for this to be sent back.
    Settle(u64, Settled),
    /// Opens and closes folders at and below a path, as the watcher's selection now says, and lists it.
    Inventory(u64, RelPath, oneshot::Sender<Inventory>),
    Release(u64),
    Report(oneshot::Sender<RootReport>),
    Cover(RelPath, oneshot::Sender<Cover>),
}

/// Files, each with the digest of its stamp.
pub type Inventory = Vec<(RelPath, u64)>;

pub struct Arm {
    pub id: u64,
    pub account: u64,
    pub scope: Arc<Scope>,
    /// Present if the watched path leads through links.
    pub resolver: Option<Resolver>,
    pub watcher: Recipient<ToWatcher>,
    pub armed: oneshot::Sender<Result<(), WatchError>>,
}

pub struct Settled {
    /// The member that is current from here on.
    pub joining: Option<u64>,
    pub done: Done,
}

#[derive(Message)]
#[rtype("()")]
pub enum ToWatcher {
    Changed {
        view: View,
        _in_flight: Arc<OwnedSemaphorePermit>,
    },
    Settled(Settled),
    /// Changes were lost on the way, so the watch cannot go on.
    Failed,
    Join {
        member: u64,
        seat: Arc<Seat>,
        done: Done,
    },
    /// Asks for every change made so far to be in the seats.
    CatchUp(Done),
    #[cfg_attr(not(feature = "news"), expect(dead_code))]
    Inventory(RelPath, oneshot::Sender<Inventory>),
    Leave(u64),
    /// The watch is armed, and from now on waits a limited time for a subscriber.
    Offered,
    /// Its creator no longer keeps it, which ends it if it has no subscriber.
    Abandoned,
}
