//! What a session is given by its server.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::budget::ReplyBudget;
use crate::{
    access::Held,
    common::metrics::TakenSlot,
    supervise::{Supervisor, Tracked},
};

/// What all of a server's sessions have in common.
#[derive(Clone)]
pub struct SessionSettings {
    pub stall_timeout: Duration,
    pub reply_budget: ReplyBudget,
    pub stopping: CancellationToken,
    pub supervisor: Supervisor,
}

/// A place among the server's sessions, and in its subject's shares.
pub struct Admission {
    pub _slot: TakenSlot,
    pub _shares: [Held; 2],
    pub _tracked: Tracked,
}
