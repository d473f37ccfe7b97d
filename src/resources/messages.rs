//! What the registry, the resources, the relays and the subscriptions send each other.

use std::{sync::Arc, thread::ThreadId};

use actix::{Message, Recipient};
use indexmap::IndexMap;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{
    definition::{OnSubscribe, Reader, Resource},
    demand::Interest,
    inbox::{Batch, Inbox},
};
use crate::{ids::SubscriptionId, json::Json, report::Timestamp};

/// To a subscription.
#[derive(Clone, Message)]
#[rtype("()")]
pub enum Feed {
    Values { batch: Batch, _turn: Option<Arc<OwnedSemaphorePermit>> },
    Retired(Arc<Retire>),
    Stop,
}

/// A resource's subscriptions on one arbiter.
pub type Members = Arc<IndexMap<SubscriptionId, Arc<Recipient<Feed>>>>;

/// To a relay.
#[derive(Message)]
#[rtype("()")]
pub struct PassOn(pub Feed, pub Members);

/// A subscription on its way to its resource.
#[derive(Message)]
#[rtype("()")]
pub struct Join {
    pub id: SubscriptionId,
    pub arbiter: ThreadId,
    pub relay: Recipient<PassOn>,
    pub feed: Arc<Recipient<Feed>>,
    /// `None` is a refusal.
    pub answer: oneshot::Sender<Option<Box<Admission>>>,
    /// Present if it would rather wait for the name than be refused, and hears when it has to.
    pub parked: Option<oneshot::Sender<()>>,
}

pub struct Admission {
    pub resource: Arc<Recipient<Leave>>,
    /// The number of the first value that is for this subscriber.
    pub first: u64,
    /// The value before that.
    pub present: Option<Present>,
    /// A value that every subscriber gets first.
    pub initial: Option<Json>,
    pub inbox: Arc<Inbox>,
    pub on_subscribe: Option<OnSubscribe>,
    pub interest: Option<Interest>,
}

pub enum Present {
    Known(Json),
    /// Only a read can tell.
    ToBeRead(Reader),
}

#[derive(Message)]
#[rtype("()")]
pub struct Leave(pub ThreadId, pub SubscriptionId);

/// Ends a resource. It is dropped once every subscription has stopped.
#[derive(Message)]
#[rtype("()")]
pub struct Retire {
    /// The number of the change to the list that ends it.
    pub change: u64,
    /// Otherwise a subscribable resource takes its place.
    pub is_removal: bool,
    pub _stopped: oneshot::Sender<()>,
}

/// To the patterns: a name that can be followed has come. That is announced once they have all dropped
/// this, so that none misses the value which its publisher sends next.
#[derive(Clone, Message)]
#[rtype("()")]
pub struct Added {
    pub name: Arc<str>,
    pub _followed: Arc<oneshot::Sender<()>>,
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

/// Makes one change to the list of them all.
#[derive(Message)]
#[rtype("()")]
pub struct Swap {
    pub replacements: Vec<Replacement>,
    /// These are announced as changed, though they stay as they are.
    pub renewed: Vec<Arc<str>>,
    /// Gets the names that could not be taken.
    pub answer: oneshot::Sender<Vec<Arc<str>>>,
}

/// Replaces or removes only the resource that has the inbox `old`, or with none, takes only a free name.
pub struct Replacement {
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
    pub terms: Terms,
}

/// What each publish says anew of a resource.
#[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Terms {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// The subject against whose share it counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<Arc<str>>,
    /// What a result's keeper needs after a restart. The store does not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Arc<str>>,
}

impl Terms {
    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|time| time <= Timestamp::now())
    }
}

impl Event {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Stored(Record { name, .. }) | Self::Removed(name) => name,
        }
    }
}
