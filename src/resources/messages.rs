//! What the registry, the resources, the relays and the subscriptions send each other.

use std::{
    sync::Arc,
    thread::ThreadId,
    time::{Duration, SystemTime},
};

use actix::{Message, Recipient};
use indexmap::IndexMap;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    definition::{OnSubscribe, Reader, Resource},
    demand::Interest,
    inbox::{Batch, Inbox},
    revision::Revision,
};
use crate::{
    access::Principal,
    common::{ids::SubscriptionId, json::Json, report::Timestamp},
};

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
    /// Present if the subscription was waiting when the resource came.
    pub handover: Option<Arc<Handover>>,
}

/// Held by every subscription that a change to the list concerns, until it has stopped or has joined the new
/// resource. Only then is the change announced, and the name's next write applied. So a follower that was
/// waiting misses no value.
pub struct Handover {
    /// The values that a published resource begins with, oldest first.
    pub first_batch: Option<Batch>,
    pub _done: DropGuard,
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
    /// The resource is so new that a follower gets all the values that it began with.
    FirstBatch(Batch),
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
    pub _handover: Arc<Handover>,
}

/// To the patterns: a name that can be followed has come.
#[derive(Clone, Message)]
#[rtype("()")]
pub struct Added {
    pub name: Arc<str>,
    pub handover: Arc<Handover>,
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

/// A change to the list that has been made, and is yet to be announced.
#[derive(Clone)]
pub struct MadeChange {
    pub number: u64,
    /// Cancelled when the change's [`Handover`] has been dropped by all.
    pub handed_over: CancellationToken,
}

/// Something that a store has made durable.
#[derive(Clone, Message)]
#[rtype("Option<MadeChange>")]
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
    pub revision: Revision,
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
    /// Those of a value that this principal publishes now.
    pub fn new(principal: &Principal, ttl: Option<Duration>) -> Self {
        Self {
            expires: ttl.map(|ttl| Timestamp(SystemTime::now() + ttl)),
            holder: principal.subject().cloned(),
            note: None,
        }
    }
}

impl Event {
    pub fn name(&self) -> &Arc<str> {
        match self {
            Self::Stored(Record { name, .. }) | Self::Removed(name) => name,
        }
    }
}
