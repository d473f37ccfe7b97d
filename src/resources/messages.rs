//! What the registry, the resources, the relays and the subscriptions send each other.

use std::{sync::Arc, thread::ThreadId};

use actix::{Message, Recipient};
use indexmap::IndexMap;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Inbox, Resource, definition::OnSubscribe, demand::Interest, inbox::Batch};
use crate::json::Json;

/// To a subscription.
#[derive(Clone, Message)]
#[rtype("()")]
pub enum Feed {
    Values {
        batch: Arc<Batch>,
        _turn: Option<Arc<OwnedSemaphorePermit>>,
    },
    Retired(Arc<Retire>),
    Stop,
    /// A delivery on its behalf panicked.
    Failed,
}

/// A resource's subscriptions on one arbiter.
pub type Members = Arc<IndexMap<u64, Member>>;

#[derive(Clone)]
pub struct Member {
    pub feed: Arc<Recipient<Feed>>,
    /// Its key among its arbiter's shortcuts.
    pub shortcut: usize,
}

/// To a relay.
#[derive(Message)]
#[rtype("()")]
pub struct PassOn(pub Feed, pub Members);

/// A subscription on its way to its resource.
#[derive(Message)]
#[rtype("()")]
pub struct Join {
    pub id: u64,
    pub arbiter: ThreadId,
    pub relay: Recipient<PassOn>,
    pub member: Member,
    /// `None` is a refusal.
    pub answer: oneshot::Sender<Option<Box<Admission>>>,
    /// Present if it would rather wait for the name than be refused, and hears when it has to.
    pub parked: Option<oneshot::Sender<()>>,
}

pub struct Admission {
    pub resource: Arc<Recipient<Leave>>,
    /// The number of the first value that is for this subscriber.
    pub first: u64,
    /// The value before that, unless only a read can tell.
    pub present: Option<Json>,
    pub inbox: Arc<Inbox>,
    pub on_subscribe: Option<OnSubscribe>,
    pub interest: Option<Interest>,
}

#[derive(Message)]
#[rtype("()")]
pub struct Leave(pub ThreadId, pub u64);

/// Ends a resource. It is dropped once every subscription has stopped.
#[derive(Message)]
#[rtype("()")]
pub struct Retire {
    /// The number of the change to the list that ends it.
    pub change: u64,
    pub _stopped: oneshot::Sender<()>,
}

/// To the registry, which passes it on to the resource of that name.
#[derive(Message)]
#[rtype("()")]
pub struct Subscribe(pub Arc<str>, pub Join);

/// The number of a change to the list, if one was made.
pub type Changed = Option<u64>;

/// Makes no change if there is no room for another resource.
#[derive(Message)]
#[rtype("Changed")]
pub struct Upsert(pub Resource);

/// Replaces or removes only the resource that has the inbox `old`, or with none, takes only a free name.
#[derive(Message)]
#[rtype("Changed")]
pub struct Swap {
    pub name: Arc<str>,
    pub old: Option<Arc<Inbox>>,
    pub new: Option<Resource>,
}

#[derive(Message)]
#[rtype("Changed")]
pub struct Remove(pub Arc<str>);

/// Something that a store has made durable.
#[derive(Clone, Message)]
#[rtype("Changed")]
pub enum Event {
    Stored(Record),
    Removed(Arc<str>),
}

#[derive(Clone)]
pub struct Record {
    pub name: Arc<str>,
    pub description: Arc<str>,
    /// Rises with each resource that is created, and stays with it.
    pub place: u64,
    /// Oldest first.
    pub values: Vec<Json>,
}

impl Event {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Stored(Record { name, .. }) | Self::Removed(name) => name,
        }
    }
}
