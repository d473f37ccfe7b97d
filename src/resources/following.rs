//! What a subscription needs to follow a name, and not just the resource that has it now.

use std::{sync::Arc, task};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;

use super::{Inbox, messages::Join};
use crate::{
    failure::ActionError,
    json::Json,
    limits::{KIB, OUTBOUND_MESSAGE_BYTES},
};

pub type Reading = BoxFuture<'static, Result<Json, ActionError>>;

pub struct Following {
    /// Takes a `Join` to whichever resource has the name, now or next.
    pub apply: Box<dyn Fn(Join)>,
    read: Box<dyn Fn() -> Reading>,
    /// Hears that there is no such resource just now.
    pub parked: Option<oneshot::Receiver<()>>,
    /// With the resource's inbox, and the number of the first value that is for this subscriber.
    reading: Option<(Reading, Arc<Inbox>, u64)>,
}

impl Following {
    pub fn new(apply: impl Fn(Join) + 'static, read: impl Fn() -> Reading + 'static) -> Box<Self> {
        Box::new(Self { apply: Box::new(apply), read: Box::new(read), parked: None, reading: None })
    }

    pub fn is_parked(&mut self, task: &mut task::Context<'_>) -> bool {
        let Some(task::Poll::Ready(heard)) = self.parked.as_mut().map(|parked| parked.poll_unpin(task))
        else {
            return false;
        };
        self.parked = None;
        heard.is_ok()
    }

    pub fn start_reading(&mut self, inbox: Arc<Inbox>, first: u64) {
        self.reading = Some(((self.read)(), inbox, first));
    }

    pub fn is_reading(&self) -> bool {
        self.reading.is_some()
    }

    pub fn stop_reading(&mut self) {
        self.reading = None;
    }

    /// The value that was read, unless one has been published meanwhile: that may be older, and is sent anyway.
    pub fn take_read(&mut self, task: &mut task::Context<'_>) -> Option<Json> {
        let task::Poll::Ready(read) = self.reading.as_mut()?.0.poll_unpin(task) else { return None };
        let (_, inbox, first) = self.reading.take()?;
        read.ok().filter(|value| inbox.next() == first && value.len() < OUTBOUND_MESSAGE_BYTES - 8 * KIB)
    }
}
