//! Where a subscription sends its values. It knows nothing of their wire format.

use std::sync::Arc;

use super::patch::Patches;
use crate::common::{
    json::JsonSlice,
    send_window::{Room, SendWindow},
};

/// The subscriber's address. No call waits: each sends it a message.
pub trait ValueSink: 'static {
    /// What all of this subscriber's subscriptions share.
    fn window(&self) -> &Arc<SendWindow>;

    fn acknowledge(&mut self);

    fn deliver(&mut self, values: Values);

    /// The followed name has no resource any more.
    fn tell_removal(&mut self, _room: Option<Room>) {}

    /// The last call that a sink gets, unless the subscription fails.
    fn finish(&mut self, ending: Ending);

    /// The subscription is broken, and its subscriber must not be left waiting in silence.
    fn fail(&mut self);
}

/// The address of a subscriber to a pattern. Its values come through a sink for each name.
pub trait PatternSink: ValueSink {
    fn for_name(&self, name: &Arc<str>) -> Box<dyn ValueSink>;

    /// The subscriber's patterns match too many names, so one would be missed.
    fn overflow(&mut self);
}

pub struct Values {
    /// How many values were left out just before these.
    pub skipped: u64,
    pub values: JsonSlice,
    /// Values that no other subscriber gets have none.
    pub patches: Option<Arc<Patches>>,
    /// The last values of a resource that has gone do not wait for room, and so have none.
    pub room: Option<Room>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// There is no such resource, or it is not subscribable. Nothing was acknowledged.
    Refused,
    /// The subscriber asked for it, or went away.
    Unsubscribed,
    /// The resource was replaced or removed, by the change to the list that has this number.
    Retired(u64),
}
