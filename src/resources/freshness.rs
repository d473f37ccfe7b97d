//! How a reader waits until this replica has every write that was acknowledged anywhere.
//!
//! A reader takes a ticket. The store notes the newest ticket, proves that its copy is current, applies
//! what it has learnt, and then serves all tickets up to that one. So concurrent readers share one proof.

#![cfg_attr(not(feature = "nats"), expect(dead_code))]

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::common::failure::{ActionError, code};

/// A reader is promised an answer within 5 s, and this leaves time to send it.
pub const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(4);
/// After this long without a sign from NATS, a replica counts as cut off.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// Later tickets are higher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Debug, thiserror::Error)]
#[error(
    "this replica cannot reach NATS, so it may not have the newest values; try again, or ask for its last \
     known state with stale=true"
)]
pub struct NotCurrent;

impl From<NotCurrent> for ActionError {
    fn from(error: NotCurrent) -> Self {
        Self::coded(code::UNAVAILABLE, error.to_string())
    }
}

pub struct Freshness {
    taken: watch::Sender<Ticket>,
    served: watch::Sender<Ticket>,
    last_heard: Mutex<Instant>,
}

impl Freshness {
    pub fn new() -> Self {
        Self { taken: Default::default(), served: Default::default(), last_heard: Instant::now().into() }
    }

    pub async fn catch_up(&self) -> Result<(), NotCurrent> {
        if self.is_cut_off() {
            return Err(NotCurrent);
        }
        let ticket = self.take_ticket();
        let mut served = self.served.subscribe();
        match tokio::time::timeout(CATCH_UP_TIMEOUT, served.wait_for(|served| *served >= ticket)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(NotCurrent),
        }
    }

    pub fn is_cut_off(&self) -> bool {
        self.last_heard.lock().elapsed() >= MAX_SILENCE
    }

    pub(super) fn take_ticket(&self) -> Ticket {
        let mut ticket = Ticket::default();
        self.taken.send_modify(|newest| {
            newest.0 += 1;
            ticket = *newest;
        });
        ticket
    }

    pub(super) fn newest_ticket(&self) -> Ticket {
        *self.taken.borrow()
    }

    /// Resolves once a ticket later than this one has been taken.
    pub(super) async fn taken_after(&self, ticket: Ticket) {
        let _ = self.taken.subscribe().wait_for(|newest| *newest > ticket).await;
    }

    pub(super) fn serve_up_to(&self, ticket: Ticket) {
        self.served.send_if_modified(|served| std::mem::replace(served, ticket) != ticket);
    }

    pub(super) fn note_heard(&self) {
        *self.last_heard.lock() = Instant::now();
    }
}
