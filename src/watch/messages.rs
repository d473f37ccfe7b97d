//! What trees, watchers, subscriptions and those who hold a watch send each other.

use std::sync::Arc;

use actix::{Message, Recipient};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{filter::FilterError, links::LinkedPath, scan::Detection, scope::Scope, view::View};
use crate::{
    common::{
        ids::{QuotaId, SubscriptionId, WatcherId},
        report::RootReport,
    },
    roots::{AccessError, RelPath},
};

/// Why a watch could not be started.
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

/// Why a subscription gets no more changes.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum WatchFailure {
    #[error("the watch has failed")]
    Ended,
    #[error("its subscriber is over the limit on unsent changes")]
    OverTheLimit,
}

/// Says that a message has been dealt with. Dropped unsent, it means that the watch is gone.
pub type Done = oneshot::Sender<()>;

#[derive(Message)]
#[rtype("()")]
pub enum ToTree {
    Arm(Arm),
    /// Asks for every change made so far to be reported, and then for this to be sent back.
    Settle(WatcherId, Settled),
    Choose(WatcherId, FolderChoice, EntriesAnswer),
    Release(WatcherId),
    Report(oneshot::Sender<RootReport>),
    AskDetection(RelPath, oneshot::Sender<Detection>),
}

pub struct Arm {
    pub id: WatcherId,
    pub quota: QuotaId,
    pub scope: Arc<Scope>,
    /// Present if the watched path leads through links.
    pub linked_path: Option<LinkedPath>,
    pub watcher: Recipient<ToWatcher>,
    pub armed: oneshot::Sender<Result<(), WatchError>>,
}

/// For a watch that [chooses its folders](super::Folders::Chosen): which to enter, and which to leave.
#[derive(Default)]
pub struct FolderChoice {
    /// These are watched from now on, and the answer has their entries.
    pub enter: Vec<RelPath>,
    /// These are no longer watched, and neither is anything below them.
    pub leave: Vec<RelPath>,
    /// The answer has these paths themselves, where they exist.
    pub look_at: Vec<RelPath>,
}

#[derive(Default)]
pub struct FolderEntries {
    /// Each comes with the digest of its stamp.
    pub files: Vec<(RelPath, u64)>,
    pub folders: Vec<RelPath>,
}

pub type EntriesAnswer = oneshot::Sender<Result<FolderEntries, WatchError>>;

pub struct Settled {
    /// The subscription that is current from here on.
    pub joining: Option<SubscriptionId>,
    pub done: Done,
}

/// Changes on their way from a tree, which waits while too many are.
#[derive(Clone)]
pub struct Report {
    pub view: View,
    pub _in_flight: Arc<OwnedSemaphorePermit>,
}

#[derive(Message)]
#[rtype("()")]
pub enum ToWatcher {
    Changed(Report),
    Settled(Settled),
    /// Changes were lost on the way, so the watch cannot go on.
    Failed,
    Join {
        id: SubscriptionId,
        subscription: Recipient<FromWatcher>,
        done: Done,
    },
    /// Asks for every change made so far to be sent to the subscriptions.
    CatchUp(Done),
    #[cfg_attr(not(feature = "news"), expect(dead_code))]
    Choose(FolderChoice, EntriesAnswer),
    Leave(SubscriptionId),
    /// The watch is armed, and from now on waits a limited time for a subscriber.
    Offered,
    /// Its creator no longer keeps it, which ends it if it has no subscriber.
    Abandoned,
}

/// To a subscription.
#[derive(Message)]
#[rtype("()")]
pub enum FromWatcher {
    Changed(Report),
    Failed,
}
