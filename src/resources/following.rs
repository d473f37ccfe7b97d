//! What it takes for a subscription to follow a name, and not just the resource that has it now.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use super::inbox::Inbox;
use crate::{
    common::{
        failure::ActionError,
        json::Json,
        limits::{KIB, OUTBOUND_MESSAGE_BYTES},
    },
    supervise::Wake,
};

pub struct Following {
    pub name: Arc<str>,
    /// It is one name of a pattern, and so ends once that name is gone and all is sent.
    pub ends_with_name: bool,
    /// Hears that there is no such resource just now.
    pub parked: Option<oneshot::Receiver<()>>,
    pub is_parked: bool,
    pub reading: Option<FirstRead>,
}

/// The read that gives a follower the present value.
pub struct FirstRead {
    pub value: BoxFuture<'static, Result<Json, ActionError>>,
    pub inbox: Arc<Inbox>,
    /// The number of the first published value that is for this subscriber.
    pub first: u64,
}

impl Following {
    pub fn new(name: Arc<str>, ends_with_name: bool) -> Box<Self> {
        Box::new(Self { name, ends_with_name, parked: None, is_parked: false, reading: None })
    }

    /// True at the moment when it learns that it has to wait for its name.
    pub fn check_parked(&mut self, wake: &mut Wake<'_>) -> bool {
        let Some(heard) = self.parked.as_mut().and_then(|parked| wake.output(parked)) else { return false };
        self.parked = None;
        self.is_parked = heard.is_ok();
        self.is_parked
    }

    /// The value that was read, unless one has been published meanwhile, which may be newer.
    pub fn take_first_value(&mut self, wake: &mut Wake<'_>) -> Option<Json> {
        let outcome = wake.output(&mut self.reading.as_mut()?.value)?;
        let FirstRead { inbox, first, .. } = self.reading.take()?;
        outcome.ok().filter(|value| inbox.next() == first && value.len() < OUTBOUND_MESSAGE_BYTES - 16 * KIB)
    }
}
